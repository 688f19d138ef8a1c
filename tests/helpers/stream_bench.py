"""cocotb: frames through a deployed core, with pauses on both ports and a reset in mid-stream."""

import itertools
import random

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource


async def reset(dut):
    dut.rst.value = 1
    await ClockCycles(dut.clk, 1)
    dut.rst.value = 0


@cocotb.test(timeout_time=200, timeout_unit="us")
async def frames_survive_pauses_and_reset(dut):
    words = np.load("words.npz")
    Clock(dut.clk, 10, "ns").start(start_high=False)
    source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk, dut.rst)
    sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.clk, dut.rst)
    await reset(dut)
    sink.pause = True
    await source.send(words["x"][::-1].astype("<i2").tobytes())
    await ClockCycles(dut.clk, 8)
    await reset(dut)

    coin = random.Random(0)
    source.set_pause_generator(coin.random() < 0.2 for _ in itertools.count())
    sink.set_pause_generator(n % 150 < 60 or coin.random() < 0.3 for n in itertools.count())
    ends = [1, 2, 9, 70]
    for frame in np.split(words["x"], ends):
        await source.send(frame.astype("<i2").tobytes())
    for frame in np.split(words["y"], ends):
        assert (await sink.recv()).tdata == frame.astype("<i2").tobytes()
    await ClockCycles(dut.clk, 200)
    assert sink.empty() and not dut.m_axis_tvalid.value

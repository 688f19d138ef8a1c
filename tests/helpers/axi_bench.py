"""cocotb: the core between cocotbext-axi's models, which also enforce the 4 KiB rule."""

import itertools
import json
import logging
import random
from pathlib import Path

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam

from ftrain.conversion.vectors import make_vectors
from ftrain.isa import registers
from ftrain.isa.design import Design


async def record_bursts(dut, channel, bursts):
    valid, ready, address, length = (
        getattr(dut, f"m_axi_{channel}{name}") for name in ("valid", "ready", "addr", "len")
    )
    while True:
        await RisingEdge(valid)
        await RisingEdge(dut.clk)
        offer = int(address.value), int(length.value) + 1
        while not ready.value:
            await RisingEdge(dut.clk)
            assert valid.value and (int(address.value), int(length.value) + 1) == offer
        bursts.append(offer)


@cocotb.test(timeout_time=2, timeout_unit="ms")
async def modules_run_under_back_pressure(dut):
    design = Design.of(json.loads(Path("manifest.json").read_text())["designs"][0]["parameters"])
    memory, trials = make_vectors(design)
    logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
    Clock(dut.clk, 10, "ns").start(start_high=False)
    control = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
    ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, size=memory.size)
    ram.write(0, memory.tobytes())
    coin = random.Random(0)
    for port in (control, ram):
        writing, reading = port.write_if, port.read_if
        channels = (writing.aw_channel, writing.w_channel, writing.b_channel)
        for channel in (*channels, reading.ar_channel, reading.r_channel):
            channel.set_pause_generator(coin.random() < 0.4 for _ in itertools.count())
    dut.rst.value = 1
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0
    bursts = []
    for channel in ("ar", "aw"):
        cocotb.start_soon(record_bursts(dut, channel, bursts))

    constants = registers.constants(design)
    assert await control.read_dwords(0, len(constants)) == list(constants.values())
    for trial in trials:
        for offset, value in trial.writes:
            await control.write_dword(offset, value)
        await RisingEdge(dut.irq)
        assert await control.read_dword(registers.OFFSETS["status"]) == registers.DONE
        found = np.frombuffer(ram.read(0, memory.size), np.uint8).reshape(memory.shape)
        np.testing.assert_array_equal(found & trial.mask, trial.expected, trial.name)
    ends = [address % 4096 + beats * design.beat_bytes for address, beats in bursts]
    assert max(ends) == 4096 and max(beats for _, beats in bursts) <= design.burst

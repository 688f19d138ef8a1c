"""A deployed core: a netlist of cells on a fixed timetable, between two AXI-Stream ports."""

from typing import Any

import myhdl
from myhdl import Signal, always, always_comb, concat, intbv

from ftrain.isa.netlist import LANE_BITS, Cell, Netlist
from ftrain.modules.memories import queue_ports, short_queue
from ftrain.modules.pipeline_cells import CELLS
from ftrain.modules.wires import Bundle, Logic, Wire, block, flag, join, signed, unsigned


def instantiate(record: dict[str, Any]) -> Logic:
    """The core of a netlist that came through JSON."""
    netlist = Netlist(**{**record, "cells": [Cell(*cell) for cell in record["cells"]]})
    ports = stream_port(netlist.input_count), stream_port(len(netlist.outputs))
    return pipeline(flag(), flag(), *ports, netlist)


def stream_port(words: int) -> Bundle:
    return Bundle(tdata=unsigned(words * LANE_BITS), tlast=flag(), tvalid=flag(), tready=flag())


@myhdl.block
def pipeline(clk: Wire, rst: Wire, s_axis: Bundle, m_axis: Bundle, netlist: Netlist) -> Logic:
    """A beat is a sample or a result, the first word lowest; `tlast` travels with its sample.

    The cells never stall, so no enable has to reach them all. A sample is taken only when the
    queue at the end has room for its result. `rst` is synchronous and active high.
    """
    phase, outputs = (
        signed(netlist.interval.bit_length() + 1),
        [signed(LANE_BITS) for _ in netlist.outputs],
    )
    lanes = [unsigned(LANE_BITS) for _ in outputs]
    queue, last = queue_ports(len(m_axis.tdata) + 1), flag()
    results, data_bits = join(lanes), len(m_axis.tdata)
    under_way = netlist.cycles // netlist.interval
    depth = 1 << (under_way + 2).bit_length()

    @always_comb
    def connect_queue() -> None:
        queue.data.next = concat(last, results)
        m_axis.tvalid.next = queue.filled
        m_axis.tdata.next = queue.head[data_bits:]
        m_axis.tlast.next = queue.head[data_bits]
        queue.pop.next = queue.filled and m_axis.tready

    return (
        _timetable(clk, rst, s_axis, queue, phase, last, netlist.interval, netlist.cycles),
        _cells(clk, s_axis.tdata, phase, outputs, netlist),
        [_to_lane(word, lane) for word, lane in zip(outputs, lanes, strict=True)],
        short_queue(clk, rst, queue, depth, under_way),
        connect_queue,
    )


@block
def _timetable(
    clk: Wire,
    rst: Wire,
    s_axis: Bundle,
    queue: Bundle,
    phase: Wire,
    last: Wire,
    interval: int,
    cycles: int,
) -> Logic:
    """Takes samples at phase 0, and pushes each one's result `cycles` later."""
    stages, due, final_phase = (cycles - 1) // interval + 1, cycles % interval, interval - 1
    valids, lasts, taken = unsigned(stages + 1), unsigned(stages + 1), flag()
    oldest = stages - 1

    @always_comb
    def offer() -> None:
        s_axis.tready.next = queue.room and phase == 0 and not rst
        queue.push.next = valids[oldest] and phase == due
        last.next = lasts[oldest]

    @always_comb
    def take() -> None:
        taken.next = s_axis.tvalid and s_axis.tready

    @always(clk.posedge)
    def advance() -> None:
        if phase == 0:
            valids.next = concat(valids[stages:], taken)
            lasts.next = concat(lasts[stages:], s_axis.tlast)
        if rst or phase == final_phase or final_phase == 0:
            phase.next = 0
        else:
            phase.next = phase + 1
        if rst:
            valids.next = 0

    return offer, take, advance


@block
def _cells(clk: Wire, sample: Wire, phase: Wire, outputs: list[Wire], netlist: Netlist) -> Logic:
    made: list[Wire] = []
    parts = []
    for kind, inputs, constants, bits in netlist.cells:
        wire = signed(bits) if bits else flag()
        if kind == "constant":  # starting at its value lets synthesis drop the register
            wire = Signal(intbv(constants[0], wire.min, wire.max))
        if kind == "phase":
            wire = phase
        elif kind == "input":
            parts.append(_from_lane(sample, constants[0] * LANE_BITS, wire))
        else:
            parts.append(CELLS[kind](clk, wire, *(made[index] for index in inputs), *constants))
        made.append(wire)
    return parts + [_widen(made[n], out) for n, out in zip(netlist.outputs, outputs, strict=True)]


@block
def _from_lane(sample: Wire, low: int, word: Wire) -> Logic:
    high = low + LANE_BITS

    @always_comb
    def cut() -> None:
        word.next = sample[high:low].signed()

    return cut


@block
def _widen(word: Wire, wide: Wire) -> Logic:
    @always_comb
    def extend() -> None:
        wide.next = word

    return extend


@block
def _to_lane(word: Wire, lane: Wire) -> Logic:
    @always_comb
    def copy() -> None:
        lane.next = word[LANE_BITS:]

    return copy

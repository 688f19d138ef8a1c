"""A job's report, and the meeting of all results in front of the writer."""

from myhdl import always, concat

from ftrain.isa.formats import CYCLE_BITS, REPORT_BEATS
from ftrain.modules.wires import Bundle, Logic, Wire, block, like, unsigned


@block
def reporter(
    clk: Wire,
    reset: Wire,
    report: Wire,
    observed: Bundle,
    words: Bundle,
    gradients: Bundle,
    result: Bundle,
) -> Logic:
    """Passes results on. After `report`, it sends what it has seen since the last one."""
    magnitude = like(observed.magnitude)
    saturations, cycles = unsigned(CYCLE_BITS), unsigned(CYCLE_BITS)
    turn = unsigned(REPORT_BEATS)

    @always(clk.posedge)
    def tally() -> None:
        turn.next = concat(turn[REPORT_BEATS - 1 :], report)
        magnitude.next = magnitude | observed.magnitude
        saturations.next = saturations + observed.saturations
        cycles.next = cycles + 1
        if turn[REPORT_BEATS - 1] or reset:
            magnitude.next = 0
            saturations.next = 0
            cycles.next = 1

    @always(clk.posedge)
    def merge() -> None:
        result.valid.next = words.valid or gradients.valid or turn != 0
        if turn[0]:
            result.data.next = magnitude
        elif turn[1]:
            result.data.next = saturations
        elif turn[2]:
            result.data.next = cycles
        elif gradients.valid:
            result.data.next = gradients.data
        else:
            result.data.next = words.data

    return tally, merge

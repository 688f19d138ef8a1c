"""A job's report, and the meeting of all results in front of the writer."""

from myhdl import always, concat

from ftrain.isa.design import STAGES, Design, Unit, log2
from ftrain.isa.formats import CYCLE_BITS, REPORT_BEATS
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, join, like, unsigned


@block
def reporter(
    clk: Wire,
    reset: Wire,
    step: Bundle,
    withholds: Wire,
    paused: Wire,
    observed: Bundle,
    words: Bundle,
    gradients: Bundle,
    result: Bundle,
    design: Design,
) -> Logic:
    """Passes results on, a cycle later, unless the stage `withholds` them.

    After `step.report`, it sends what it has seen of this stage since the stage's last report.
    """
    parts = Parts(clk)
    magnitude = like(observed.magnitude)
    saturations, cycles = unsigned(CYCLE_BITS), unsigned(CYCLE_BITS)
    turn, resumes, tallies = unsigned(REPORT_BEATS), flag(), join((magnitude, saturations))
    resumed, sum_bits, tally_bits = unsigned(len(tallies)), len(magnitude), len(tallies)
    if design.has(Unit.FUSION):
        parts.append(_stage_tallies(clk, reset, step, tallies, resumes, resumed))
    else:
        parts.constant(resumes)
        parts.constant(resumed)

    @always(clk.posedge)
    def tally() -> None:
        turn.next = concat(turn[REPORT_BEATS - 1 :], step.report)
        magnitude.next = magnitude | observed.magnitude
        saturations.next = saturations + observed.saturations
        if not paused:
            cycles.next = cycles + 1
        if resumes:
            magnitude.next = resumed[sum_bits:]
            saturations.next = resumed[tally_bits:sum_bits]
        if turn[REPORT_BEATS - 1] or reset:
            magnitude.next = 0
            saturations.next = 0
            cycles.next = 1

    @always(clk.posedge)
    def merge() -> None:
        result.valid.next = (words.valid and not withholds) or gradients.valid or turn != 0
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

    return list(parts), tally, merge


@block
def _stage_tallies(
    clk: Wire, reset: Wire, step: Bundle, tallies: Wire, resumes: Wire, resumed: Wire
) -> Logic:
    """After a switch and its report, puts `tallies` aside, and `resumes` the next stage's."""
    parts = Parts(clk)
    aside, known = [like(resumed) for _ in range(STAGES)], unsigned(STAGES)
    stage, following = unsigned(log2(STAGES)), unsigned(log2(STAGES))
    stage_bits = len(stage)
    saves = parts.delayed(step.switch, REPORT_BEATS + 1)
    recalls = parts.delayed(saves)

    @always(clk.posedge)
    def save() -> None:
        if saves:
            aside[stage].next = tallies

    @always(clk.posedge)
    def follow() -> None:
        resumes.next = recalls
        if known[stage]:
            resumed.next = aside[stage]
        else:
            resumed.next = 0
        if step.switch:
            following.next = step.held[stage_bits:]
        if saves:
            known.next[stage] = True
            stage.next = following
        if reset:
            known.next = 0
            stage.next = 0

    return list(parts), save, follow

"""A plan's pictures."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator

from ftrain.cost.designs import Candidate, beat_cycles
from ftrain.numbers import ceil_div
from ftrain.parallel.schedule import COMPUTE, LINK, RECONFIGURATION
from ftrain.planning.concurrency import UPDATE
from ftrain.planning.plans import DEVICE_COUNTS
from ftrain.runs.plots import new_figure

if TYPE_CHECKING:
    from ftrain.planning.plans import Plan

_COLOURS = {COMPUTE: "#7fb3dc", UPDATE: "#98d594", LINK: "#ffb570", RECONFIGURATION: "0.75"}
# The share of a step from which a job has room for its name.
_NAMED = 0.03
_MOST_NAMED_DEVICES = 4


def figure(plan: "Plan", *panels: Callable[["Plan", Axes], None]) -> Figure:
    picture = new_figure(8, 3.8 * len(panels))
    for draw, axes in zip(panels, picture.subplots(len(panels), squeeze=False)[:, 0], strict=True):
        draw(plan, axes)
    title = f"{plan.model} on {plan.target.name}, batch {plan.step.samples} (modelled)"
    picture.suptitle(title, parse_math=False)
    return picture


def roofline(plan: "Plan", axes: Axes) -> None:
    """Each candidate by the analytic model. Skipped zeros do not count as products."""
    design, giga = plan.design, plan.target.clock_mhz / 1000

    def scatter(candidates: list[Candidate], label: str, **style: Any) -> None:
        x = [c.products / c.cost.beats / c.design.beat_bytes for c in candidates]
        y = [c.products / c.cost.cycles * giga for c in candidates]
        axes.scatter(x, y, label=label, **style)

    scatter([c for c in plan.candidates if not c.fits], "Too large", s=16, marker="x", c="0.65")
    scatter([c for c in plan.candidates if c.fits], "Fits", s=16, c="C0")
    scatter([plan.chosen], f"Chosen: {design.lanes} x {design.columns}", s=160, marker="*", c="C3")
    axes.set(xscale="log", yscale="log")
    bandwidth = design.beat_bytes / beat_cycles(design, plan.target) * giga
    peak = design.multipliers * giga
    ridge, (left, right) = peak / bandwidth, axes.get_xlim()
    x = np.array([min(left, ridge / 3), ridge, max(right, ridge * 2)])
    label = f"Its roof: {peak:.3g} GMAC/s\nand {bandwidth:.3g} GB/s"
    axes.plot(x, np.minimum(x * bandwidth, peak), "k", lw=1, label=label)
    axes.set(xlabel="MACs per byte of DRAM traffic", ylabel="GMAC/s of the core")
    _plain_ticks(axes.xaxis, axes.yaxis)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    axes.grid(alpha=0.3)


def timeline(plan: "Plan", axes: Axes) -> None:
    step = plan.step
    unit, scale = ("s", 1) if step.seconds > 2 else ("ms", 1000)
    slots = [slot for slot in step.slots if slot.job.duration]
    starts, lengths = (
        np.array(x) * scale for x in zip(*((s.start, s.job.duration) for s in slots), strict=True)
    )
    colours = [_COLOURS[slot.job.kind] for slot in slots]
    edges = np.where(lengths > 0.002 * step.seconds * scale, 0.5, 0)
    kinds = list(dict.fromkeys(slot.job.kind for slot in slots))
    # What one device does at once gets a row each.
    rows = [kinds.index(job.kind) if step.overlapped else job.device for job, *_ in slots]
    axes.barh(rows, lengths, 0.9, starts, color=colours, edgecolor="w", linewidth=edges)
    least = _NAMED * step.seconds if len(step.devices) <= _MOST_NAMED_DEVICES else np.inf
    for (job, start, end), row in zip(slots, rows, strict=True):
        if job.kind != RECONFIGURATION and job.duration > least:
            name = job.label.rpartition("+")[2] if ":" in job.label else job.label
            style = {"rotation": 90, "ha": "center", "va": "center", "size": 9 - len(step.devices)}
            axes.text((start + end) / 2 * scale, row, name, parse_math=False, **style)  # type: ignore[arg-type]
    axes.set(xlabel=f"Time in one step ({unit})", ylabel="Device", xlim=(0, step.seconds * scale))
    axes.set_yticks(range(0, len(step.devices), ceil_div(len(step.devices), 8)))
    if step.overlapped:
        axes.set(ylabel="", yticks=range(len(kinds)), yticklabels=map(str.capitalize, kinds))
    axes.invert_yaxis()
    handles = [Patch(color=_COLOURS[kind], label=kind.capitalize()) for kind in kinds]
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1))


def scaling(plan: "Plan", axes: Axes) -> None:
    for (mode, rates), style in zip(plan.scaling.items(), ("o-", "s-"), strict=True):
        axes.plot(DEVICE_COUNTS, rates, style, label=mode.capitalize())
    ideal = plan.scaling["data"][0] * np.array(DEVICE_COUNTS)
    axes.plot(DEVICE_COUNTS, ideal, "k:", label="Linear")
    link = f"{plan.target.link_bytes_per_second / 1e9:.3g} GB/s"
    axes.set(xscale="log", yscale="log", xlabel=f"Devices on one link of {link}", ylabel="Images/s")
    axes.set_xticks(DEVICE_COUNTS, map(str, DEVICE_COUNTS))
    axes.set_xticks([], minor=True)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    axes.grid(alpha=0.3)
    _plain_ticks(axes.yaxis)


def _plain_ticks(*logarithmic: Axis) -> None:
    for axis in logarithmic:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:,.7g}")

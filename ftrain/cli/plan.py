"""Choose a design for a target, and model its time, resources and memory."""

import argparse
from typing import TYPE_CHECKING, Any

from ftrain.cli._shared import (
    Result,
    add_data,
    add_model,
    add_options,
    add_out,
    given_options,
    table,
)

if TYPE_CHECKING:
    from ftrain.planning import Plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, "none; the model's usual size")
    add_out(
        parser, "FILE", "draw the roofline, the timeline and any scaling here (.png, .pdf, .svg)"
    )
    parser.add_argument("--forward-only", action="store_true", help="plan inference, not training")
    add_options(parser, "model", "batch_size label classes loss freeze optimizer clip")
    hardware = "bits target multipliers lanes parameters strategy update devices parallel"
    add_options(parser, "hardware", hardware)


def run(arguments: argparse.Namespace) -> Result:
    from ftrain.planning import plan

    options = {**given_options(arguments), "forward_only": arguments.forward_only}
    found = plan(arguments.model, arguments.data, **options)
    lines = [_heading(found.facts), "", _modules(found.facts), "", *_totals(found)]
    if arguments.out:
        from ftrain.runs.plots import save

        save(found.plot(), arguments.out, arguments.force)
        lines.append(f"Saved {arguments.out}")
    return Result({**found.facts, "plot": arguments.out}, "\n".join(lines))


def _heading(facts: dict[str, Any]) -> str:
    devices = f"{facts['devices']} x " if facts["parallel"] else ""
    mode = f", {facts['parallel']} parallel" if facts["parallel"] else ""
    design = (
        "{lanes} lanes x {columns} columns of {bits} bits, {strategy}; buffers of {vectors:,} "
        "vectors, {weight_rows:,} weight rows and {gradient_rows:,} gradient rows"
    ).format(**facts["design"], strategy=facts["strategy"])
    return (
        f"{facts['model']}, batch {facts['batch_size']}, on {devices}{facts['target']} at "
        f"{facts['clock_mhz']:g} MHz{mode}. Every figure is {facts['basis']}.\n{design}"
    )


def _modules(facts: dict[str, Any]) -> str:
    header = ["module", "device", "cycles", "microseconds", "DRAM MB/s", "bound by"]
    rows = [
        [
            module["name"],
            module["device"],
            module["cycles"],
            round(module["seconds"] * 1e6),
            round(module["dram_bytes_per_second"] / 1e6),
            module["bound"],
        ]
        for module in facts["modules"]
    ]
    if facts["parallel"] != "pipeline":
        for row in (header, *rows):
            del row[1]
    return table(header, rows)


def _totals(found: "Plan") -> list[str]:
    from ftrain.targets import RESOURCES

    facts, room = found.facts, found.target.room
    used = (f"{n:,} of {room[name]:,} {RESOURCES[name]}" for name, n in facts["resources"].items())
    busy = (f"{kind} {1000 * n:,.2f}" for kind, n in facts["busy_seconds"].items())
    update = f"; the weights are updated on the {facts['update']}" if facts["update"] else ""
    lines = [
        f"Resources   {', '.join(used)}",
        f"DRAM        {facts['dram_bytes'] / 2**20:,.1f} MiB; at the peak, "
        f"{facts['peak_dram_bytes_per_second'] / 1e6:,.0f} MB/s",
        f"Core        {facts['cycles_per_step']:,} cycles a step, "
        f"{facts['core_images_per_second']:,.0f} images/s; "
        f"work per multiplier {facts['work_per_multiplier']:.2f}",
        f"End to end  {facts['images_per_second']:,.1f} images/s; "
        f"{1000 * facts['seconds_per_step']:,.2f} ms a step ({', '.join(busy)})",
        f"Link        {facts['link_bytes_per_step']:,} bytes and {facts['round_trips_per_step']:,} "
        f"round trips a step{update}",
    ]
    if joules := facts["joules_per_image"]:
        source = found.target.source("Power") or "It names no source."
        lines.append(
            f"Energy      {1000 * joules:,.2f} mJ an image, modelled from the target's "
            f"{found.target.watts:g} W\n            {source}"
        )
    if "latency_cycles" in facts:
        cycles, ms = facts["latency_cycles"], 1000 * facts["latency_seconds"]
        lines.append(f"Latency     {cycles:,} cycles, {ms:,.3f} ms for one sample, on the core")
    if scaling := facts.get("scaling"):
        rows = [[round(value) for value in row] for row in zip(*scaling.values(), strict=True)]
        lines += ["", table(["devices", "data, images/s", "pipeline, images/s"], rows)]
    return [*lines, f"It does not fit: {found.misfit}"] if found.misfit else lines

"""The flow for any Verilog top level: Yosys, then open place and route or a vendor's script."""

import json
from collections.abc import Sequence
from pathlib import Path

from ftrain.synthesis.ecp5 import Ecp5Route
from ftrain.synthesis.families import FAMILIES, count_resources
from ftrain.synthesis.programs import PROGRAMS, find_command
from ftrain.synthesis.project import Project
from ftrain.synthesis.report import SynthesisReport
from ftrain.synthesis.stages import Runner, ToolCall
from ftrain.targets import Target, load_target
from ftrain.utilities.files import PathLike, write_atomically
from ftrain.utilities.generated import claim, render, write_files

REPORT = "report.json"
_CONSTRAINTS = {"vivado": "constraints.xdc", "quartus": "constraints.sdc"}


def build(
    project: Project,
    target: Target | PathLike | None,
    out: PathLike,
    *,
    route: bool = True,
    seed: int = 0,
    force: bool = False,
    progress: bool = True,
    inputs: Sequence[object] = (),
) -> SynthesisReport:
    """Build in the folder `out`. Without `route`, stop at Yosys's counts.

    A design that is too slow for the target's clock raises `MissedClock`. Not even `force`
    replaces a file among `inputs`.
    """
    target, folder = load_target(target), Path(out)
    family = FAMILIES[target.family]
    command = " ".join((family.command, *project.yosys_options, "-top", project.top))
    script = render(__package__, "synthesis.ys", project=project, family=family, synth=command)
    files = {**project.files, "synthesis.ys": script}
    outputs = ("netlist.json", "cells.json", "ports.json")
    synthesis = ToolCall("synthesis", "yosys", ("-s", "synthesis.ys"), tuple(files), outputs)
    if family.vendor_tool:
        files.update(_vendor_files(family.vendor_tool, project, target))
    router = Ecp5Route(project, target, seed) if route and not family.vendor_tool else None
    for program in PROGRAMS if router else ("yosys",):
        find_command(program)  # rather than learn after an hour that the last one is missing

    products = [REPORT, *synthesis.products, *(router.products if router else ())]
    claim(folder, [*products, *files], force, inputs)
    write_files(folder, files, force)
    for name in products:  # so that a failure leaves no earlier bitstream that looks like its own
        (folder / name).unlink(missing_ok=True)

    runner = Runner(folder, progress)
    runner.run(synthesis)
    cells = json.loads((folder / "cells.json").read_text())["design"]["num_cells_by_type"]
    cells = {cell: count for cell, count in cells.items() if not cell.startswith("$")}
    resources, netlist = count_resources(family, cells), str(folder / "netlist.json")
    report = SynthesisReport(
        project.top, target, resources, cells, netlist, logs=runner.logs, tools=runner.versions
    )
    if family.note:
        report.notes.append(family.note)
    if family.vendor_tool:
        report.vendor_script = str(folder / f"{family.vendor_tool}.tcl")
        report.notes.append(
            f"No open tool routes this part. {report.vendor_script} does so in "
            f"{family.vendor_tool.title()}; that script has not been run here."
        )
    try:
        if router:
            router.finish(runner, report)
    finally:
        write_atomically(folder / REPORT, json.dumps(report.facts, indent=2).encode())
    return report


def _vendor_files(tool: str, project: Project, target: Target) -> dict[str, str]:
    period = 1000 / target.clock_mhz
    clock = f"create_clock -name {project.clock} -period {period:.3f} [get_ports {project.clock}]\n"
    script = render(__package__, f"{tool}.tcl", project=project, target=target)
    return {_CONSTRAINTS[tool]: clock, f"{tool}.tcl": script}

"""`synth`: a model's hardware, through the flow."""

import dataclasses
from pathlib import Path
from typing import Any

from ftrain.conversion.request import Build, read_request
from ftrain.cost.designs import check_fits
from ftrain.errors import FtrainError
from ftrain.hdl.emit import emit
from ftrain.synthesis import soc
from ftrain.synthesis.flow import build
from ftrain.synthesis.project import Project
from ftrain.synthesis.report import SynthesisReport
from ftrain.targets import Target, load_target
from ftrain.utilities.files import PathLike


def synthesise(
    model: Any,
    out: PathLike,
    *,
    module: str | None = None,
    forward_only: bool = False,
    data: Any = None,
    clock_mhz: float | None = None,
    route: bool = True,
    force: bool = False,
    progress: bool = True,
    **settings: Any,
) -> SynthesisReport:
    """Build the designs that `convert` would write, in the folder `out`.

    Of several, each gets a folder of its own, and the slowest one's report is returned.
    """
    if clock_mhz is not None and not 1 <= clock_mhz <= 1000:
        raise FtrainError(f"--clock-mhz must be from 1 to 1000, not {clock_mhz}")
    request = read_request(model, data, settings, module=module, forward_only=forward_only)
    check_fits(request.image.program, request.hardware, [b.design for b in request.builds])
    target = load_target(request.hardware.target)
    target = dataclasses.replace(target, clock_mhz=clock_mhz or target.clock_mhz)
    reports = []
    for wanted in request.builds:
        folder = Path(out, wanted.top) if len(request.builds) > 1 else out
        project, seed = _project(wanted, target), settings.get("seed") or 0
        report = build(
            project,
            target,
            folder,
            route=route,
            seed=seed,
            force=force,
            progress=progress,
            inputs=(model, data, request.hardware.target),
        )
        if report.bitstream and not report.timing_harness:
            report.notes.append(soc.loading_note(target, report.bitstream))
        reports.append(report)
    slowest = min(reports, key=lambda report: (report.fmax_mhz or 0, -report.resources["lut"]))
    slowest.designs = [
        {
            "modules": wanted.modules,
            "parameters": wanted.design.parameters(),
            **{
                key: report.facts[key]
                for key in ("top", "fmax_mhz", "bitstream", *report.resources)
            },
        }
        for wanted, report in zip(request.builds, reports, strict=True)
    ]
    return slowest


def _project(wanted: Build, target: Target) -> Project:
    return soc.soc_project(wanted.design, target) or Project(
        wanted.top, emit(wanted.design, top=wanted.top)
    )

"""`convert`: the files of a model's hardware."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ftrain.conversion import overlay
from ftrain.conversion.benches import SUFFIXES, render_bench
from ftrain.conversion.request import Request, read_request
from ftrain.hdl.emit import TOP, check_names, emit
from ftrain.isa import registers
from ftrain.targets import load_target
from ftrain.utilities import generated
from ftrain.utilities.files import PathLike

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Conversion:
    """The files that were written. `facts` is the manifest, with paths in place of names."""

    facts: dict[str, Any]

    @property
    def top(self) -> str:
        return self.facts["top"]

    @property
    def sources(self) -> list[str]:
        return self.facts["sources"]

    @property
    def testbench(self) -> str:
        return self.facts["testbench"]

    def __str__(self) -> str:
        lines = [
            f"{d['top']}: {d['parameters']['lanes']} x {d['parameters']['columns']} multipliers, "
            f"for {', '.join(d['modules'])}"
            for d in self.facts["designs"]
        ]
        lines += [f"Sources: {' '.join(self.sources)}", f"Test bench: {self.testbench}"]
        scripts = self.facts["scripts"]
        return "\n".join(lines + [f"For Vivado, and not run here: {path}" for path in scripts])


def convert(
    model: Any,
    out: PathLike,
    *,
    hdl: str = "verilog",
    module: str | None = None,
    forward_only: bool = False,
    data: Any = None,
    top: str = TOP,
    force: bool = False,
    **settings: Any,
) -> Conversion:
    """Write the hardware that trains `model` into the folder `out`.

    With `module`, the design has only what that module needs. `settings` are the fields of `Recipe`
    and `Hardware`; among them, `parameters` replace fields of the `Design` that the planner chose.
    """
    check_names(hdl, top)
    request = read_request(model, data, settings, module=module, forward_only=forward_only, top=top)
    builds, suffix = request.builds, SUFFIXES[hdl]
    bench = f"{top}_tb.{suffix}"
    generated.claim(
        out,
        (*(f"{build.top}.{suffix}" for build in builds), bench, MANIFEST),
        force,
        (model, data, request.hardware.target),
    )
    sources: dict[str, str] = {}
    for build in builds:
        sources.update(emit(build.design, hdl, build.top))
    target = load_target(request.hardware.target)
    scripts = overlay.vendor_files(builds[0].design, target, builds[0].top, list(sources))
    manifest = {
        "top": builds[0].top,
        "hdl": hdl,
        "sources": list(sources),
        "testbench": bench,
        "scripts": list(scripts),
        **_describe(request),
    }
    files = {
        **sources,
        **scripts,
        bench: render_bench(top, builds, hdl, list(sources)),
        MANIFEST: json.dumps(manifest, indent=2) + "\n",
    }
    generated.write_files(out, files, force)
    paths = {
        key: [str(Path(out, name)) for name in manifest[key]] for key in ("sources", "scripts")
    }
    return Conversion({**manifest, **paths, "testbench": str(Path(out, bench))})


def _describe(request: Request) -> dict[str, Any]:
    image = request.image
    return {
        "model": request.model,
        "batch_size": image.program.capacity,
        "trains": image.program.training,
        "multipliers": image.design.multipliers,
        "memory_bytes": image.size,
        "designs": [
            {"top": top, "parameters": design.parameters(), "modules": modules}
            for top, design, modules in request.builds
        ],
        "registers": registers.OFFSETS,
    }

"""`convert`: the files of a model's hardware."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ftrain.conversion import overlay
from ftrain.conversion.benches import SUFFIXES, Checker, render_bench
from ftrain.conversion.request import Request, read_request
from ftrain.conversion.vectors import make_vectors
from ftrain.hdl.emit import TOP, check_names, emit
from ftrain.isa import formats, registers
from ftrain.isa.design import Design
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
        if not self.facts["trains"]:
            lines.append("It holds no weights: `ftrain deploy` adds their image, and a C driver")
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
    scripts = overlay.vendor_files(builds, target, list(sources))
    manifest = {
        "top": builds[0].top,
        "hdl": hdl,
        "sources": list(sources),
        "testbench": bench,
        "scripts": list(scripts),
        **_describe(request),
    }
    checkers = [Checker(build, make_vectors(build.design)) for build in builds]
    files = {
        **sources,
        **scripts,
        bench: render_bench(top, checkers, hdl, list(sources)),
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
        "descriptors": describe_formats(image.design),
    }


def describe_formats(design: Design) -> dict[str, Any]:
    """Each kind of record's size, and the lowest bit and the width of each of its fields."""
    return {
        kind: {
            "bits": layout.bits,
            "fields": {
                name: {"offset": layout.offsets[name], "bits": bits}
                for name, bits in layout.widths.items()
            },
        }
        for kind, layout in formats.formats(design)._asdict().items()
    }

"""Any network on the forward-only core: the core, the network's image, a C driver and a bench."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ftrain.conversion import benches, overlay
from ftrain.conversion.generation import MANIFEST, describe_formats
from ftrain.conversion.request import Build
from ftrain.conversion.vectors import Trial, Vectors
from ftrain.cost.designs import check_fits
from ftrain.deployment import image_file, samples
from ftrain.deployment.core import Deployed
from ftrain.deployment.network_image import NetworkImage
from ftrain.hdl.emit import emit
from ftrain.ir.graph import INPUT
from ftrain.isa import registers
from ftrain.isa.design import Design
from ftrain.options import Hardware
from ftrain.planning.devices import ModelledDevice
from ftrain.planning.forward import forward, latency
from ftrain.utilities import generated, seeds

IMAGE, CALIBRATED = "network.bin", "network.onnx"
# The bench's memory is slower than the one that latencies are modelled for.
_PATIENCE = 16


@dataclass(frozen=True, repr=False)
class ForwardCore(Deployed):
    """The same `design` runs any weights: those are in `image`, which the driver loads."""

    design: Design
    image: str
    c_sources: list[str]
    scripts: list[str]
    calibrated: str | None  # the model as ONNX, if its ranges were chosen here
    memory_bytes: int
    batch_size: int
    batch_cycles: int
    bench_samples: int

    @property
    def facts(self) -> dict[str, Any]:
        return {
            **super().facts,
            "kind": "forward-only",
            "design": self.design.parameters(),
            "registers": registers.OFFSETS,
            "descriptors": describe_formats(self.design),
            "basis": dict.fromkeys(("latency_cycles", "batch_cycles"), "modelled"),
        }

    def __str__(self) -> str:
        design = self.design
        given = f"{self.bench_samples} of your samples"
        lines = [
            f"{self.top}: {design.lanes} x {design.columns} multipliers of {self.bits} bits, "
            f"with {self.memory_bytes:,} bytes of memory",
            f"{self.latency_cycles:,} cycles for up to {design.lanes} samples, and "
            f"{self.batch_cycles:,} for {self.batch_size} (modelled)",
            f"Sources: {' '.join(self.sources)}",
            f"Image: {self.image}",
            f"Driver: {' '.join(self.c_sources)}",
            f"Test bench: {self.testbench}, on "
            + (given if self.bench_samples else "random samples; --data gives it yours"),
            *(f"For Vivado, and not run here: {path}" for path in self.scripts),
        ]
        if self.calibrated:
            lines.append(f"The model with the ranges of this image: {self.calibrated}")
        return "\n".join(lines)


def write(job: samples.Job, top: str, hardware: Hardware, multipliers: int | None) -> ForwardCore:
    hardware = dataclasses.replace(hardware, multipliers=multipliers)
    suffix = benches.SUFFIXES[job.hdl]
    bench, memory = f"{top}_tb.{suffix}", f"{top}_tb.hex"
    job.claim(f"{top}.{suffix}", bench, memory, IMAGE, MANIFEST, *image_file.C_FILES)
    job.calibrate()
    planned = forward(job.model, job.recipe, hardware)
    device = ModelledDevice(planned.program, planned.hardware)
    design, jobs = device.design, range(len(device.image.jobs))
    if hardware.target:
        check_fits(planned.program, planned.hardware)
    network = NetworkImage(planned, design)
    sources = emit(design, job.hdl, top)
    build = Build(top, design, [])
    scripts = overlay.vendor_files([build], device.target, list(sources))
    calibrated = {CALIBRATED: _as_onnx(job)} if job.chose_ranges else {}
    core = ForwardCore(
        model=job.model,
        top=top,
        hdl=job.hdl,
        sources=list(map(job.path, sources)),
        testbench=job.path(bench),
        bits=design.bits,
        input_exponent=network.scaling.exponents[INPUT],
        output_exponent=network.scaling.exponents[planned.lowered.output.name],
        latency_cycles=int(latency(device, planned.hardware.strategy)["latency_cycles"]),
        multipliers=design.multipliers,
        design=design,
        image=job.path(IMAGE),
        c_sources=list(map(job.path, image_file.C_FILES)),
        scripts=list(map(job.path, scripts)),
        calibrated=job.path(CALIBRATED) if calibrated else None,
        memory_bytes=network.memory_bytes,
        batch_size=network.batch,
        batch_cycles=round(sum(cost.cycles for cost in device.costs(jobs, network.batch, True))),
        bench_samples=0 if job.x is None else min(len(job.x), design.lanes),
    )
    vectors = _vectors(job, network)
    checker = benches.Checker(build, vectors, _PATIENCE * core.latency_cycles, memory)
    files: dict[str, str | bytes] = {
        **sources,
        **scripts,
        **calibrated,
        **image_file.c_files(),
        IMAGE: image_file.image_bytes(network),
        bench: benches.render_bench(top, [checker], job.hdl, list(sources)),
        memory: benches.memory_file(vectors.memory),
        MANIFEST: json.dumps(_relative(core.facts), indent=2) + "\n",
    }
    job.claim(*files)
    generated.write_files(job.out, files, job.force)
    return core


def _vectors(job: samples.Job, network: NetworkImage) -> Vectors:
    """One block of samples, and the outputs that `ref` makes of them."""
    design, model, words = network.design, job.model, job.words
    if job.x is None:
        shape = (design.lanes, *model.graph.input_shape)
        random = seeds.generator(job.recipe.seed, "bench")
        inputs = random.randint(-words.limit, words.limit + 1, shape, np.int16)
    else:
        inputs = samples.input_words(model, words, job.x[: design.lanes])
    exponents, output = network.scaling.exponents, network.lowered.output
    outputs = samples.output_words(model, words, inputs, exponents[INPUT], exponents[output.name])
    memory, mask, expected = np.zeros((3, network.memory_bytes), np.uint8)
    for address, data in (*network.pieces, *network.inputs(inputs)):
        memory[address:][: len(data)] = data
    places = network.places(output)
    at = (places.first + places.lane * np.arange(len(inputs))[:, None]) // 2
    mask.view("<i2")[at], expected.view("<i2")[at] = -1, outputs
    writes = [(registers.OFFSETS[name], n) for name, n in network.start(len(inputs)).items()]
    beats, masked, wanted = (a.reshape(-1, design.beat_bytes) for a in (memory, mask, expected))
    return Vectors(beats, [Trial(f"the network, on {len(inputs)} samples", writes, masked, wanted)])


def _as_onnx(job: samples.Job) -> bytes:
    from ftrain.onnx.exporting import exported

    return exported(dataclasses.replace(job.model, bits=job.words.bits))[0].SerializeToString()


def _relative(facts: dict[str, Any]) -> dict[str, Any]:
    """With names in place of paths, so that the folder can move."""
    single = {key: facts[key] for key in ("testbench", "image", "calibrated") if facts[key]}
    lists = {key: facts[key] for key in ("sources", "c_sources", "scripts")}
    return {
        **facts,
        **{key: Path(path).name for key, path in single.items()},
        **{key: [Path(path).name for path in paths] for key, paths in lists.items()},
    }

"""A small dense network as a fixed, pipelined core: its files."""

import dataclasses
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ftrain.conversion.benches import SUFFIXES
from ftrain.deployment import drawing, limits, samples
from ftrain.deployment.circuit import build_circuit
from ftrain.deployment.core import Core
from ftrain.deployment.frozen import freeze
from ftrain.hdl.emit import emit_block
from ftrain.ir.graph import INPUT
from ftrain.isa.netlist import LANE_BITS
from ftrain.utilities import generated

TOP = "ftrain_network"
_GRAPH, _DOT, _MANIFEST = "graph.json", "graph.dot", "manifest.json"


def write(job: samples.Job, top: str, interval: int, multipliers: int | None) -> Core:
    """Raises `limits.TooLarge`, and writes nothing, if such a core cannot hold the network."""
    from ftrain.modules.pipeline import instantiate

    trained, words, hdl = job.model, job.words, job.hdl
    limits.check_graph(trained.graph, trained.name)
    bench = f"{top}_tb.{SUFFIXES[hdl]}"
    job.claim(f"{top}.{SUFFIXES[hdl]}", bench, _GRAPH, _DOT, _MANIFEST)
    job.calibrate()
    network = freeze(trained, words)
    circuit = build_circuit(network, int(interval), multipliers)
    texts = emit_block(instantiate, dataclasses.asdict(circuit.netlist), hdl=hdl, top=top)
    core = Core(
        model=trained,
        top=top,
        hdl=hdl,
        sources=list(map(job.path, texts)),
        testbench=job.path(bench),
        graph=job.path(_GRAPH),
        dot=job.path(_DOT),
        bits=words.bits,
        input_exponent=network.exponents[INPUT],
        output_exponent=network.exponents[network.output],
        interval=circuit.netlist.interval,
        latency_cycles=circuit.netlist.cycles + 1,  # through the queue
        **drawing.operators(sum(circuit.counts.values(), Counter())),
    )
    description = drawing.describe(trained.graph, network, circuit)
    files = {
        **texts,
        bench: render_bench(core, *samples.bench_vectors(trained, network, job.x, job.recipe.seed)),
        _GRAPH: json.dumps(description, indent=2) + "\n",
        _DOT: drawing.as_dot(description),
        _MANIFEST: json.dumps(_manifest(core), indent=2) + "\n",
    }
    generated.write_files(job.out, files, job.force)
    return core


def render_bench(core: Core, inputs: np.ndarray, expected: np.ndarray) -> str:
    """A test bench that sends these words, a row for each sample, and expects those."""
    return generated.render(
        __package__,
        "bench" + Path(core.testbench).suffix,
        core=core,
        vectors=[
            (_hex(sample), _hex(result)) for sample, result in zip(inputs, expected, strict=True)
        ],
        input_bits=inputs.shape[1] * LANE_BITS,
        output_bits=expected.shape[1] * LANE_BITS,
        names=" ".join(Path(path).name for path in (*core.sources, core.testbench)),
    )


def _hex(words: np.ndarray) -> str:
    return words[::-1].astype(">i2").tobytes().hex()


def _manifest(core: Core) -> dict[str, Any]:
    """Its paths are relative, so that the folder can move."""
    names = {key: Path(getattr(core, key)).name for key in ("testbench", "graph", "dot")}
    return {**core.facts, **names, "sources": [Path(path).name for path in core.sources]}

"""`deploy`: the files of a core."""

import dataclasses
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ftrain.deployment import drawing, limits, samples
from ftrain.deployment.circuit import build_circuit
from ftrain.deployment.core import Core
from ftrain.deployment.frozen import freeze
from ftrain.hdl.emit import check_names, emit_block
from ftrain.ir.graph import INPUT
from ftrain.isa.netlist import LANE_BITS
from ftrain.loading import pairing
from ftrain.numbers import integer_words, word_format
from ftrain.utilities import generated
from ftrain.utilities.files import PathLike

TOP = "ftrain_network"
_GRAPH, _DOT, _MANIFEST = "graph.json", "graph.dot", "manifest.json"


def deploy(
    model: Any,
    out: PathLike,
    *,
    hdl: str = "verilog",
    interval: int = 1,
    multipliers: int | None = None,
    data: Any = None,
    top: str = TOP,
    force: bool = False,
    bits: int | None = None,
    mean: Any = None,
    std: Any = None,
    label: str | None = None,
) -> Core:
    """Write a core that takes a sample every `interval` clocks into the folder `out`.

    It has at most `multipliers` multipliers; adders do the rest. The samples of `data` go into the
    test bench, and give exponents to a model that has none stored.
    """
    from ftrain.modules.pipeline import instantiate

    check_names(hdl, top)
    limits.check_options(interval, multipliers)
    settings = {"bits": bits, "mean": mean, "std": std, "label": label}
    source, recipe, _ = pairing.open_source(model, settings)
    words = integer_words(word_format(recipe.bits))
    trained, x = samples.read_samples(source, data, recipe)
    limits.check_graph(trained.graph, trained.name)
    suffix = "v" if hdl == "verilog" else "vhd"
    bench = f"{top}_tb.{suffix}"
    generated.claim(out, (f"{top}.{suffix}", bench, _GRAPH, _DOT, _MANIFEST), force, (model, data))

    if x is not None:
        pairing.check_width(trained, recipe, x)
    samples.calibrate(trained, words, x, recipe.seed)
    network = freeze(trained, words)
    circuit = build_circuit(network, int(interval), multipliers)
    texts = emit_block(instantiate, dataclasses.asdict(circuit.netlist), hdl=hdl, top=top)
    core = Core(
        model=trained,
        top=top,
        hdl=hdl,
        sources=[str(Path(out, name)) for name in texts],
        testbench=str(Path(out, bench)),
        graph=str(Path(out, _GRAPH)),
        dot=str(Path(out, _DOT)),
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
        bench: render_bench(core, *samples.bench_vectors(trained, network, x, recipe.seed)),
        _GRAPH: json.dumps(description, indent=2) + "\n",
        _DOT: drawing.as_dot(description),
        _MANIFEST: json.dumps(_manifest(core), indent=2) + "\n",
    }
    generated.write_files(out, files, force)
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

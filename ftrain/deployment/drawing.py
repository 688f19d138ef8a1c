"""The network's graph with what each layer became, as JSON and as Graphviz DOT."""

import json
import math
from collections import Counter
from typing import Any

from ftrain.deployment.circuit import Circuit
from ftrain.deployment.frozen import Frozen
from ftrain.ir.graph import INPUT, Graph


def operators(cells: Counter[str]) -> dict[str, int]:
    return {
        "multipliers": cells["multiply"],
        "adders": cells["add"] + cells["subtract"] + cells["accumulate"],
        "tables": cells["table"],
    }


def describe(graph: Graph, network: Frozen, circuit: Circuit) -> dict[str, Any]:
    """A node for the input and for each layer, in the order of computing."""
    layers = [
        (layer.name, getattr(layer.op, "kind", type(layer.op).__name__.lower()))
        for layer in graph.layers
    ]
    nodes = [
        {
            "name": name,
            "op": op,
            "words": math.prod(graph.shapes[name]),
            "exponent": network.exponents.get(name),
            "cycle": circuit.ready.get(name),
            **operators(circuit.counts.get(name, Counter())),
        }
        for name, op in ((INPUT, INPUT), *layers)
    ]
    edges = [
        {"from": source, "to": layer.name} for layer in graph.layers for source in layer.inputs
    ]
    return {"nodes": nodes, "edges": edges, "output": graph.output}


def as_dot(description: dict[str, Any]) -> str:
    numbers = {node["name"]: number for number, node in enumerate(description["nodes"])}
    lines = ["digraph network {", "  node [shape=box];"]
    for number, node in enumerate(description["nodes"]):
        label = [node["name"], f"{node['op']}, {node['words']} wide"]
        label += [f"{node[kind]} {kind}" for kind in operators(Counter()) if node[kind]]
        if node["cycle"] is not None:
            label.append(f"exponent {node['exponent']}, cycle {node['cycle']}")
        # Names are printable, and then JSON's escapes are DOT's; only DOT also reads &entities;.
        text = json.dumps("\n".join(label).replace("&", "&amp;"), ensure_ascii=False)
        lines.append(f"  n{number} [label={text}];")
    lines += [f"  n{numbers[e['from']]} -> n{numbers[e['to']]};" for e in description["edges"]]
    return "\n".join([*lines, "}\n"])

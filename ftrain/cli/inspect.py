"""List a model's layers, with shapes, parameters and multiply-accumulates."""

import argparse
import dataclasses

from ftrain.cli._shared import Result, add_data, add_model, add_options, given_options, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, "none; the model's usual size")
    add_options(parser, "model", "label classes loss")


def run(arguments: argparse.Namespace) -> Result:
    from ftrain.api.inspect import inspect

    summary = inspect(arguments.model, arguments.data, **given_options(arguments))
    rows = [["input", "", "", _shape(summary.input_shape), 0, 0]]
    for layer in summary.layers:
        inputs = "" if layer.inputs == (rows[-1][0],) else ", ".join(layer.inputs)
        shape = _shape(layer.shape)
        rows.append([layer.name, layer.operation, inputs, shape, layer.parameters, layer.macs])
    lines = [
        table(["layer", "operation", "reads", "output", "parameters", "MACs"], rows),
        f"\n{summary.parameters:,} parameters; {summary.loss} loss.",
        f"MACs a sample: {summary.macs:,} forward, {summary.training_macs:,} to train.",
        *summary.notes,
    ]
    return Result(dataclasses.asdict(summary), "\n".join(lines))


def _shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape[:1] if shape[1:] == (1, 1) else shape))

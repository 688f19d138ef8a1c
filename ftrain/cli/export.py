"""Write a run's float32 weights as ONNX."""

import argparse

from ftrain.cli._shared import Result, add_out


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run file")
    add_out(parser, "FILE", "the ONNX file", required=True)


def run(arguments: argparse.Namespace) -> Result:
    from ftrain.api.export import export
    from ftrain.datasets.preprocess import Preprocess
    from ftrain.utilities import strict_json

    facts = export(arguments.run, arguments.out, force=arguments.force)
    shape = " x ".join(str(size or "batch") for size in facts["input_shape"])
    text = f"Saved {facts['out']}\nIts input {facts['input']!r} is {shape}"
    if "preprocess" in facts:
        steps = strict_json.parse(Preprocess, facts["preprocess"]).describe()
        text += f", prepared as the metadata's ftrain.preprocess says\n{steps}"
    return Result(facts, text)

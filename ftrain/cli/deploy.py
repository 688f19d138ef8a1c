"""Turn a trained network into an inference core; if it is not small and dense, with a C driver."""

import argparse

from ftrain.cli._shared import Result, add_data, add_options, add_out, given_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN", help="a run file, FILE.onnx or FILE.py:NAME")
    add_out(parser, "DIR", "the folder for the core's files", required=True)
    parser.add_argument("--hdl", choices=("verilog", "vhdl"), help="default: verilog")
    parser.add_argument("--top", metavar="NAME", help="default: ftrain_network or ftrain_core")
    text = "for the pipelined core: clocks from one sample to the next (default: 1)"
    parser.add_argument("--interval", type=int, metavar="N", help=text)
    text = "the most in the pipelined core, where adders do the rest; or the array's"
    parser.add_argument("--multipliers", type=int, metavar="N", help=text)
    add_data(parser, "none; its samples go into the test bench, and set missing exponents")
    add_options(parser, "numbers", "bits mean std label image_size")
    text = "the core that keeps its weights in memory, even for a small dense network"
    parser.add_argument("--forward-only", action="store_true", help=text)
    add_options(parser, "the forward-only core", "target lanes parameters batch_size")


def run(arguments: argparse.Namespace) -> Result:
    from ftrain.deployment import deploy

    core = deploy(**given_arguments(arguments))
    return Result(core.facts, str(core))

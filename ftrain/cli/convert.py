"""Write a model's training hardware as Verilog or VHDL, with a test bench and a manifest."""

import argparse

from ftrain.cli._designs import add_design
from ftrain.cli._shared import Result, add_out, given_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser, "DIR", "the folder for the files", required=True)
    parser.add_argument("--hdl", choices=("verilog", "vhdl"), help="default: verilog")
    parser.add_argument("--top", metavar="NAME", help="of the top level (default: ftrain_core)")
    add_design(parser)


def run(arguments: argparse.Namespace) -> Result:
    from ftrain.conversion import convert

    done = convert(**given_arguments(arguments))
    return Result(done.facts, str(done))

"""Synthesise, place and route a model's training hardware, to a bitstream."""

import argparse

from ftrain.cli._designs import add_design
from ftrain.cli._shared import Result, add_out, given_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser, "DIR", "the folder for the logs, the report and the bitstream", required=True)
    parser.add_argument("--clock-mhz", type=float, metavar="X", help="default: the target's")
    parser.add_argument("--seed", type=int, metavar="N", help="of the placement (default: 0)")
    text = "stop at Yosys's resource counts"
    parser.add_argument("--no-route", dest="route", action="store_false", help=text)
    add_design(parser)


def run(arguments: argparse.Namespace) -> Result:
    from ftrain.synthesis.cores import synthesise

    report = synthesise(**given_arguments(arguments))
    return Result(report.facts, str(report))

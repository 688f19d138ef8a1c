"""Show which backends and tools work here, and how to install the others."""

import argparse
import dataclasses

from ftrain.cli._shared import Result, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "first fetch these from conda-forge: opencl, verilator, icarus, yosys"
    parser.add_argument("--install", nargs="+", default=(), metavar="TOOL", help=text)


def run(arguments: argparse.Namespace) -> Result:
    from ftrain.api.doctor import doctor

    checks = doctor(arguments.install)
    rows = [
        [c.name, "yes" if c.works else "no", c.detail + (c.remedy and f"; run: {c.remedy}")]
        for c in checks
    ]
    facts = {"checks": [dataclasses.asdict(check) for check in checks]}
    return Result(facts, table(["part", "works", ""], rows))

"""The options that choose the designs of `convert` and `synth`."""

import argparse

from ftrain.cli._shared import add_data, add_model, add_options


def add_design(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, "none; a model of the zoo takes its sizes from it")
    parser.add_argument("--module", metavar="NAME", help="only what this one module needs")
    parser.add_argument("--forward-only", action="store_true", help="only what inference needs")
    add_options(parser, "model", "batch_size loss freeze classes label")
    add_options(parser, "hardware", "bits target multipliers lanes parameters strategy update")

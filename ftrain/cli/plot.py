"""Draw the curves of runs and a run's predictions, or write a run's history as CSV."""

import argparse

from ftrain.cli._shared import Result, add_out
from ftrain.errors import FtrainError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run files to overlay")
    text = "draw predictions for this data (default, for images and series: the run's own)"
    parser.add_argument("--data", metavar="D", help=text)
    add_out(parser, "FILE", "a .png, .pdf or .svg; or a .csv", required=True)


def run(arguments: argparse.Namespace) -> Result:
    from ftrain.api.plot import plot
    from ftrain.runs.run import Run
    from ftrain.utilities import files

    if not arguments.out.lower().endswith(".csv"):
        plot(*arguments.runs, out=arguments.out, force=arguments.force, data=arguments.data)
    elif len(arguments.runs) > 1:
        raise FtrainError("a CSV file takes the history of one run")
    else:
        trained = Run.load(arguments.runs[0])
        inputs = [*arguments.runs, trained.data["source"]]
        files.refuse_to_overwrite(arguments.out, arguments.force, inputs)
        history = trained.history_frame()
        files.write_atomically(arguments.out, history.to_csv().encode())
    return Result({"out": arguments.out}, f"Saved {arguments.out}")

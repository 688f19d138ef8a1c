"""Show a model's scores on samples that it was not trained on."""

import argparse

from ftrain.cli._shared import Result, add_data, add_model, add_options, given_options, table

_MOST_CLASSES_SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, "a run's own data, or the shipped sample of MNIST")
    add_options(parser, "data", "label mean std image_size batch_size loss ignore_class")
    hardware = "backend bits device target multipliers lanes parameters strategy board"
    add_options(parser, "hardware", hardware)


def run(arguments: argparse.Namespace) -> Result:
    import numpy as np

    from ftrain.api.evaluate import evaluate
    from ftrain.inference import scoring

    score = evaluate(arguments.model, arguments.data, **given_options(arguments))
    confusion = None if score.confusion is None else score.confusion.tolist()
    by_output = {name: values.tolist() for name, values in score.by_output.items()}
    facts = {
        **score.figures,
        "samples": score.samples,
        "held_out": score.held_out,
        "left_out": score.left_out,
        "saturations": score.saturations,
        "classes": score.classes,
        "targets": score.targets,
        "confusion": confusion,
        "by_output": by_output,
        "errors": None if score.errors is None else score.errors.tolist(),
        "basis": "measured",
    }
    if score.cycles:
        facts["cycles"] = score.cycles
    figures = scoring.describe(score.figures)
    lines = [
        f"{figures[0].upper()}{figures[1:]}.",
        f"Measured on {scoring.describe_samples(score.samples, score.seen)}.",
    ]
    if score.left_out:
        lines[-1] += f" Left out: {score.left_out:,} that the model was trained or validated on."
    if score.missed_class:
        lines.append(f"{scoring.describe_missed(score.missed_class)}.")
    if score.saturations:
        lines.append(f"{score.saturations:,} values saturated.")
    if score.cycles:
        basis = "measured" if arguments.backend == "board" else "simulated"
        lines.append(f"They took {score.cycles:,} cycles ({basis}).")
    if score.errors is not None:
        middle, high, highest = np.quantile(score.errors, (0.5, 0.99, 1))
        lines.append(
            f"A sample's error: median {middle:.4g}, 99th percentile {high:.4g}, "
            f"largest {highest:.4g}."
        )
    outputs = list(zip(*by_output.values(), strict=True))
    if score.mean_iou is not None:
        rows = [
            [name, values[0], *(f"{value:.2%}" for value in values[1:])]
            for name, values in zip(score.classes, outputs, strict=True)
        ]
        lines += ["", table(["class", "positions", *[*by_output][1:]], rows)]
    elif confusion and len(confusion) <= _MOST_CLASSES_SHOWN:
        rows = [[name, *counts] for name, counts in zip(score.classes, confusion, strict=True)]
        lines += ["", table(["true \\ predicted", *score.classes], rows)]
    elif not score.classes and 1 < len(outputs) <= _MOST_CLASSES_SHOWN:
        rows = [
            [name, *(value if isinstance(value, int) else f"{value:.4g}" for value in values)]
            for name, values in zip(score.targets or range(len(outputs)), outputs, strict=True)
        ]
        lines += ["", table(["output", *by_output], rows)]
    return Result(facts, "\n".join(lines))

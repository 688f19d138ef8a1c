"""Show a model's scores on samples that it was not trained on."""

import argparse

from ftrain.cli._shared import Result, add_data, add_model, add_options, given_options, table

_MOST_CLASSES_SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, "a run's own data, or the shipped sample of MNIST")
    add_options(parser, "data", "label mean std image_size batch_size loss")
    add_options(parser, "hardware", "backend bits device target multipliers lanes strategy board")


def run(arguments: argparse.Namespace) -> Result:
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
        "basis": "measured",
    }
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
    outputs = list(zip(*by_output.values(), strict=True))
    if confusion and len(confusion) <= _MOST_CLASSES_SHOWN:
        rows = [[name, *counts] for name, counts in zip(score.classes, confusion, strict=True)]
        lines += ["", table(["true \\ predicted", *score.classes], rows)]
    elif not score.classes and 1 < len(outputs) <= _MOST_CLASSES_SHOWN:
        rows = [
            [name, *(value if isinstance(value, int) else f"{value:.4g}" for value in values)]
            for name, values in zip(score.targets or range(len(outputs)), outputs, strict=True)
        ]
        lines += ["", table(["output", *by_output], rows)]
    return Result(facts, "\n".join(lines))

"""Show the class, labels, class map, quantity or error for images, arrays or a table's rows."""

import argparse
from collections import Counter
from typing import Any

from ftrain.cli._shared import Result, add_model, add_options, add_out, given_options, table
from ftrain.errors import FtrainError

_MOST_OUTPUTS_SHOWN = 8
_MOST_VALUES_SHOWN = 32
_MOST_CLASSES_SHOWN = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    text = "an image, a folder of images, a table, or a .npy or .npz file"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=text)
    add_out(parser, "FILE", "also save the outputs, class maps and errors in this .npz file")
    add_options(parser, "data", "mean std image_size batch_size")
    hardware = "backend bits device target multipliers lanes parameters strategy board"
    add_options(parser, "hardware", hardware)


def run(arguments: argparse.Namespace) -> Result:
    from ftrain.api.evaluate import predict
    from ftrain.utilities import files

    if out := arguments.out:
        if not out.lower().endswith(".npz"):
            raise FtrainError(f"{out}: the name of a file of predictions must end in .npz")
        files.refuse_to_overwrite(out, arguments.force, [arguments.model, *arguments.inputs])
    found = predict(arguments.model, *arguments.inputs, **given_options(arguments))
    if out:
        found.save(out, arguments.force)
    samples: list[dict[str, Any]] = [
        {"input": name, "outputs": outputs.tolist() if arguments.json else None}
        for name, outputs in zip(found.inputs, found.outputs, strict=True)
    ]
    columns: dict[str, list[str]] = {"input": found.inputs}
    if found.errors is not None:
        for sample, error in zip(samples, found.errors.tolist(), strict=True):
            sample["error"] = error
        columns["error"] = [f"{error:.6g}" for error in found.errors]
    if (maps := found.class_maps) is not None:
        for sample, class_map in zip(samples, maps, strict=True):
            sample["class_map"] = class_map.tolist() if arguments.json else None
        columns["classes"] = [_shares(class_map, found.classes) for class_map in maps]
    elif found.scores is not None and found.multi_label:
        for sample, labels, scores in zip(samples, found.labels, found.scores, strict=True):
            probabilities = dict(zip(found.classes, scores.tolist(), strict=True))
            sample.update({"labels": labels, "probabilities": probabilities})
        columns["labels"] = [", ".join(sample["labels"]) for sample in samples]
    elif found.scores is not None:
        for sample, label, scores in zip(samples, found.labels, found.scores, strict=True):
            sample.update({"class": label, "probability": float(scores.max())})
        columns["class"] = [sample["class"] for sample in samples]
        columns["probability"] = [f"{sample['probability']:.4f}" for sample in samples]
    rows = found.outputs.reshape(len(samples), -1)
    if found.scores is None and rows.shape[1] > _MOST_VALUES_SHOWN:
        columns["range"] = [f"{row.min():.6g} to {row.max():.6g}" for row in rows]
    elif found.scores is None or (found.is_guess and rows.shape[1] <= _MOST_OUTPUTS_SHOWN):
        columns["value"] = [" ".join(f"{value:.6g}" for value in row) for row in rows]
    text = table(list(columns), list(zip(*columns.values(), strict=True)))
    if found.saturations:
        text += f"\n{found.saturations:,} values saturated."
    facts = {"predictions": samples, "classes": found.classes, "saturations": found.saturations}
    return Result(facts, text)


def _shares(class_map: Any, classes: tuple[str, ...]) -> str:
    """The commonest classes in a map, with their shares of it."""
    commonest = Counter(class_map.ravel().tolist()).most_common(_MOST_CLASSES_SHOWN)
    return ", ".join(f"{classes[n]} ({count / class_map.size:.0%})" for n, count in commonest)

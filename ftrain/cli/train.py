"""Train a model, and write a run file."""

import argparse
import itertools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ftrain.cli._shared import Result, add_data, add_model, add_options, add_out, given_options
from ftrain.options import AUGMENTATIONS, Hardware, split

if TYPE_CHECKING:
    from ftrain.runs.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, nargs="?")
    add_data(parser)
    add_out(parser, "FILE", "the run file (default: a new one, named after the model)")
    parser.add_argument("--resume", metavar="FILE", help="continue the run in this file")
    parser.add_argument("--steps", type=int, metavar="N", help="stop after N minibatches in all")
    parser.add_argument("--no-eval", action="store_true", help="leave out the test set")
    parser.add_argument("--log", metavar="DIR", help="write TensorBoard's events in this folder")
    add_options(parser, "run", "epochs patience batch_size seed")
    optimiser = "optimizer lr momentum weight_decay weight_decay_on warmup clip prune"
    add_options(parser, "optimiser", optimiser)
    add_options(parser, "schedule", "schedule step_size gamma base_momentum")
    add_options(parser, "loss", "loss label_smoothing class_weights ignore_class")
    add_options(parser, "data", "label mean std image_size validation augment")
    add_options(parser, "fine-tuning", "freeze classes head_lr batch_norm batch_norm_steps")
    hardware = "backend bits device target multipliers lanes parameters strategy update devices"
    add_options(parser, "hardware", f"{hardware} parallel waveform board")


def run(arguments: argparse.Namespace) -> Result | None:
    from ftrain.api.train import train
    from ftrain.parallel.world import USER_ERRORS, world

    _settle_augment(arguments)
    leads = world().leads
    named = arguments.out or arguments.resume or not arguments.model
    try:
        trained = train(
            arguments.model,
            arguments.data,
            out=arguments.out if named else _unused_name(arguments.model),
            resume=arguments.resume,
            force=arguments.force,
            steps=arguments.steps,
            evaluate=not arguments.no_eval,
            log=arguments.log,
            **given_options(arguments),
        )
    except USER_ERRORS:
        if leads:
            raise
        sys.exit(2)  # rank 0 names the cause
    if not leads:
        return None
    report, text = trained.report, _summary(trained.report)
    if report["backend"] != "emu":
        return Result(report, text)
    modelled, line = _on_target(trained, split(given_options(arguments))[1])
    return Result({**report, "modelled": modelled}, f"{text}\n{line}")


def _settle_augment(arguments: argparse.Namespace) -> None:
    """`--augment` may stand alone, and then even just before the model."""
    names = arguments.augment
    if names and not (arguments.model or arguments.resume) and names[-1] not in AUGMENTATIONS:
        arguments.model = names.pop()
    if names == []:
        arguments.augment = True


def _on_target(trained: "Run", hardware: Hardware) -> tuple[dict[str, Any] | None, str]:
    from ftrain.planning.plans import forecast

    try:
        facts = forecast(trained, hardware)
    except Exception as error:  # the run is saved, and no estimate is worth failing it for
        return None, f"Not modelled on the target: {error}"
    devices = f"{hardware.devices} x " if hardware.devices > 1 else ""
    misfit = "" if facts["fits"] else ", if it fitted; see `ftrain plan`"
    return facts, (
        f"Modelled: on {devices}{facts['target']} with {facts['multipliers']} multipliers, "
        f"this run would take about {facts['seconds']:,.1f} s, "
        f"at {facts['images_per_second']:,.0f} images/s{misfit}"
    )


def _unused_name(model: str) -> Path:
    stem = Path(model.rpartition(":")[2]).stem
    names = (Path(f"{stem}-{n}.h5" if n > 1 else f"{stem}.h5") for n in itertools.count(1))
    return next(name for name in names if not name.exists())


def _summary(report: dict[str, Any]) -> str:
    from ftrain.inference import scoring

    lines = [
        f"{report['steps']:,} steps at {report['images_per_second'] or 0:,.0f} images/s "
        f"(measured on {report['backend']}), {report['replays']} replayed"
    ]
    if report["stopped_by"]:
        lines.append(f"Stopped after epoch {report['epochs']}, as validation improved no more")
    if report["pruned"]:
        lines.append(f"{report['pruned']:.1%} of the weights are pruned")
    lines += scoring.summary(report)
    if report["clipped_inputs"]:
        lines.append(f"Input values that were clipped in training: {report['clipped_inputs']:,}")
    if report.get("joules_per_image"):
        lines.append(
            f"{report['joules']:,.1f} J at a mean of {report['watts']:.2f} W, and "
            f"{1000 * report['joules_per_image']:,.2f} mJ an image (measured by the board's sensor)"
        )
    if "cycles" in report:
        lines.append(f"{report['cycles']:,} cycles ({report['basis']['cycles']}):")
        lines += [f"{n:>15,}  {module}" for module, n in report["module_cycles"].items()]
    return "\n".join([*lines, f"Saved {report['out']}"])

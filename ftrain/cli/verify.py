"""Run a backend (rtl by default) against ref, and name the first module that differs."""

import argparse

from ftrain.cli._shared import Result, add_data, add_model, add_options, given_options, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, default="random samples")
    text = "training steps to check; every second one is short (default: 2)"
    parser.add_argument("--steps", type=int, default=2, metavar="N", help=text)
    text = "what to check (default: rtl)"
    parser.add_argument("--backend", choices=("rtl", "emu", "ref", "board"), help=text)
    add_options(parser, "model", "batch_size seed loss freeze label mean std")
    hardware = "bits device target multipliers lanes parameters strategy waveform board"
    add_options(parser, "hardware", hardware)


def run(arguments: argparse.Namespace) -> Result:
    from ftrain.api.verify import verify

    done = verify(
        arguments.model, arguments.data, steps=arguments.steps, **given_options(arguments)
    )
    failure, values = done.failure, sum(check.values for check in done.checks)
    facts = {
        "model": done.model,
        "backend": done.backend,
        "device": done.device,
        "passed": done.passed,
        "first_difference": failure and failure._asdict(),
        "values": values,
        "checks": [check._asdict() for check in done.checks],
    }
    rows = [
        (check.stage, check.name, check.values, "DIFFERS" if check.fault else "equal")
        for check in done.checks
    ]
    verdict = (
        f"The first to differ is {failure.name}, in {failure.stage}: {failure.fault}"
        if failure
        else f"{done.backend} equals ref in all {values:,} values, on {done.device}"
    )
    text = f"{table(('stage', 'module', 'values', ''), rows)}\n\n{verdict}"
    return Result(facts, text, status=0 if done.passed else 1)

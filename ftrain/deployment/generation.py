"""`deploy`: a trained network as hardware that runs without Python."""

import logging
from typing import Any

from ftrain.deployment import forward_core, limits, pipelined, samples
from ftrain.deployment.core import Core
from ftrain.deployment.forward_core import ForwardCore
from ftrain.errors import FtrainError
from ftrain.hdl.emit import TOP, check_names
from ftrain.loading import pairing
from ftrain.numbers import integer_words, word_format
from ftrain.utilities.files import PathLike

log = logging.getLogger(__name__)


def deploy(
    model: Any,
    out: PathLike,
    *,
    hdl: str = "verilog",
    interval: int | None = None,
    multipliers: int | None = None,
    forward_only: bool = False,
    target: Any = None,
    lanes: int | None = None,
    parameters: Any = None,
    batch_size: int | None = None,
    data: Any = None,
    top: str | None = None,
    force: bool = False,
    bits: int | None = None,
    mean: Any = None,
    std: Any = None,
    label: str | None = None,
    image_size: Any = None,
) -> Core | ForwardCore:
    """Write the hardware that runs `model` into the folder `out`.

    A small dense network becomes a pipelined core that takes a sample every `interval` clocks, with
    at most `multipliers` multipliers. Any other gets the forward-only core, an image for its memory
    and a C driver; `forward_only`, or an option of that core's design, asks for those in any case.
    The samples of `data` go into the test bench, and give ranges to a model that has none stored.
    """
    check_names(hdl, TOP if top is None else top)
    limits.check_options(1 if interval is None else interval, multipliers)
    design = {"target": target, "lanes": lanes, "parameters": parameters, "batch_size": batch_size}
    forward_only = forward_only or any(value is not None for value in design.values())
    if forward_only and interval is not None:
        raise FtrainError("--interval is for the pipelined core, not for the forward-only one")
    reading = {"bits": bits, "mean": mean, "std": std, "label": label, "image_size": image_size}
    source, recipe, hardware = pairing.open_source(model, {**reading, **design})
    trained, x = samples.read_samples(source, data, recipe)
    recipe = pairing.with_width(trained, recipe, reading)
    words = integer_words(word_format(recipe.bits))
    job = samples.Job(trained, words, recipe, x, out, hdl, force, inputs=(model, data, target))
    if not forward_only:
        try:
            return pipelined.write(job, top or pipelined.TOP, interval or 1, multipliers)
        except limits.TooLarge as error:
            if interval is not None:
                raise FtrainError(
                    f"{error.args[0]}; without --interval, it gets the forward-only core"
                ) from None
            log.info("Writing the forward-only core, as %s", error)
    return forward_core.write(job, top or TOP, hardware, multipliers)

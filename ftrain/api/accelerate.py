"""`accelerate`: a PyTorch module on a backend, under the user's own training loop."""

import sys
from typing import Any

from ftrain import options
from ftrain.api.signatures import takes_options
from ftrain.errors import FtrainError
from ftrain.numbers import DEFAULT_BITS, integer_words, word_format
from ftrain.options import Hardware


@takes_options("bits", Hardware)
def accelerate(module: Any, example: Any, **settings: Any) -> Any:
    """A `torch.nn.Module` on the parameters of `module`, whose passes run on a backend.

    It returns what `module` returns, and works with any loss, optimiser and scheduler.
    `example` is a minibatch of input, best a real one. Later ones may be shorter or longer.
    """
    torch = sys.modules.get("torch")  # whoever has one of its modules has imported it
    if not (torch and isinstance(module, torch.nn.Module)):
        raise FtrainError(f"accelerate takes a torch.nn.Module; a {type(module).__name__} is none")
    given, hardware = options.split(settings)
    words = word_format(given.pop("bits", DEFAULT_BITS))
    if given:
        raise FtrainError(f"accelerate has no {next(iter(given))}=: that is up to your own loop")
    if hardware.backend != "ref" or hardware.devices > 1:
        integer_words(words)
    if not hasattr(example, "shape") or len(example.shape) < 2 or 0 in example.shape:
        raise FtrainError("example= must be one tensor: a minibatch of input, without its labels")
    example = torch.as_tensor(example).detach().to("cpu", torch.float32, copy=True)
    if not example.isfinite().all():
        raise FtrainError("example= must be finite")
    from ftrain.acceleration.module import Accelerated

    module = module.original if isinstance(module, Accelerated) else module
    accelerated = Accelerated(module, example, words, hardware)
    accelerated.prepare(chooses_width=settings.get("bits") is None)
    return accelerated

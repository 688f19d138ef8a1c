"""The `torch.nn.Module` that `accelerate` returns, and its node in autograd's graph."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ftrain.acceleration.device import Device
from ftrain.acceleration.links import as_array
from ftrain.acceleration.passes import Passes
from ftrain.acceleration.tracing import Trace, configuration
from ftrain.errors import FtrainError
from ftrain.inference import precision
from ftrain.ir.graph import INPUT
from ftrain.models.pretrained import is_trained
from ftrain.numbers import DEFAULT_BITS, Format, peak
from ftrain.options import Hardware

_KEPT_TRACES = 8
_SHARED = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")


@dataclass
class _Compiled:
    """The module in one configuration, for one shape of sample."""

    trace: Trace
    passes: Passes
    lock: threading.RLock
    infers: bool  # whether it is in eval(), and no sample's result should depend on another's
    differentiated: int | None = None  # the weights' generation at its first backward pass

    @property
    def is_trained(self) -> bool:
        return self.differentiated not in (None, self.passes.weights.generation)


class Accelerated(torch.nn.Module):
    """Shares the parameters, buffers, parts and mode of `original`, and computes what it does."""

    original: Any

    def __init__(
        self,
        module: torch.nn.Module,
        example: torch.Tensor,
        words: Format | None,
        hardware: Hardware,
    ) -> None:
        super().__init__()
        del self.__dict__["training"]  # it is the module's
        self.__dict__.update({name: vars(module)[name] for name in _SHARED}, original=module)
        self._example, self._words, self._hardware = example, words, hardware
        self._device, self._lock = Device(hardware), threading.RLock()
        self._compiled: dict[Hashable, _Compiled] = {}  # the latest last
        self._compared = False  # with float32, since the weights were loaded

    def prepare(self, chooses_width: bool) -> None:
        """Trace the module and open the backend now, so that what is wrong with either shows."""
        module = self.original
        if any(map(torch.nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
            modes = {part: part.training for part in module.modules()}
            with torch.no_grad():
                module.eval()(self._example.clone())  # which gives lazy layers their sizes
            for part, mode in modes.items():
                part.training = mode
        example = as_array(self._example)
        if chooses_width:
            model = self._traced(example).passes.model
            bits = precision.default_bits(model) if is_trained(model) else DEFAULT_BITS
            if bits != DEFAULT_BITS:
                self._words, self._compiled = Format(bits), {}
        self._current(example)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if torch.compiler.is_exporting() or torch.jit.is_tracing():
            return self.original(x)
        return self._run(x)

    def train(self, mode: bool = True) -> "Accelerated":
        self.original.train(mode)
        return self

    def apply(self, fn: Callable[[torch.nn.Module], None]) -> "Accelerated":
        self.original.apply(fn)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.state_dict(*args, **kwargs)

    def extra_repr(self) -> str:
        bits = self._words.bits if self._words else "float"
        return f"{type(self.original).__name__}, backend={self._hardware.backend!r}, bits={bits!r}"

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._compared = False
        for compiled in self._compiled.values():
            compiled.passes.weights.era += 1
        self.original._load_from_state_dict(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self.original[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "original" not in vars(self):
            raise AttributeError(name)
        return getattr(self.original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name.startswith("_") or hasattr(type(self), name)
        if is_own and name not in self._parameters | self._buffers | self._modules:
            object.__setattr__(self, name, value)
        else:
            setattr(self.original, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets a copy of the module, and opens a backend of its own when it first runs."""
        return type(self), (self.original, self._example, self._words, self._hardware)

    @torch.compiler.disable
    def _run(self, x: torch.Tensor) -> torch.Tensor:
        if not isinstance(x, torch.Tensor) or x.ndim < 2:
            found = f"shape {tuple(x.shape)}" if isinstance(x, torch.Tensor) else type(x).__name__
            raise FtrainError(f"the input must be one tensor, with the batch first, not {found}")
        values = as_array(x)
        if not (values.size and np.isfinite(peak(values))):
            return self._beyond_words(x)
        with self._lock:
            compiled = self._current(values)
            wanted = [x, *compiled.trace.parameters]
            is_recorded = torch.is_grad_enabled() and any(t.requires_grad for t in wanted)
            return compiled.trace.finished(_Pass.apply(compiled, values, is_recorded, *wanted))

    def _current(self, values: np.ndarray) -> _Compiled:
        compiled = self._traced(values)
        if not self._compared and values.min() < values.max():
            precision.check(compiled.passes.model, self._words, compiled.trace.arranged(values))
            self._compared = True
        return compiled

    def _traced(self, values: np.ndarray) -> _Compiled:
        """For the module as it is now, with its weights as they are now."""
        sample = values.shape[1:]
        key = (sample, configuration(self.original))
        compiled = self._compiled.pop(key, None)
        if not (compiled and compiled.trace.is_current):
            compiled = self._compile(values)
        self._compiled[key] = compiled
        if len(self._compiled) > _KEPT_TRACES:
            del self._compiled[next(iter(self._compiled))]
        compiled.passes.follow(compiled.trace.weights())
        return compiled

    def _compile(self, values: np.ndarray) -> _Compiled:
        trace, example = Trace(self.original, values.shape[1:]), as_array(self._example)
        if example.shape[1:] != values.shape[1:]:
            example = np.zeros((len(example), *values.shape[1:]), np.float32)
        passes = Passes(trace.model, self._words, self._device, trace.arranged(example))
        infers = not self.original.training and passes.treats_samples_apart
        return _Compiled(trace, passes, self._lock, infers)

    def _beyond_words(self, x: torch.Tensor) -> torch.Tensor:
        """No word stands for NaN or infinity, so PyTorch computes what those reach."""
        finite = x.flatten(1).isfinite().all(1) if x.numel() else x.new_zeros(0, dtype=torch.bool)
        if not finite.any() or any(part.training for part in self.original.modules()):
            return self.original(x)
        outputs = torch.cat([self.forward(x[finite]), self.original(x[~finite])])
        return outputs[(~finite).argsort(stable=True).argsort()]


class _Pass(torch.autograd.Function):
    """From the input and the trained parameters to the model's outputs, a row for each sample."""

    @staticmethod
    def forward(
        ctx: Any, compiled: _Compiled, values: np.ndarray, is_recorded: bool, *inputs: torch.Tensor
    ) -> torch.Tensor:
        trace, passes, x = compiled.trace, compiled.passes, inputs[0]
        ctx.compiled, ctx.started, ctx.generation = compiled, None, passes.weights.generation
        ctx.save_for_backward(x)
        if compiled.infers and not (is_recorded and compiled.is_trained):
            rows = passes.infer(trace.arranged(values))
        else:
            seed = int(torch.randint(1 << 32, (), device="cpu")) if passes.drops else 0
            wanted = is_recorded and x.requires_grad
            rows, ctx.started = passes.forward(trace.arranged(values), seed, wanted)
            if trace.statistics:
                passes.update_running_statistics(ctx.started, trace.count_batch())
                trace.store_statistics(passes.weights.values)
        return torch.from_numpy(rows).to(x.device, x.dtype if x.is_floating_point() else None)

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise FtrainError(
                "an accelerated module has no second derivative, which create_graph=True asks for; "
                "compute that term with the module itself"
            )
        compiled, (x,), wanted = ctx.compiled, ctx.saved_tensors, ctx.needs_input_grad[3]
        trace, passes, started = compiled.trace, compiled.passes, ctx.started
        with compiled.lock:
            if ctx.generation != passes.weights.generation:
                raise FtrainError(
                    "a parameter changed between this forward pass and its backward pass; "
                    "call backward() before the optimiser's step, or run the forward pass again"
                )
            if not started:  # inference keeps nothing for a backward pass
                _, started = passes.forward(trace.arranged(as_array(x)), 0, wanted)
            if compiled.differentiated is None:
                compiled.differentiated = ctx.generation
            gradients = passes.backward(started, as_array(dy))
        dx = gradients.pop(INPUT, None)
        dx = torch.from_numpy(trace.restored(dx)).to(x) if wanted else None
        return None, None, None, dx, *trace.gradients(gradients)

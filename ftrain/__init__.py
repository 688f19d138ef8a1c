"""Train convolutional networks on FPGAs, with a fast, bit-exact emulator."""

from importlib import import_module
from typing import Any

# The public names and their modules. Each loads on first use, so that the command starts at once.
_PUBLIC = {
    "FtrainError": "errors",
    "Model": "models.model",
    "Run": "runs.run",
    "Trainer": "api.trainer",
    "accelerate": "api.accelerate",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "inspect": "api.inspect",
    "convert": "conversion",
    "deploy": "deployment",
    "doctor": "api.doctor",
    "list_targets": "targets",
    "load_model": "loading.model_sources",
    "load_target": "targets",
    "plan": "planning",
    "plot": "api.plot",
    "plot_confusion": "runs.plots",
    "plot_mistakes": "runs.plots",
    "plot_predictions": "api.plot",
    "predict": "api.evaluate",
    "synthesise": "synthesis.cores",
    "train": "api.train",
    "verify": "api.verify",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name in ("datasets", "nn", "zoo"):
        return import_module(f"ftrain.{name}")
    if name not in _PUBLIC:
        raise AttributeError(f"module 'ftrain' has no attribute {name!r}")
    return getattr(import_module(f"ftrain.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__

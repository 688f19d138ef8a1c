"""From the templates in kernels/ to built OpenCL programs."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import jinja2
import pyopencl as cl

_STDERR, _redirecting = 2, threading.Lock()


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("ftrain.backends.emu", "kernels")
    return jinja2.Environment(loader=loader, trim_blocks=True, undefined=jinja2.StrictUndefined)


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@lru_cache(maxsize=8)
def context_of(device: cl.Device) -> cl.Context:
    """Shared, so that later calls in a process find their programs built."""
    return cl.Context([device])


@lru_cache(maxsize=16)
def build(context: cl.Context, source: str, *flags: str) -> cl.Program:
    with _without_stderr(), warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program, options = cl.Program(context, source), ["-w", "-cl-std=CL1.2", *flags]
        return program.build(options, cache_dir=False)  # type: ignore[arg-type]


@contextmanager
def _without_stderr() -> Iterator[None]:
    """PoCL prints a count of warnings despite -w. Errors still come with the exception."""
    with _redirecting, open(os.devnull, "wb") as nowhere:
        saved = os.dup(_STDERR)
        try:
            os.dup2(nowhere.fileno(), _STDERR)
            yield
        finally:
            os.dup2(saved, _STDERR)
            os.close(saved)

"""From the templates in kernels/ to built OpenCL programs."""

import warnings
from functools import cache, lru_cache
from typing import Any

import jinja2
import pyopencl as cl

# PoCL ignores -w, and would print a count of its warnings to the user's terminal.
_QUIET = '#pragma clang diagnostic ignored "-Weverything"\n'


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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program, options = cl.Program(context, _QUIET + source), ["-cl-std=CL1.2", *flags]
        return program.build(options, cache_dir=False)  # type: ignore[arg-type]

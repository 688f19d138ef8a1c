"""Showing the shared options in a function's signature and help, where it takes `**settings`."""

import dataclasses
import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from ftrain.errors import with_keywords
from ftrain.options import FIELDS, meaning

Function = TypeVar("Function", bound=Callable[..., Any])


def takes_options(*groups: type | str) -> Callable[[Function], Function]:
    """List options as keywords. A group is `Recipe`, `Hardware`, or names between spaces."""
    fields = [
        field
        for group in groups
        for field in (
            [FIELDS[name] for name in group.split()]
            if isinstance(group, str)
            else dataclasses.fields(group)
        )
    ]

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        shared = [
            inspect.Parameter(f.name, inspect.Parameter.KEYWORD_ONLY, default=None) for f in fields
        ]
        function.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
        heading = "Options, of which None takes the default:"
        lines = [inspect.getdoc(function) or "", "", heading, *map(_described, fields)]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate


def _described(field: dataclasses.Field[Any]) -> str:
    text = f"{field.name}: {with_keywords(meaning(field))}"
    if choices := field.metadata.get("choices"):
        text += f". One of {', '.join(map(repr, choices))}"
    return textwrap.fill(text, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)

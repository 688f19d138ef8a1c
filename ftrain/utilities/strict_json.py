"""Checks the JSON in a file against the annotated types that the code relies on."""

import math
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any


def parse(kind: Any, value: Any) -> Any:
    """`value` as a `kind`: a dataclass, container, union or plain type. Else raises ValueError."""
    from cattrs import ForbiddenExtraKeysError

    try:
        return _converter().structure(value, kind)
    except KeyError as error:
        raise ValueError(f"{error} is missing") from None
    except ForbiddenExtraKeysError as error:
        raise ValueError(f"{min(error.extra_fields)!r:.60} is no known key") from None
    except (TypeError, AttributeError):
        raise _misplaced(value, kind) from None


@cache
def _converter() -> Any:
    """By default cattrs converts: it would take "12" for 12, and a text for a list of letters."""
    from cattrs import Converter

    converter = Converter(forbid_extra_keys=True, detailed_validation=False)
    for kind in (bool, int, float, str, types.NoneType):
        converter.register_structure_hook(kind, _plain)
    converter.register_structure_hook_func(_has_origin(types.UnionType, typing.Union), _union)
    converter.register_structure_hook_func(_has_origin(list, tuple), _sequence)
    return converter


def _has_origin(*origins: Any) -> Callable[[Any], bool]:
    return lambda kind: typing.get_origin(kind) in origins


def _plain(value: Any, kind: type) -> Any:
    fits = type(value) is kind or (kind in (float, bool) and type(value) is int)
    if not fits or (kind is float and not math.isfinite(value)):
        raise _misplaced(value, kind)
    return value


def _sequence(value: Any, kind: Any) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(value, list | tuple):
        kinds = parts[:1] * len(value) if origin is list or parts[-1] is ... else parts
        if len(kinds) == len(value):
            return origin(map(_converter().structure, value, kinds))
    raise _misplaced(value, kind)


def _union(value: Any, kind: Any) -> Any:
    parts = [part for part in typing.get_args(kind) if value is None or part is not types.NoneType]
    for part in parts:
        try:
            return parse(part, value)
        except ValueError:
            if len(parts) == 1:
                raise
    raise _misplaced(value, kind)


def _misplaced(value: Any, kind: Any) -> ValueError:
    return ValueError(f"{value!r:.60} stands where {getattr(kind, '__name__', kind)} should")

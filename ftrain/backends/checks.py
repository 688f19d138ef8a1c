"""The result of checking one part of a backend, for `verify` and for a board's self-test."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, runtime_checkable


class Check(NamedTuple):
    """One module, or one part of a board, in one stage."""

    stage: str
    name: str
    values: int  # how many were compared
    fault: str | None = None
    cycles: int | None = None


@runtime_checkable
class SelfTesting(Protocol):
    """A backend with parts that must work before a module can, as a board's registers must."""

    def self_test(self) -> Iterable[Check]: ...

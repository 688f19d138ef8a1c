"""Grouping neighbouring specs into modules, which a backend runs as one."""

from collections.abc import Callable
from dataclasses import dataclass

from ftrain.ir.specs import Handle, Program, Spec


@dataclass(frozen=True, eq=False)
class Module:
    """Specs that a backend runs as one.

    Fusing saves memory traffic, never a rounding or a report. `hidden` names the tensors that
    therefore never reach memory.
    """

    specs: tuple[Spec, ...]
    hidden: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return "+".join(spec.name for spec in self.specs)

    @property
    def kept(self) -> list[Handle]:
        """The outputs that reach memory."""
        return [h for spec in self.specs for h in spec.outputs if h.name not in self.hidden]


def chains(program: Program, continues: Callable[[list[Spec], Spec], bool]) -> list[list[Spec]]:
    """The program's specs in runs. A spec joins the run before it where `continues` says so."""
    runs: list[list[Spec]] = []
    for spec in program.specs:
        if runs and continues(runs[-1], spec):
            runs[-1].append(spec)
        else:
            runs.append([spec])
    return runs

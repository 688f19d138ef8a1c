"""What comes out of the flow."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ftrain.errors import FtrainError
from ftrain.targets import RESOURCES, Target


class Hop(NamedTuple):
    """A cell of a critical path, with the wire that leaves it."""

    cell: str  # its name; or its kind, if the tools made it
    logic_ns: float
    routing_ns: float
    source: str = ""  # file and line


@dataclass(frozen=True)
class Clock:
    name: str
    required_mhz: float
    achieved_mhz: float
    critical_path: tuple[Hop, ...]

    @property
    def met(self) -> bool:
        return self.achieved_mhz >= self.required_mhz

    def describe_path(self) -> str:
        logic = sum(hop.logic_ns for hop in self.critical_path)
        routing = sum(hop.routing_ns for hop in self.critical_path)
        lines = [f"Critical path: {logic:.2f} ns of logic and {routing:.2f} ns of routing"]
        elapsed = 0.0
        for hop in self.critical_path:
            elapsed += hop.logic_ns + hop.routing_ns
            lines.append(f"{elapsed:8.2f} ns  {hop.cell}  {hop.source}".rstrip())
        return "\n".join(lines)


@dataclass
class SynthesisReport:
    top: str
    target: Target
    resources: dict[str, int]  # Yosys's, for the top alone, by the keys of `RESOURCES`
    cells: dict[str, int]  # by the family's primitive
    netlist: str
    clocks: tuple[Clock, ...] = ()  # after routing
    placed: dict[str, int] = field(default_factory=dict)  # nextpnr's, with any harness
    bitstream: str | None = None
    timing_harness: bool = False
    vendor_script: str | None = None
    logs: list[str] = field(default_factory=list)
    tools: dict[str, str] = field(default_factory=dict)  # versions
    notes: list[str] = field(default_factory=list)
    designs: list[dict[str, Any]] = field(default_factory=list)  # all of a model's, in brief

    @property
    def limiting_clock(self) -> Clock | None:
        """The clock with the least to spare."""
        return min(self.clocks, key=lambda c: c.achieved_mhz / c.required_mhz, default=None)

    @property
    def fmax_mhz(self) -> float | None:
        clock = self.limiting_clock
        return clock.achieved_mhz if clock else None

    @property
    def facts(self) -> dict[str, Any]:
        """For JSON."""
        facts = {**dataclasses.asdict(self), "target": self.target.name, "part": self.target.part}
        for clock in facts["clocks"]:
            clock["critical_path"] = [hop._asdict() for hop in clock["critical_path"]]
        basis = {"resources": "counted by Yosys", "fmax_mhz": "modelled by nextpnr after routing"}
        return {**facts.pop("resources"), "fmax_mhz": self.fmax_mhz, **facts, "basis": basis}

    def __str__(self) -> str:
        lines = [f"{self.top} on {self.target.name} ({self.target.part}), counted by Yosys:"]
        for key, words in RESOURCES.items():
            used, available = self.resources[key], self.target.resources[key]
            lines.append(f"{used:>10,} of {available:>9,} {words}")
        for clock in self.clocks:
            lines.append(
                f"{clock.name}: {clock.achieved_mhz:.2f} MHz by nextpnr's timing after routing; "
                f"{clock.required_mhz:g} MHz is {'met' if clock.met else 'MISSED'}"
            )
            if not clock.met:
                lines.append(clock.describe_path())
        if self.bitstream:
            lines.append(f"Bitstream: {self.bitstream}")
        if len(self.designs) > 1:
            lines.append("That is the slowest of these designs:")
            lines += (
                f"  {d['bitstream'] or d['top']}: {d['lut']:,} LUTs, for {', '.join(d['modules'])}"
                for d in self.designs
            )
        return "\n".join(lines + self.notes)


class MissedClock(FtrainError):
    """The design was routed, but is too slow. No bitstream is made."""

    def __init__(self, report: SynthesisReport) -> None:
        clock = report.limiting_clock
        assert clock
        super().__init__(
            f"{report.top} misses its clock: {clock.name} reaches {clock.achieved_mhz:.2f} of "
            f"{clock.required_mhz:g} MHz; try another --seed, or a lower --clock-mhz\n"
            + clock.describe_path()
        )
        self.report = report

"""From an ECP5 netlist to a bitstream: the timing harness, nextpnr and ecppack."""

import json

from ftrain.errors import FtrainError
from ftrain.synthesis.floorplan import pin_blocks
from ftrain.synthesis.project import Project
from ftrain.synthesis.report import MissedClock, SynthesisReport
from ftrain.synthesis.stages import Runner, ToolCall
from ftrain.synthesis.timing import read_clocks
from ftrain.targets import RESOURCES, Target
from ftrain.targets.target import ECP5_PART
from ftrain.utilities.generated import render, write_files

_PACKAGES = {"BG": "CABGA", "MG": "CSFBGA", "TG": "TQFP"}
_PLACED = {"lut": "TRELLIS_COMB", "ff": "TRELLIS_FF", "bram": "DP16KD", "dsp": "MULT18X18D"}
_HARNESS = ToolCall(
    "harness",
    "yosys",
    ("-s", "harness.ys"),
    ("harness.ys", "timing_harness.v", "netlist.json"),
    ("timing_harness.json",),
)
_HARNESS_NOTE = (
    "This is the bare core in a timing harness, on arbitrary pins. It proves that the core fits "
    "and meets its clock; do not load it into a board."
)


class Ecp5Route:
    def __init__(self, project: Project, target: Target, seed: int) -> None:
        self._project, self._target = project, target
        self._bare = project.constraints is None
        netlist = "timing_harness.json" if self._bare else "netlist.json"
        pins = ["--lpf-allow-unconstrained"] if self._bare else ["--lpf", "constraints.lpf"]
        arguments = [
            *_device_options(target.part),
            *("--json", netlist, *pins, "--textcfg", "routed.config", "--report", "timing.json"),
            *("--freq", str(target.clock_mhz), "--timing-allow-fail", "--seed", str(seed)),
            *project.nextpnr_options,
        ]
        inputs, outputs = (netlist, *pins[1:]), ("routed.config", "timing.json")
        self._route = ToolCall("route", "nextpnr-ecp5", arguments, inputs, outputs)
        bitstream = f"{project.top}{'_timing_harness' if self._bare else ''}.bit"
        arguments = ["--compress", "routed.config", bitstream]
        self._pack = ToolCall("pack", "ecppack", arguments, ("routed.config",), (bitstream,))

    @property
    def products(self) -> list[str]:
        first = (*_HARNESS.inputs[:2], *_HARNESS.products) if self._bare else ("constraints.lpf",)
        return [*first, *self._route.products, *self._pack.products]

    def finish(self, runner: Runner, report: SynthesisReport) -> None:
        self._refuse_if_too_large(report)
        if self._project.constraints is None:
            self._wrap(runner)
        else:
            write_files(runner.folder, {"constraints.lpf": self._project.constraints}, force=True)
        if "-85F-" in self._target.part:
            top = "timing_harness" if self._bare else self._project.top
            pin_blocks(runner.folder / self._route.inputs[0], top)
        runner.run(self._route)
        timing = json.loads((runner.folder / "timing.json").read_text())
        report.timing_harness = self._bare
        report.placed = {key: timing["utilization"][cell]["used"] for key, cell in _PLACED.items()}
        report.clocks = read_clocks(timing, self._project.sources)
        if not all(clock.met for clock in report.clocks):
            raise MissedClock(report)
        runner.run(self._pack)
        report.bitstream = str(runner.folder / self._pack.outputs[0])
        if self._bare:
            report.notes.append(_HARNESS_NOTE)

    def _refuse_if_too_large(self, report: SynthesisReport) -> None:
        for key, available in self._target.resources.items():
            if report.resources[key] > available:
                raise FtrainError(
                    f"{report.top} needs {report.resources[key]:,} {RESOURCES[key]}, and "
                    f"{self._target.name} has {available:,}; choose a smaller design or a larger "
                    "--target"
                )

    def _wrap(self, runner: Runner) -> None:
        project = self._project
        ports = json.loads((runner.folder / "ports.json").read_text())["modules"][project.top]
        ports = ports["ports"]
        if ports.pop(project.clock, None) is None:
            raise FtrainError(f"{project.top} has no clock port named {project.clock}")
        used = {"input": 0, "output": 0}
        connections = []
        for name, port in ports.items():
            direction, bits = port["direction"], len(port["bits"])
            if direction not in used:
                raise FtrainError(f"{name} is an inout port, which needs a pin; give constraints")
            connections.append((name, f"{direction}s", used[direction], bits))
            used[direction] += bits
        sizes = {"input_bits": used["input"], "output_bits": used["output"]}
        files = {
            name: render(__package__, name, project=project, connections=connections, **sizes)
            for name in _HARNESS.inputs[:2]
        }
        write_files(runner.folder, files, force=True)
        runner.run(_HARNESS)


def _device_options(part: str) -> list[str]:
    found = ECP5_PART.fullmatch(part)
    assert found
    series = "" if found["series"] == "U" else f"{found['series'].lower()}-"
    package = _PACKAGES[found["package"]] + found["pins"]
    return [f"--{series}{found['size']}k", "--package", package, "--speed", found["grade"]]

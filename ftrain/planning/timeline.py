"""One step on one device or several, in the order that the controllers run it.

All devices share one link to the host. The host's own work, such as its update, is not counted.
"""

import dataclasses
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ftrain.controllers.data import ordered_batches
from ftrain.controllers.module import segment_spans
from ftrain.controllers.transfer import cut
from ftrain.cost.analytic import Cost, total
from ftrain.cost.designs import PER_MODULE, RESIDENT, choose
from ftrain.ir.specs import Program, Tensor
from ftrain.options import Hardware
from ftrain.parallel.data import shard
from ftrain.parallel.devices import share
from ftrain.parallel.pipeline import device_programs
from ftrain.parallel.placement import place
from ftrain.parallel.schedule import COMPUTE, LINK, RECONFIGURATION, Slot, Task, makespan, schedule
from ftrain.planning.devices import START_TRIPS, ModelledDevice
from ftrain.planning.overlap import OverlappedStep
from ftrain.quant.updates import Learning

MODES = ("data", "pipeline")
_STARTED, _FINISHED = "started", "finished"


class Entry(NamedTuple):
    """A module's share of a step, on the device that is slowest at it."""

    name: str
    device: int
    macs: int
    cost: Cost


@dataclass
class StepTimeline:
    hardware: Hardware  # with its strategy, and its mode if there are several devices
    samples: int
    frozen: frozenset[str]  # the arrays that no step sends
    devices: dict[int, ModelledDevice] = field(default_factory=dict)
    jobs: list[Task] = field(default_factory=list)
    modules: dict[str, Entry] = field(default_factory=dict)
    overlapped: list[Slot] | None = None  # where one device does several things at once
    link_bytes: int = 0
    round_trips: int = 0
    update: str = "host"

    @cached_property
    def slots(self) -> list[Slot]:
        return self.overlapped or schedule(self.jobs)

    @property
    def seconds(self) -> float:
        return makespan(self.slots)

    @property
    def images_per_second(self) -> float:
        return self.samples / self.seconds

    @property
    def cycles(self) -> int:
        """As `rtl` counts them: were the link and reconfiguration free."""
        jobs = [job if job.kind == COMPUTE else job._replace(duration=0) for job in self.jobs]
        return round(makespan(schedule(jobs)) / self.devices[0].seconds(1))

    @property
    def exact(self) -> bool:
        """Whether it was priced from descriptors, and not by the analytic model."""
        return all(device.exact for device in self.devices.values())

    def reconfigure(self, number: int) -> None:
        seconds = self.devices[number].target.reconfiguration_seconds
        self.jobs.append(Task(number, RECONFIGURATION, "reconfigure", seconds))

    def transfer(self, number: int, label: str, size: int, **order: Sequence[Hashable]) -> None:
        """So many bytes, in the round trips of a start."""
        seconds = size / self.devices[number].target.link_bytes_per_second
        self.jobs.append(Task(number, LINK, label, seconds, **order))
        self.link_bytes += size

    def start(self, number: int, span: range, samples: int, counted: bool = True) -> None:
        device = self.devices[number]
        self.jobs.append(Task(number, LINK, "start", device.start_seconds))
        self.round_trips += START_TRIPS
        costs = device.costs(span, samples, self.hardware.strategy != PER_MODULE)
        for index, cost in zip(span, costs, strict=True):
            job = device.image.jobs[index]
            name, macs = job.module.name, job.spec.macs * samples
            self.jobs.append(Task(number, COMPUTE, name, device.seconds(cost.cycles)))
            if earlier := self.modules.get(name):
                macs, cost = macs + earlier.macs, total([cost, earlier.cost])
            if counted:
                self.modules[name] = Entry(name, number, macs, cost)


def settled(program: Program, hardware: Hardware) -> Hardware:
    """With the planner's strategy and mode, where the options name none."""
    if not hardware.strategy:
        # Only a named target can force reconfiguration, so without one no search is needed.
        strategy = choose(program, hardware).strategy if hardware.target else RESIDENT
        hardware = dataclasses.replace(hardware, strategy=strategy)
    if hardware.devices == 1 or hardware.parallel:
        return hardware
    both = (dataclasses.replace(hardware, parallel=mode) for mode in MODES)
    return min(both, key=lambda option: model_step(program, option, most_cycles=0).seconds)


def model_step(
    program: Program,
    hardware: Hardware,
    most_cycles: float,
    frozen: frozenset[str] = frozenset(),
    learning: Learning | None = None,
) -> StepTimeline:
    """Programs of more than `most_cycles` get the analytic model. `frozen` arrays are not sent."""
    step = StepTimeline(settled(program, hardware), program.capacity, frozen)
    pipelined = step.hardware.devices > 1 and step.hardware.parallel == "pipeline"
    (_pipeline if pipelined else _data)(step, program, most_cycles)
    if step.hardware.devices == 1 and step.hardware.strategy == RESIDENT:
        overlapped = OverlappedStep(step.devices[0], frozen, learning or Learning())
        step.overlapped, step.update = (
            overlapped.time.slots,
            "device" if overlapped.resident else "host",
        )
        step.link_bytes, step.round_trips = overlapped.time.link_bytes, overlapped.time.round_trips
    return step


def _data(step: StepTimeline, program: Program, most_cycles: float) -> None:
    """The host writes to every device, starts them all, and reads when all are done."""
    count = min(step.hardware.devices, program.capacity)
    device = ModelledDevice(shard(program, count), step.hardware, most_cycles)
    step.devices = dict.fromkeys(range(count), device)
    tensors = [handle for handle in program.given if isinstance(handle, Tensor)]
    modules = [job.module for job in device.image.jobs]
    spans, weights = segment_spans(modules, program), device.weight_bytes(step.frozen)
    for number in range(count):
        own = share(program.capacity, count, number)
        samples = own.stop - own.start
        label = "weights, samples"
        size = weights + device.transfer_bytes(tensors, samples)
        for span in spans:
            started, finished = (
                [(stage, span.start, n) for n in range(count)] for stage in (_STARTED, _FINISHED)
            )
            step.transfer(number, label, size, gives=[started[number]])
            step.jobs.append(Task(number, COMPUTE, "", 0, needs=started))
            if step.hardware.strategy == PER_MODULE:
                for index in span:
                    step.reconfigure(number)
                    step.start(number, range(index, index + 1), samples, counted=not number)
            else:
                step.start(number, span, samples, counted=not number)
            step.jobs.append(Task(number, COMPUTE, "", 0, gives=[finished[number]]))
            made = {handle.name for index in span for handle in modules[index].kept}
            results = [handle for handle in program.results if handle.name in made]
            size = device.transfer_bytes(results, samples)
            step.transfer(number, "gradients", size, needs=finished)
            label, size = "factors", 0  # they are counted with the weights


def _pipeline(step: StepTimeline, program: Program, most_cycles: float) -> None:
    stages, microbatch = place(program, step.hardware)
    pieces = cut(program, stages)
    programs = device_programs(program, pieces, microbatch)
    each = most_cycles / len(programs)
    step.devices = {n: ModelledDevice(own, step.hardware, each) for n, own in programs.items()}
    started = [(_STARTED, number) for number in programs]
    for (number, device), key in zip(step.devices.items(), started, strict=True):
        step.transfer(number, "weights", device.weight_bytes(step.frozen), gives=[key])
        step.jobs.append(Task(number, COMPUTE, "", 0, needs=started))
    barriers = [specs[-1].outputs[0].name for specs in program.segments()]
    batch = range(program.capacity)
    sizes = [len(batch[part]) for part in ordered_batches(len(batch), microbatch)]
    for piece in pieces:
        number, device = piece.device, step.devices[piece.device]
        names = {spec.name for spec in piece.specs}
        own = [n for n, job in enumerate(device.image.jobs) if job.module.specs[0].name in names]
        if step.hardware.strategy == PER_MODULE:
            step.reconfigure(number)
        for index, samples in enumerate(sizes):
            received, sent = piece.traffic(index)
            if piece.segment:  # a barrier waits for every microbatch
                received += [(barriers[piece.segment - 1], len(sizes) - 1)]
            size = device.transfer_bytes(list(piece.receives.values()), samples)
            step.transfer(number, "receive", size, needs=received)
            step.start(number, range(own[0], own[-1] + 1), samples)
            step.transfer(number, "send", device.transfer_bytes(piece.sends, samples), gives=sent)

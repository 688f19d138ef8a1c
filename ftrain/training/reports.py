"""A run's report: what `train --json` prints, and the run file keeps."""

from collections import defaultdict, deque
from functools import partial
from statistics import median_low
from typing import Any

from ftrain.backends.base import DRIVER_COUNTS
from ftrain.inference import scoring
from ftrain.inference.scoring import Evaluation
from ftrain.training import pruning
from ftrain.training.step import Stepper
from ftrain.utilities.files import PathLike

# A usual step's cost is the median of so many. That leaves out checkpoints, replays and the like.
_BY_STEP, _RECENT = ("link_bytes", "round_trips", "simulated_seconds"), 101


class Reporter:
    """Times the steps of a run, and adds up its counts with those from before it was resumed."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._earlier = dict(stepper.run.report)
        self._steps, self._images, self._seconds = 0, 0, 0.0
        self._totals: dict[str, float] = {}  # the link's, after the last step
        self._costs: defaultdict[str, deque[float]] = defaultdict(partial(deque, maxlen=_RECENT))

    def count(self, images: int, seconds: float) -> None:
        """Note one step."""
        self._steps += 1
        if self._steps == 2:
            self._images, self._seconds = 0, 0.0  # the first step also compiles
        self._images += images
        self._seconds += seconds
        if self._stepper.has_link:
            facts, before = self._stepper.modules.backend.describe(), self._totals
            self._totals = {name: facts[name] for name in _BY_STEP if name in facts}
            for name in before:
                self._costs[name].append(self._totals[name] - before[name])

    @property
    def images_per_second(self) -> float | None:
        if not self._seconds:
            return self._earlier.get("images_per_second")
        return self._images / self._seconds

    def update_run(
        self, path: PathLike | None, test: Evaluation | None = None, **more: Any
    ) -> None:
        """Bring the run up to date, with its report. `more` are further keys."""
        stepper, earlier = self._stepper, self._earlier
        stepper.update_run()
        run, counters, modules = stepper.run, stepper.counters, stepper.modules
        report = {
            "model": run.model.name,
            "data": run.data["source"],
            "backend": stepper.hardware.backend,
            **modules.backend.describe(),
            "bits": run.recipe.bits,
            "optimizer": run.recipe.optimizer,
            "lr": run.recipe.lr,
            "classes": list(run.model.classes),
            "steps": run.steps,
            "epochs": run.epochs,
            "loss": run.history["loss"][-1] if run.steps else None,
            **scoring.report(test, run.data),
            "clipped_inputs": stepper.clipped_inputs,
            "best_epoch": run.best_epoch,
            "pruned": pruning.pruned_share(run.model.graph),
            "images_per_second": self.images_per_second,
            "weights_sha256": run.model.weights_sha256,
            "reconfigurations": earlier.get("reconfigurations", 0) + modules.reconfigurations,
            "replays": earlier.get("replays", 0) + counters.replays,
            "out": str(path) if path else None,
            "basis": {"test_accuracy": "measured", "images_per_second": "measured"},
        }
        for name in (*DRIVER_COUNTS, "simulated_seconds"):
            if name in report:
                report[name] += earlier.get(name, 0)
        report.update((f"{name}_per_step", median_low(own)) for name, own in self._costs.items())
        if "link_bytes" in report:
            report["update"] = stepper.update
            report["restarts"] = earlier.get("restarts", 0) + counters.restarts
        cycles = counters.cycles.copy()
        cycles.update(earlier.get("module_cycles", {}))
        if cycles:
            elapsed = earlier.get("cycles", 0) + counters.cycles.total() - stepper.overlap
            report.update(cycles=elapsed, module_cycles=dict(cycles))
            report["basis"]["cycles"] = "measured" if report["backend"] == "board" else "simulated"
        if "watts" in report:
            report["joules"] += earlier.get("joules", 0)
            rate = None if report.get("ranks", 1) > 1 else self.images_per_second  # one sensor
            report["joules_per_image"] = report["watts"] / rate if rate else None
            report["basis"].update(joules="measured", joules_per_image="measured")
        run.report = report | {"warning": None, "stopped_by": None} | more

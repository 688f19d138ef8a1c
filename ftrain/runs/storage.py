"""The HDF5 run file. docs/run-files.md describes it."""

import dataclasses
import io
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ftrain.datasets.preprocess import Preprocess
from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.graph import INPUT, Graph
from ftrain.models import foreign_files
from ftrain.models.model import LARGEST_RANGE, Model, TargetScale, check_exponents
from ftrain.models.seen import Seen
from ftrain.options import BALANCED, Recipe
from ftrain.quant.optimisers import OPTIMISERS
from ftrain.runs.run import EPOCH_SERIES, MAP_SERIES, Progress, Run, Stream
from ftrain.utilities import strict_json
from ftrain.utilities.files import PathLike, write_atomically

FORMAT_VERSION = 2
_MAX_BYTES = 1 << 34
_DAMAGED = (OSError, LookupError, ValueError, TypeError, RuntimeError, AttributeError)


@dataclasses.dataclass(frozen=True)
class _Record:
    """All of a run that is no array."""

    name: str
    graph: dict[str, Any]
    tops: dict[str, int]  # the range exponents, under the name that format 1 gave them
    preprocess: Preprocess
    classes: tuple[str, ...]
    notes: tuple[str, ...]
    recipe: dict[str, Any]
    recent_tops: dict[str, list[int]]
    data: dict[str, Any]
    step_limit: int | None
    best_epoch: int | None
    report: dict[str, Any]
    versions: dict[str, str]
    offsets: dict[str, list[int]]
    recent_offsets: dict[str, list[int]]
    target_scale: TargetScale | None
    target_names: tuple[str, ...]
    multi_label: bool
    output_shape: tuple[int, ...] | None
    distinctive_samples: bool
    output_channels_last: bool = False
    ignored_class: int | None = None
    reconstructs: bool = False
    stream: Stream | None = None


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """The same run in format 2: what that added is set to what format 1 always did."""
    return {
        **record,
        "recipe": {**FORMAT_1, **record["recipe"]},
        "offsets": {},
        "recent_offsets": {},
        "target_scale": None,
        "target_names": [],
        "multi_label": False,
        "output_shape": None,
        "distinctive_samples": False,
    }


def write(run: Run, path: PathLike) -> None:
    """Save the run, so that a failure leaves any earlier file whole."""
    model = run.model
    assert model.preprocess
    record = _Record(
        model.name,
        json.loads(model.graph.to_json()),
        model.ranges,
        model.preprocess,
        model.classes,
        model.notes,
        dataclasses.asdict(run.recipe),
        run.progress.ranges,
        run.data,
        run.step_limit,
        run.best_epoch,
        run.report,
        run.versions,
        model.offsets,
        run.progress.offsets,
        model.target_scale,
        model.target_names,
        model.multi_label,
        model.declared_output,
        bool(model.seen and model.seen.distinctive),
        model.output_channels_last,
        model.ignored_class,
        model.reconstructs,
        run.stream,
    )
    # HDF5 does not survive a failed write, so it only ever writes to memory.
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v110", "v110")) as file:  # its metadata has checksums
        file.attrs["format_version"] = FORMAT_VERSION
        blobs = {"record": json.dumps(dataclasses.asdict(record)).encode(), "origin": model.origin}
        _store(file, {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()})
        _store(file.create_group("weights"), model.weights)
        _store(file.create_group("history"), {k: np.array(v) for k, v in run.history.items()})
        _store(file.create_group("optimiser"), run.progress.optimiser)
        if run.best_epoch is not None:
            _store(file.create_group("latest_weights"), run.progress.weights)
        if seen := model.seen:
            _store(
                file.create_group("seen"), {"trained": seen.trained, "validated": seen.validated}
            )
        if run.progress.generators:
            _store(file.create_group("generators"), run.progress.generators)
        if run.roles is not None:
            _store(file, {"roles": run.roles})
    write_atomically(path, image.getbuffer())


def _store(group: h5py.Group, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        chunk = array.shape if 0 < array.nbytes < 1 << 30 else None
        group.create_dataset(name, data=array, chunks=chunk, fletcher32=array.size > 0)


def read(path: PathLike) -> Run:
    """The run in a file of any format so far. A damaged file is refused."""
    if not Path(path).is_file():
        raise FtrainError(f"{path}: no such run file")
    foreign_files.refuse(Path(path))
    try:
        with h5py.File(path, "r", locking=False) as file:
            version = file.attrs.get("format_version")
            if version is None:
                raise FtrainError("it is HDF5, but no ftrain run file")
            if version not in (1, FORMAT_VERSION):
                raise FtrainError(f"its format {version} needs a newer ftrain")
            return _read_run(file, version)
    except FtrainError as error:
        raise FtrainError(f"{path}: {error}") from None
    except _DAMAGED as error:
        raise FtrainError(f"{path} is damaged, or is no run file ({error})") from None


def is_run(path: PathLike) -> bool:
    """Whether the file holds a run that can be read."""
    try:
        read(path)
    except FtrainError:
        return False
    return True


def _read_run(file: h5py.File, version: int) -> Run:
    stored = json.loads(_array(file["record"]).tobytes())
    record: _Record = strict_json.parse(_Record, _from_format_1(stored) if version == 1 else stored)
    _check(record)
    graph, recipe = Graph.from_json(json.dumps(record.graph)), Recipe(**record.recipe)
    model = Model(
        record.name,
        graph,
        _weights(file["weights"], graph),
        ranges=record.tops,
        preprocess=record.preprocess,
        classes=record.classes,
        origin=_array(file["origin"]).tobytes(),
        notes=record.notes,
        offsets=record.offsets,
        bits=recipe.bits,
        target_scale=record.target_scale,
        target_names=record.target_names,
        multi_label=record.multi_label,
        declared_output=record.output_shape,
        output_channels_last=record.output_channels_last,
        ignored_class=record.ignored_class,
        reconstructs=record.reconstructs,
    )
    model.warning = strict_json.parse(str, record.report.get("warning") or "")
    if cause := record.report.get("diverged"):
        model.warning = f"Its training diverged ({cause}); it holds the checkpoint before that."
    if "seen" in file:
        trained, validated = (_array(file["seen"][name]) for name in ("trained", "validated"))
        model.seen = Seen(trained, validated, record.distinctive_samples)
    model.check()
    if recipe.class_weights == BALANCED or (
        recipe.schedule == "step" and None in (recipe.step_size, recipe.gamma)
    ):
        raise ValueError("its options are not complete")
    check_exponents(graph, record.recent_tops, record.recent_offsets)
    has_best = record.best_epoch is not None
    latest = _weights(file["latest_weights"], graph) if has_best else model.weights
    optimiser = _optimiser(file["optimiser"], graph, recipe)
    generators = {name: _array(state) for name, state in file.get("generators", {}).items()}
    series = ("loss", *EPOCH_SERIES, *(name for name in MAP_SERIES if name in file["history"]))
    return Run(
        model,
        recipe,
        Progress(latest, optimiser, record.recent_tops, record.recent_offsets, generators),
        record.data,
        record.step_limit,
        record.best_epoch,
        {name: _series(file["history"][name]) for name in series},
        record.report,
        record.versions,
        _array(file["roles"]) if "roles" in file else None,
        record.stream,
    )


def _check(record: _Record) -> None:
    """What the types leave open. Checksums do not cover a file that a script has edited."""
    if INPUT not in record.tops:
        raise ValueError("its exponents lack the input's")
    for field in dataclasses.fields(Recipe):
        needed = field.default is not None or field.name in CHOSEN
        if needed and record.recipe.get(field.name, field.default) is None:
            raise ValueError(f"its options lack {field.name}")
    data, report = record.data, record.report
    strict_json.parse(
        tuple[str, str, int], (data["source"], data["sha256"], data["training_samples"])
    )
    counts = [report.get(key, 0) for key in ("replays", "reconfigurations", "cycles")]
    if min(data["training_samples"] - 1, *strict_json.parse(list[int], counts)) < 0:
        raise ValueError("a count is out of range")
    if stream := record.stream:
        ends = [0, stream.steps_per_epoch], [0, *stream.epoch_ends]
        if any(e != sorted(e) for e in ends) or abs(stream.input_exponent or 0) > LARGEST_RANGE:
            raise ValueError("a figure of its stream is out of range")


def _weights(group: h5py.Group, graph: Graph) -> dict[str, np.ndarray]:
    weights = {name: _floats(group[name], shape) for name, shape in graph.parameters.items()}
    for name, weight in weights.items():
        if not np.isfinite(weight).all():
            raise ValueError(f"{name} must be finite")
    return weights


def _optimiser(group: h5py.Group, graph: Graph, recipe: Recipe) -> dict[str, np.ndarray]:
    """The optimiser's state, checked closely, as a backend writes through its pointers."""
    sizes = {
        f"{name}.{slot}": math.prod(shape)
        for name, shape in graph.parameters.items()
        for slot in OPTIMISERS[recipe.optimizer or ""].slots
        if name.rpartition(".")[2] not in ops.STATISTICS
    }
    if strays := sizes.keys() ^ set(group):
        raise ValueError(f"the arrays of {recipe.optimizer} differ in {min(strays)!r:.80}")
    return {name: _floats(group[name], (size,)) for name, size in sizes.items()}


def _floats(stored: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = _array(stored)
    if (values.dtype, values.shape) != (np.float32, shape):
        raise ValueError(f"{stored.name} must be float32, of shape {shape}")
    return values


def _series(stored: Any) -> list[float]:
    values = _array(stored)
    if values.ndim != 1 or values.dtype.kind != "f":
        raise ValueError(f"{stored.name} must be a row of floats")
    return values.tolist()


def _array(stored: Any) -> np.ndarray:
    if stored.nbytes > _MAX_BYTES or stored.external or stored.is_virtual:
        raise ValueError(f"{stored.name} is too large, or lies in another file")
    return stored[()]


# How format-1 runs were trained, in the options that their files lack.
FORMAT_1 = {"warmup": 0, "clip": 0.0, "weight_decay_on": "all"}

# The options that a completed recipe never leaves as None, beside those that have a default.
CHOSEN = ("epochs", "optimizer", "lr", "momentum", "weight_decay", *FORMAT_1)

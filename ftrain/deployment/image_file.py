"""The file that the C driver loads: one description for its writer and for its reader.

It is little-endian: a header of 32-bit words, then the tables that the header points to, then the
bytes of the pieces.
"""

import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ftrain.backends.core.transport import PAGE_BYTES
from ftrain.controllers.data import DataController
from ftrain.deployment.network_image import NetworkImage
from ftrain.isa import registers
from ftrain.isa.design import log2
from ftrain.utilities.generated import render

MAGIC = int.from_bytes(b"FTI1", "little")
C_FILES = ("ftrain_driver.c", "ftrain_driver.h", "ftrain_registers.h")

# The CRC-32 covers all that follows it. Each table adds two words: where it begins, and its rows.
HEADER = (
    *("magic", "crc", "file_bytes", "memory_bytes", "beat_bits", "lanes", "batch", "limit"),
    *("byte_unit", "input_block", "input_lane", "output_block", "output_lane"),
)
_WORD, _REAL = "<u4", "<f8"
_FIELD = {"address": _WORD, "lowest_bit": _WORD}
_START = {"register": _WORD, "value": _WORD, "is_address": _WORD}
TABLES = {
    name: np.dtype(list(columns.items()))
    for name, columns in {
        "constants": {"register": _WORD, "value": _WORD},
        "pieces": {"address": _WORD, "bytes": _WORD, "at": _WORD},
        "addresses": _FIELD,
        "tails": _FIELD,
        "batch_start": _START,
        "block_start": _START,
        "saturations": {"address": _WORD},
        "channels": dict.fromkeys(("low", "high", "mean", "std", "scale", "shift", "unit"), _REAL),
        "inputs": {"address": _WORD},
        "outputs": {"address": _WORD},
        "scales": {"factor": _REAL, "offset": _REAL},  # one for all outputs, or one for each
    }.items()
}


def c_files() -> dict[str, str]:
    """The driver's sources. They depend on no network and on no design."""
    values = {
        "registers": registers,
        "magic": MAGIC,
        "page_bytes": PAGE_BYTES,
        "header": HEADER,
        "tables": TABLES,
    }
    return {name: render(__package__, name, **values) for name in C_FILES}


def image_bytes(network: NetworkImage) -> bytes:
    model, design, lowered = network.model, network.design, network.lowered
    assert model.preprocess
    pieces, inputs, outputs = network.pieces, *map(network.places, (lowered.input, lowered.output))
    # The outputs come in the order of `predict`'s.
    order = model.as_declared(np.arange(lowered.output.size)[None]).ravel()
    tables = _tables(
        constants=[(registers.OFFSETS[n], v) for n, v in registers.constants(design).items()],
        pieces=[(address, len(data), 0) for address, data in pieces],
        addresses=network.addresses(),
        tails=network.tails(),
        batch_start=_start(network, network.batch),
        block_start=_start(network, design.lanes),
        saturations=zip(network.saturation_counts()),
        channels=_channels(network),
        inputs=zip(inputs.first),
        outputs=zip(outputs.first[order]),
        scales=_scales(network, order),
    )
    parts = [*tables.values(), *(data for _, data in pieces)]
    starts = np.cumsum([4 * (len(HEADER) + 2 * len(TABLES)), *(part.nbytes for part in parts)])
    tables["pieces"]["at"] = starts[len(tables) : -1]
    numbers = {
        "file_bytes": starts[-1],
        "memory_bytes": network.memory_bytes,
        "beat_bits": log2(design.beat_bytes),
        "lanes": design.lanes,
        "batch": network.batch,
        "limit": design.words.limit,
        "byte_unit": 255 if model.preprocess.white == 1 else 1,
        "input_block": inputs.block,
        "input_lane": inputs.lane,
        "output_block": outputs.block,
        "output_lane": outputs.lane,
    }
    words = [numbers[name] for name in HEADER[2:]]
    words += [n for at, rows in zip(starts, tables.values(), strict=False) for n in (at, len(rows))]
    body = b"".join(part.tobytes() for part in (np.array(words, _WORD), *parts))
    return np.array([MAGIC, zlib.crc32(body)], _WORD).tobytes() + body


def _tables(**rows: Iterable[Sequence[Any]]) -> dict[str, np.ndarray]:
    return {name: np.array(list(map(tuple, rows[name])), kind) for name, kind in TABLES.items()}


def _start(network: NetworkImage, samples: int) -> list[tuple[int, int, bool]]:
    moved = network.start(samples, PAGE_BYTES)
    values = network.start(samples).items()
    return [(registers.OFFSETS[name], value, moved[name] != value) for name, value in values]


def _channels(network: NetworkImage) -> np.ndarray:
    """The steps of `DataController.minibatch`, a row for each channel of the input."""
    model, words, tensor = network.model, network.design.words, network.lowered.input
    preprocess, data = model.preprocess, DataController.stored(model, words)
    assert preprocess
    low, high = (np.full(tensor.shape[0], end, np.float32) for end in (-np.inf, np.inf))
    for channel, least, most in preprocess.clips:
        low[channel], high[channel] = least, most
    mean, std = (np.array(values, np.float32) for values in (preprocess.mean, preprocess.std))
    unit = math.ldexp(1, network.scaling.exponents[tensor.name])
    return np.column_stack(np.broadcast_arrays(low, high, mean, std, data.scale, data.shift, unit))


def _scales(network: NetworkImage, order: np.ndarray) -> list[tuple[float, float]]:
    unit = math.ldexp(1, network.scaling.exponents[network.lowered.output.name])
    if not (scale := network.model.target_scale):
        return [(unit, 0)]
    return [(unit * scale.std[n], scale.mean[n]) for n in order]

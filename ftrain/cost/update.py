"""Whether the update engine is worth its place in a design."""

import numpy as np

from ftrain.ir.specs import Conv, ConvWeightGradient, Program
from ftrain.isa.commands import PAIR_CYCLES
from ftrain.isa.design import Unit
from ftrain.options import Hardware
from ftrain.targets import Target

ENGINE = Unit.GATHER | Unit.UPDATE
# What a step moves for a weight under AdamW: through memory if the device updates it, and through
# the link and through memory if the host does.
_DEVICE_BYTES, _LINK_BYTES, _HOST_BYTES = 36, 6, 10
# The engine is left out if the weights' traffic is less than these bytes, or this share of a step.
_FEW_BYTES, _SMALL_SHARE = 1 << 15, 0.02


def pays(target: Target) -> bool:
    """Whether the device updates a weight in less time than it takes to cross the link."""
    memory = target.dram_bytes_per_second
    on_device = max(_DEVICE_BYTES / memory, PAIR_CYCLES / 2 / (target.clock_mhz * 1e6))
    return on_device < max(_LINK_BYTES / target.link_bytes_per_second, _HOST_BYTES / memory)


def engine_units(
    program: Program, hardware: Hardware, target: Target, seconds: float
) -> list[Unit]:
    """Those to add to a design whose step takes `seconds`: the best choice first."""
    if not program.training or hardware.devices > 1:
        return []
    specs, link = program.specs, target.link_bytes_per_second
    summed = [s.weight_sums for s in specs if isinstance(s, ConvWeightGradient) and s.macs]
    size = sum(sums.size * (np.dtype(sums.dtype).itemsize + 4) for sums in summed)
    if size < max(_FEW_BYTES, _SMALL_SHARE * seconds * link):
        return []
    # A recurrent layer reads its weights many times, and only the host can update them.
    read = [spec.weight.name for spec in specs if isinstance(spec, Conv)]
    updates = pays(target) and not hardware.update and len(set(read)) == len(read)
    # The backward pass waits for its copies. The engine makes a word a cycle, beside the forward.
    words = sum(sums.size for sums in summed)
    copies = words / (target.clock_mhz * 1e6) < seconds / 2 + 2 * words / link
    return [ENGINE] * updates + [Unit.GATHER] * copies

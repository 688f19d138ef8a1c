"""How the kernels cut their loops to fit registers and 32-bit sums."""

from dataclasses import dataclass

from ftrain.ir.window import Shape, Window
from ftrain.numbers import Format, ceil_div

INT32_MAX = (1 << 31) - 1


@dataclass(frozen=True)
class Tiling:
    """`count` things in tiles of `size`; the last one may be short."""

    count: int
    size: int

    @classmethod
    def evenly(cls, count: int, most: int) -> "Tiling":
        """The fewest tiles of at most `most`, as alike as can be."""
        return cls(count, ceil_div(count, ceil_div(count, max(most, 1))))

    @property
    def tiles(self) -> int:
        return ceil_div(self.count, self.size)

    @property
    def even(self) -> bool:
        return self.count % self.size == 0


@dataclass(frozen=True)
class Span:
    """How many pairs of products a 32-bit sum takes, with one operand in `parts` bytes."""

    parts: int
    steps: int

    @classmethod
    def of(cls, words: Format, shortest: int) -> "Span":
        """Two passes over bytes beat one over words when that is cut below `shortest` steps."""
        steps = INT32_MAX // (2 * words.limit**2)
        return cls(1, steps) if steps >= shortest else cls(2, INT32_MAX // (2 * words.limit * 255))


@dataclass(frozen=True)
class Axis:
    """A window along rows or columns, over a source of `size`. Transposed, it is the gradient's."""

    size: int
    kernel: int
    stride: int
    padding: int
    clips: bool
    transposed: bool

    @property
    def phases(self) -> int:
        """Outputs this far apart use the same taps."""
        return self.stride if self.transposed else 1


def axes(window: Window, source: Shape, transposed: bool = False) -> dict[str, Axis]:
    return {
        name: Axis(
            source[1 + axis],
            window.kernel[axis],
            window.stride[axis],
            window.padding[axis],
            any(window.padding[axis::2]),
            transposed,
        )
        for axis, name in enumerate(("rows", "columns"))
    }


def gradient_tile(outputs: int, inputs: int, taps: int, registers: int) -> tuple[Tiling, ...]:
    """The outputs, inputs and taps of a row that a weight gradient sums at once, at least cost."""
    row_taps = Tiling.evenly(taps, min(7, registers))
    room = registers // row_taps.size

    def cycles(tile: tuple[Tiling, ...]) -> float:
        by_output, by_input, _ = tile
        products = by_output.size * by_input.size * row_taps.size
        loads = by_output.size + by_input.size * row_taps.size
        return by_output.tiles * by_input.tiles * (max(products, 8) + loads / 2)

    # The output gradients take registers too.
    candidates = (
        (Tiling.evenly(outputs, size), Tiling.evenly(inputs, room // size), row_taps)
        for size in range(1, min(room, registers // 5 + 1) + 1)
    )
    return min(candidates, key=cycles)

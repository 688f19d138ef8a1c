"""The geometry that convolutions and pools share."""

from dataclasses import dataclass

from ftrain.errors import FtrainError
from ftrain.numbers import ceil_div

# Channels, rows and columns of one sample. A feature vector is (features, 1, 1).
Shape = tuple[int, int, int]
# Top, left, bottom, right.
Padding = tuple[int, int, int, int]


@dataclass(frozen=True)
class Window:
    """A kernel that slides over rows and columns."""

    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    padding: Padding = (0, 0, 0, 0)

    def __post_init__(self) -> None:
        if min(*self.kernel, *self.stride) < 1 or min(self.padding) < 0:
            raise FtrainError(f"kernel and stride must be positive, padding not negative: {self}")

    @classmethod
    def square(cls, kernel: int, stride: int = 1, padding: int = 0) -> "Window":
        return cls((kernel, kernel), (stride, stride), (padding, padding, padding, padding))

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def overlaps(self) -> int:
        """The most windows that cover one input value."""
        rows, columns = (ceil_div(k, s) for k, s in zip(self.kernel, self.stride, strict=True))
        return rows * columns

    def dilated(self, dilation: tuple[int, int]) -> "Window":
        """The window that spans its taps, when they lie that far apart."""
        if min(dilation) < 1:
            raise FtrainError(f"dilation must be positive, not {dilation}")
        rows, columns = ((k - 1) * d + 1 for k, d in zip(self.kernel, dilation, strict=True))
        return Window((rows, columns), self.stride, self.padding)

    def positions(self, rows: int, columns: int) -> tuple[int, int]:
        """The output's rows and columns."""
        top, left, bottom, right = self.padding
        spare = (rows + top + bottom - self.kernel[0], columns + left + right - self.kernel[1])
        if min(spare) < 0:
            raise FtrainError(
                f"a {self.kernel[0]}x{self.kernel[1]} kernel does not fit a {rows}x{columns} input"
            )
        return spare[0] // self.stride[0] + 1, spare[1] // self.stride[1] + 1

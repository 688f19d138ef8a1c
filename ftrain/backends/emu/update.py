"""The host's update on all cores, in one pass: the optimiser's own NumPy calls, as a kernel."""

from collections.abc import Sequence
from itertools import compress, count
from operator import is_not
from typing import Any

import numpy as np
import pyopencl as cl

from ftrain.backends.emu.programs import build, render
from ftrain.numbers import ceil_div
from ftrain.quant.updates import NUMBERS, SUM_TYPES, Parameter, Rule

_PIECE = 1 << 13
_EXACT = cl.device_fp_config.DENORM | cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
_OPERATIONS: dict[np.ufunc, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.sqrt: "sqrt({})",
    np.absolute: "fabs({})",
    np.greater_equal: "step({1}, {0})",
}


def is_exact(device: cl.Device) -> bool:
    """Whether its float32 arithmetic gives NumPy's bits."""
    return device.single_fp_config & _EXACT == _EXACT


class _Variable(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for an array, and writes down what is done with it."""

    def __init__(self, name: str, statements: list[str], scalars: list[np.float32]) -> None:
        self.name, self._statements, self._scalars = name, statements, scalars

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options["out"]
        self._statements.append(
            f"{out.name} = {_OPERATIONS[ufunc].format(*map(self._use, inputs))}"
        )
        return out

    def _use(self, operand: Any) -> str:
        if isinstance(operand, _Variable):
            return operand.name
        self._scalars.append(operand)
        return f"scalar{len(self._scalars) - 1}"


class CompiledUpdate:
    """Does what `updates.in_numpy` does, on a device that shares the host's addresses."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._statements: list[str] = []
        self._arrays: list[np.ndarray] = []  # kept, so that no other array gets their identities

    def __call__(self, rule: Rule, parameters: Sequence[Parameter]) -> list[float]:
        if not parameters:
            return []
        statements: list[str] = []
        scalars: list[np.float32] = []
        slots = len(parameters[0].state)
        names = ("weight", "change", "spare", *NUMBERS)
        variables: list[Any] = [
            _Variable(name, statements, scalars)
            for name in (*names, *(f"state{slot}" for slot in range(slots)))
        ]
        rule(*variables)
        if statements != self._statements:
            self._compile(statements, slots, len(scalars))
        arrays = [array for p in parameters for array in (p.weight, p.sums, p.words, *p.state)]
        weights = arrays[:: 3 + slots]
        if list(map(id, weights)) != list(map(id, self._arrays[:: 3 + slots])):
            self._bind(parameters)
        else:
            # Some sums, such as batch norm's, come in new arrays at each step.
            for index in compress(count(), map(is_not, arrays, self._arrays)):
                row, column = divmod(index, 3 + slots)
                self._table[row, column] = arrays[index].ctypes.data
                self._table[row, -2] = SUM_TYPES.index(parameters[row].sums.dtype)
        self._arrays = arrays
        self._scalars[:] = scalars
        self._own[:] = [p.numbers for p in parameters]
        self._peaks[:] = 0
        cl.enqueue_nd_range_kernel(self._queue, self._kernel, (self._items,), (1,)).wait()
        return self._peaks.tolist()

    def _compile(self, statements: list[str], slots: int, scalars: int) -> None:
        sizes = {"slots": slots, "scalars": scalars, "piece": _PIECE}
        source = render("update.cl", statements=statements, numbers=NUMBERS, **sizes)
        built = build(self._queue.context, source, "-cl-fp32-correctly-rounded-divide-sqrt")
        self._kernel = cl.Kernel(built, "update")
        self._scalars = np.zeros(scalars, np.float32)
        self._statements, self._arrays = statements, []

    def _bind(self, parameters: Sequence[Parameter]) -> None:
        rows, self._items = [], 0
        for p in parameters:
            self._items += ceil_div(p.weight.size, _PIECE)
            addresses = (array.ctypes.data for array in (p.weight, p.sums, p.words, *p.state))
            rows.append((*addresses, p.weight.size, SUM_TYPES.index(p.sums.dtype), self._items))
        self._table = np.array(rows, np.uint64)
        self._own = np.zeros((len(rows), len(NUMBERS)), np.float32)
        self._peaks = np.zeros(len(rows), np.float32)
        tables: list[np.ndarray] = [self._table, self._own, self._scalars, self._peaks]
        for index, table in enumerate(tables):
            self._kernel.set_arg(index, np.uint64(table.ctypes.data))

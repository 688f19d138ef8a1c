"""A second place for the input, so that the next minibatch goes up while this one computes."""

import numpy as np

from ftrain.compiler.image import Image, Stream
from ftrain.compiler.update import UpdateImage
from ftrain.ir.specs import Tensor
from ftrain.isa.formats import formats


class Staging:
    """The two places take turns. Each has a list of loads of its own."""

    def __init__(self, image: Image, extra: UpdateImage, tensor: Tensor) -> None:
        self.tensor, self._layout = tensor, formats(image.design).loads
        self._first = image.memory.region(tensor, image.program.capacity)
        self._distance = extra.take(self._first.beats).address - self._first.address
        count = sum(len(schedule.loads) for schedule in image.schedules(image.program.capacity))
        self._loads = extra.take(count * self._layout.beats)
        self._uses_second = False
        self.coming: np.ndarray | None = None  # values that are yet to go to the free place
        self._arrived: np.ndarray | None = None

    def offset(self, free: bool = False) -> int:
        """In beats, from the tensor's own address to the place that is in use, or is `free`."""
        return self._distance * (self._uses_second != free)

    def sent(self) -> None:
        """Note that `coming` now lies in the free place."""
        self._arrived, self.coming = self.coming, None

    def takes_over(self, values: np.ndarray) -> bool:
        """Change places, if these very values lie in the free one."""
        if is_there := values is self._arrived:
            self._uses_second, self._arrived = not self._uses_second, None
        return is_there

    def second_loads(self, loads: Stream, base_beat: int) -> Stream:
        """The same loads, for an input in the second place."""
        word, low = divmod(self._layout.offsets["address"], 64)
        records = loads.data.view("<u8").reshape(-1, self._layout.bits // 64).copy()
        addresses = records[:, word] >> np.uint64(low)
        addresses &= np.uint64((1 << self._layout.widths["address"]) - 1)
        first = base_beat + self._first.address
        is_input = (first <= addresses) & (addresses < first + self._first.beats)
        records[is_input, word] += np.uint64(self._distance << low)
        return loads._replace(address=self._loads.address, data=records.reshape(-1).view(np.uint8))

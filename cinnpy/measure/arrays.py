"""A worker's arrays on the device."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cinnpy.ir.dtypes import BYTES
from cinnpy.ir.nodes import Buffer
from cinnpy.measure.cases import Case
from cinnpy.measure.check import bits_of, count_equal, poison
from cinnpy.measure.devices import Cpu
from cinnpy.measure.inputs import make_inputs
from cinnpy.workloads import static_shape

FENCE_BYTES = 256  # On each side of an array. A multiple of every alignment that kernels need.


class Fenced:
    """A buffer's cells as flat bits, between two fences of poison.

    A read just outside the cells brings a NaN into the result, and a write there breaks a fence.
    """

    def __init__(self, buffer: Buffer, sizes: Mapping[str, int], device: Cpu) -> None:
        self.buffer = buffer
        cells, fence = math.prod(static_shape(buffer, sizes)), FENCE_BYTES // BYTES[buffer.dtype]
        self._poison = bits_of(buffer.dtype).type(poison(buffer.dtype))
        self._all = device.empty(cells + 2 * fence, bits_of(buffer.dtype))
        self.bits = self._all[fence:-fence]
        self._fences = self._all[:fence], self._all[-fence:]
        self.fill_with_poison()

    def fill_with_poison(self) -> None:
        self._all.fill(self._poison)

    def fault(self) -> str | None:
        """Whether something wrote just outside the cells."""
        intact = all(count_equal(fence, self._poison) == fence.size for fence in self._fences)
        return None if intact else f"it wrote outside {self.buffer.name}"


class Arrays:
    """The cases' inputs and outputs, kept for later candidates while other workloads run."""

    def __init__(self) -> None:
        self._held: dict[tuple, tuple[list[Fenced], list[Fenced]]] = {}

    @property
    def keys(self) -> set[tuple]:
        """The keys of the cases whose arrays are held."""
        return set(self._held)

    def make_room(self, cases: Sequence[Case], spare_bytes: int) -> None:
        """Drop other cases' arrays, the oldest first, until they take at most `spare_bytes`."""
        wanted = {case.key for case in cases}
        for key in reversed([key for key in self._held if key not in wanted]):
            inputs, outputs = self._held[key]
            spare_bytes -= sum(array.bits.nbytes for array in (*inputs, *outputs))
            if spare_bytes < 0:
                del self._held[key]

    def of(self, case: Case, device: Cpu) -> tuple[list[Fenced], list[Fenced]]:
        """The inputs, filled in, and the outputs."""
        work = case.workload
        if case.key not in self._held:
            inputs = [Fenced(buffer, {}, device) for buffer in work.inputs]
            for array, values in zip(inputs, make_inputs(work, case.expected.pattern), strict=True):
                array.bits[...] = device.arrays.asarray(flat_bits(values, array.buffer))
            self._held[case.key] = inputs, [Fenced(buffer, {}, device) for buffer in work.outputs]
        return self._held[case.key]


def flat_bits(values: Any, buffer: Buffer) -> np.ndarray:
    """A host array as it travels."""
    return np.ravel(values).view(bits_of(buffer.dtype))

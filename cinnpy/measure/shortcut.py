"""A CPU kernel's next call, when it is like the last: the same kinds of array, of the same shapes.

A small kernel takes less time than `calling.call` spends on checks that have passed already. This
only compares shapes and takes addresses, and leaves every other case and every error to that. It is
one function, since each call of another would add a tenth to its time. The rules for tensors are
the exception: both ways of calling share them, so that they accept the same tensors.
"""

import struct
import sys
from collections.abc import Callable, Sequence
from ctypes import addressof, c_char
from typing import Any

import numpy as np

from cinnpy.ir.nodes import Buffer
from cinnpy.measure.calling import sizes_of
from cinnpy.measure.devices import CACHE_LINE_BYTES, Library
from cinnpy.measure.tensors import address_of, announce_write, from_tensor, is_tensor
from cinnpy.workloads import Workload, static_shape

# Takes the inputs and `out`. Returns the output, or None if this call needs the general way.
Shortcut = Callable[[tuple[Any, ...], Any], Any]

FEW_BYTES = 4096  # Aligning an array this small takes longer than it saves.

# Six times as quick as `array.ctypes.data`. It refuses an array that is strided or read-only.
start_of: Callable[[Any], c_char] = c_char.from_buffer


def shortcut_after(
    library: Library, work: Workload, written: Sequence[Buffer], last: tuple[Any, ...], result: Any
) -> Shortcut | None:
    """For calls like one that has just worked, if that had one output and plain arguments."""
    arguments = (*last, result)
    is_plain = all(type(each) is np.ndarray or is_tensor(each) for each in arguments)
    if not is_plain or any(buffer.dtype == "bfloat16" for buffer in (*work.inputs, *written)):
        return None
    sizes = sizes_of(work, tuple(from_tensor(x, np) if is_tensor(x) else x for x in last))
    expected = [(type(x), x.shape, x.dtype, x.itemsize, x.nbytes) for x in arguments]
    lengths = [each.nbytes for each in arguments]
    count, is_numpy = len(last), type(result) is np.ndarray
    allocate, *allocate_scratch = (_allocator(buffer, sizes) for buffer in written)
    pack = struct.Struct(f"{count + len(written)}P").pack
    packed_sizes, repeat = struct.pack(f"{len(sizes)}q", *sizes.values()), library.repeat
    gives_own_kind = bool(last) and is_numpy != is_tensor(last[0])

    def call(inputs: tuple[Any, ...], out: Any) -> Any:
        if len(inputs) != count or (out is None and not gives_own_kind):
            return None
        given = inputs if out is None else (*inputs, out)
        addresses: list[int] = []
        for array in given:
            kind, shape, dtype, cell_bytes, length = expected[len(addresses)]
            try:
                if type(array) is not kind or array.dtype is not dtype or array.shape != shape:
                    return None
                if kind is np.ndarray:
                    address = addressof(start_of(array))
                elif array.is_cpu and array.is_contiguous():
                    address = address_of(array, length)
                else:
                    return None
            except (TypeError, RuntimeError):
                return None
            if address % cell_bytes:
                return None
            addresses.append(address)
        if out is None:
            out, address = allocate()
            addresses.append(address)
            if not is_numpy:
                out = sys.modules["torch"].from_numpy(out)
        else:
            for number in range(count):
                if -lengths[count] < address - addresses[number] < lengths[number]:
                    return None  # It overlaps that input.
            if not is_numpy:
                announce_write(out)
        if allocate_scratch:
            scratch = [each() for each in allocate_scratch]  # It keeps the memory alive.
            addresses += [start for _, start in scratch]
        repeat(pack(*addresses), packed_sizes, 1)
        return out

    return call


def _allocator(buffer: Buffer, sizes: dict[str, int]) -> Callable[[], tuple[np.ndarray, int]]:
    """A function that gives a new array for the buffer, and its address."""
    shape, dtype = static_shape(buffer, sizes), np.dtype(buffer.dtype)
    size = int(np.prod(shape)) * dtype.itemsize

    def small() -> tuple[np.ndarray, int]:
        array = np.empty(shape, dtype)
        return array, addressof(start_of(array))

    def aligned() -> tuple[np.ndarray, int]:
        raw: Any = np.empty(size + CACHE_LINE_BYTES, np.uint8)
        start = addressof(start_of(raw))
        skipped = -start % CACHE_LINE_BYTES
        return np.ndarray(shape, dtype, raw, skipped), start + skipped

    return small if size <= FEW_BYTES else aligned

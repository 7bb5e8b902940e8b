"""Running a binary: on this CPU through ctypes, or on an NVIDIA GPU through CuPy."""

import ctypes
import platform
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from cinnpy.measure.build import Binary
from cinnpy.targets import Target
from cinnpy.targets.host import import_cupy

Run = Callable[[int], object]  # Calls a kernel this many times.
Bind = Callable[[Sequence[Any], Mapping[str, int]], Run]  # Takes the arrays and the sizes.


class Cpu:
    clock = "wall clock"
    arrays: Any = np

    def __init__(self, target: Target) -> None:
        self.target = target
        self.name = platform.node()

    def empty(self, cells: int, dtype: np.dtype) -> Any:
        """On a cache line's boundary, so that times do not depend on the allocator's mood."""
        raw = np.empty(cells * dtype.itemsize + 64, np.uint8)
        start = -raw.ctypes.data % 64
        return raw[start : start + cells * dtype.itemsize].view(dtype)

    def dense(self, array: Any) -> Any:
        return np.require(array, requirements=["C", "A"])

    def load(self, binary: Binary) -> Bind:
        with tempfile.NamedTemporaryFile(prefix="cinnpy-", suffix=".so") as file:
            file.write(binary.image)
            file.flush()
            repeat = ctypes.CDLL(file.name).cinnpy_repeat
        repeat.argtypes, repeat.restype = (
            [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_longlong],
            None,
        )

        def bind(arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> Run:
            pointers: Any = (ctypes.c_void_p * len(arrays))(*(a.ctypes.data for a in arrays))
            pointers.owners = tuple(arrays)  # A bare address does not keep its memory alive.
            numbers = (ctypes.c_longlong * len(sizes))(*sizes.values())
            return partial(repeat, pointers, numbers)

        return bind

    def stopwatch(self, run: Run, times: int, replayable: bool = True) -> Callable[[], float]:
        def seconds() -> float:
            start = time.perf_counter()
            run(times)
            return (time.perf_counter() - start) / times

        return seconds

    @cached_property
    def _ballast(self) -> Any:
        return self.arrays.zeros(2 * max(self.target.l2_bytes, self.target.l3_bytes), np.uint8)

    def flush_cache(self) -> None:
        self.arrays.add(self._ballast, 1, out=self._ballast)


class Gpu(Cpu):
    clock = "CUDA events"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.arrays = cupy = import_cupy()
        # The default stream cannot be captured. Just one other, as CuPy pools memory by stream.
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.name += f", GPU {cupy.cuda.Device().pci_bus_id}"

    def empty(self, cells: int, dtype: np.dtype) -> Any:
        return self.arrays.empty(cells, dtype)

    def dense(self, array: Any) -> Any:
        """A view may start anywhere, and vector loads need 16 bytes."""
        array = self.arrays.asarray(array, order="C")
        return array.copy() if array.data.ptr % 16 else array

    def load(self, binary: Binary) -> Bind:
        # From bytes: RawModule(path=...) remembers modules by their file names.
        module = self.arrays.cuda.function.Module()
        module.load(binary.image)
        launches = [(module.get_function(x.name), x) for x in binary.generated.launches]
        for function, launch in launches:
            if launch.shared_bytes > 48 << 10:
                driver = self.arrays.cuda.driver
                attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(function.ptr, attribute, launch.shared_bytes)
        # CuPy would pass a plain Python integer as 64 bits, whatever the kernel takes.
        integer = np.int64 if binary.generated.wide_sizes else np.int32

        def bind(arrays: Sequence[Any], sizes: Mapping[str, int]) -> Run:
            arguments = (*arrays, *map(integer, sizes.values()))
            calls = [(f, x.blocks(sizes), x.block, x.shared_bytes) for f, x in launches]

            def run(times: int) -> None:
                for function, grid, block, shared in calls * times:
                    function(grid, block, arguments, shared_mem=shared)

            return run

        return bind

    def stopwatch(self, run: Run, times: int, replayable: bool = True) -> Callable[[], float]:
        """Replaying a graph keeps the cost of launching from Python out of short kernels' times."""
        cuda = self.arrays.cuda
        stream, start, end = self.stream, cuda.Event(), cuda.Event()
        cuda.Device().synchronize()
        if replayable:
            with stream:
                stream.begin_capture()
                run(times)
                graph = stream.end_capture()

        def seconds() -> float:
            cuda.Device().synchronize()
            with stream:
                start.record(stream)
                graph.launch(stream) if replayable else run(times)
                end.record(stream)
            end.synchronize()
            return cuda.get_elapsed_time(start, end) / 1e3 / times

        return seconds


@cache
def device_for(target: Target) -> Cpu:
    return Gpu(target) if target.is_gpu else Cpu(target)

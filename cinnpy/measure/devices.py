"""Running a binary: on this CPU through ctypes, or on an NVIDIA GPU through CuPy."""

import ctypes
import os
import platform
import struct
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from cinnpy.measure.build import Binary
from cinnpy.measure.control import build_spin
from cinnpy.measure.openmp import end_waiting_threads
from cinnpy.targets import Target
from cinnpy.targets.host import import_cupy

Run = Callable[[int], object]  # Calls a kernel this many times.
Bind = Callable[[Sequence[Any], Mapping[str, int]], Run]  # Takes the arrays and the sizes.
Stopwatch = Callable[[], float]  # Takes one sample, in seconds for one call.

CACHE_LINE_BYTES = 64
VECTOR_LOAD_BYTES = 16
DEFAULT_SHARED_BYTES = 48 << 10  # A CUDA kernel must ask for more shared memory than this.
SHORTEST_SPIN, LONGEST_SPIN = 2e-4, 5e-2  # Seconds that a GPU is kept busy before a sample.
NEGLIGIBLE_SHARE = 0.05  # Of a first run's time, the most that may have been Python's.
SPARE_HOST_BYTES, SPARE_GPU_SHARE = 256 << 20, 0.25  # For arrays that are not in use just now.

os.register_at_fork(before=end_waiting_threads)


class Library:
    """A CPU's binary, loaded. Calling it ties the kernel to its arguments."""

    def __init__(self, binary: Binary) -> None:
        with tempfile.NamedTemporaryFile(prefix="cinnpy-", suffix=".so") as file:
            file.write(binary.image)
            file.flush()
            self.repeat = ctypes.CDLL(file.name).cinnpy_repeat
        # The arrays' addresses and the sizes, both packed as bytes, and how often to call.
        self.repeat.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_longlong]
        self.repeat.restype = None

    def __call__(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> Run:
        addresses = struct.pack(f"{len(arrays)}P", *(array.ctypes.data for array in arrays))
        run: Any = partial(self.repeat, addresses, struct.pack(f"{len(sizes)}q", *sizes.values()))
        run.owners = tuple(arrays)  # A bare address does not keep its memory alive.
        return run


class Cpu:
    """This machine's processor, with NumPy for its arrays."""

    clock = "wall clock"
    arrays: Any = np

    def __init__(self, target: Target) -> None:
        self.target = target
        self.name = platform.node()

    def spare_bytes(self) -> int:
        """Return how much memory may hold the arrays of workloads that are not being timed."""
        return SPARE_HOST_BYTES

    def empty(self, cells: int, dtype: np.dtype) -> Any:
        """On a cache line's boundary, so that times do not depend on the allocator's mood."""
        raw = np.empty(cells * dtype.itemsize + CACHE_LINE_BYTES, np.uint8)
        return np.ndarray(cells, dtype, raw, offset=-raw.ctypes.data % CACHE_LINE_BYTES)

    def dense(self, array: Any) -> Any:
        """The array, or a copy of it, laid out as kernels expect."""
        return np.require(array, requirements=["C", "A"])

    def load(self, binary: Binary) -> Bind:
        """Load the code. What is returned ties it to its arguments."""
        return Library(binary)

    def first_run(self, run: Run) -> float | None:
        """Call the kernel exactly once. Returns the seconds, or None if they cannot be trusted."""
        return self.stopwatch(run, 1)()

    def stopwatch(self, run: Run, times: int, replayable: bool = True) -> Stopwatch:
        """A function that times `times` calls in a row. A library's calls are not `replayable`."""

        def seconds() -> float:
            start = time.perf_counter()
            run(times)
            return (time.perf_counter() - start) / times

        return seconds

    @cached_property
    def _ballast(self) -> Any:
        return self.arrays.zeros(2 * max(self.target.l2_bytes, self.target.l3_bytes), np.uint8)

    def flush_cache(self) -> None:
        """Push everything out of the caches, by going over an array twice their size."""
        self.arrays.add(self._ballast, 1, out=self._ballast)


class Gpu(Cpu):
    """The current CUDA device, with CuPy for its arrays."""

    clock = "CUDA events behind a spin kernel"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.arrays = cupy = import_cupy()
        # The default stream cannot be captured. Just one other, as CuPy pools memory by stream.
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.name += f", GPU {cupy.cuda.Device().pci_bus_id}"

    def spare_bytes(self) -> int:
        free, _ = self.arrays.cuda.Device().mem_info
        return int(SPARE_GPU_SHARE * free)

    def empty(self, cells: int, dtype: np.dtype) -> Any:
        return self.arrays.empty(cells, dtype)

    def dense(self, array: Any) -> Any:
        """A view may start anywhere, and vector loads need 16 bytes."""
        array = self.arrays.asarray(array, order="C")
        return array.copy() if array.data.ptr % VECTOR_LOAD_BYTES else array

    def load(self, binary: Binary) -> Bind:
        # From bytes: RawModule(path=...) remembers modules by their file names.
        module = self.arrays.cuda.function.Module()
        module.load(binary.image)
        launches = [(module.get_function(x.name), x) for x in binary.generated.launches]
        for function, launch in launches:
            if launch.shared_bytes > DEFAULT_SHARED_BYTES:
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

    def first_run(self, run: Run) -> float | None:
        """The GPU's clock runs on while the host loads or compiles code, or waits for a core."""
        gpu_seconds, host_seconds = self._between_events(partial(run, 1))
        return gpu_seconds if host_seconds <= NEGLIGIBLE_SHARE * gpu_seconds else None

    def stopwatch(self, run: Run, times: int, replayable: bool = True) -> Stopwatch:
        """An idle GPU would stamp the start event at once, and then wait for Python's launches.

        So a spin kernel goes first, and keeps the GPU busy until the whole sample is queued:

            host   queue spin, start, kernels, end
            GPU          spin ......................... start kernels end
        """
        launch: Callable[[], object] = partial(run, times)
        if replayable:
            launch = partial(self._capture(launch).launch, self.stream)
        # Not a sample: it uploads the graph, and shows how long the host takes to queue it all.
        _, quickest_host = self._between_events(launch)

        def seconds() -> float:
            nonlocal quickest_host
            spin = min(SHORTEST_SPIN + 2 * quickest_host, LONGEST_SPIN)
            gpu_seconds, host_seconds = self._between_events(launch, spin)
            quickest_host = min(quickest_host, host_seconds)
            return gpu_seconds / times

        return seconds

    def _capture(self, launch: Callable[[], object]) -> Any:
        """Record the launches as a CUDA graph, which one call from Python then replays."""
        with self.stream:
            self.stream.begin_capture()
            launch()
            return self.stream.end_capture()

    def _between_events(
        self, launch: Callable[[], object], spin_seconds: float = 0.0
    ) -> tuple[float, float]:
        """The seconds that the GPU took over the launches, and that the host took to queue them."""
        cuda = self.arrays.cuda
        start, end = cuda.Event(), cuda.Event()
        spin = self._spin([], {"cycles": round(spin_seconds * self.target.ghz * 1e9)})
        cuda.Device().synchronize()  # Our stream does not wait for the default one.
        with self.stream:
            spin(1)
            began = time.perf_counter()
            start.record(self.stream)
            launch()
            end.record(self.stream)
            host_seconds = time.perf_counter() - began
        end.synchronize()
        return cuda.get_elapsed_time(start, end) / 1e3, host_seconds

    @cached_property
    def _spin(self) -> Bind:
        return self.load(build_spin(self.target))


@cache
def device_for(target: Target) -> Cpu:
    """The one device object of this process for the target."""
    return Gpu(target) if target.is_gpu else Cpu(target)

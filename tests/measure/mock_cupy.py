"""A CuPy for machines with no GPU, which has only names and arguments that the real one has.

Its arrays are NumPy's. Its kernels compute nothing, but move two made-up clocks, the host's and
the GPU's, as a real queue would: the GPU starts on a launch once that is queued and the one
before has ended. So a test can see what a sample's two events enclose, without taking a time.
"""

from types import SimpleNamespace

import numpy as np

LAUNCH_SECONDS = 2e-5  # The host's, for one launch.
UPLOAD_SECONDS = 1e-3  # The GPU's, for a graph's first launch.
ARRAY_NAMES = set(
    "T astype copy data dtype fill get max mean nbytes ndim reshape shape size strides sum "
    "swapaxes view".split()
)
H100 = {
    "ClockRate": 1_980_000,
    "GlobalMemoryBusWidth": 5120,
    "L2CacheSize": 50 << 20,
    "MaxBlocksPerMultiprocessor": 32,
    "MaxRegistersPerMultiprocessor": 65536,
    "MaxSharedMemoryPerBlockOptin": 227 << 10,
    "MaxSharedMemoryPerMultiprocessor": 228 << 10,
    "MaxThreadsPerBlock": 1024,
    "MaxThreadsPerMultiProcessor": 2048,
    "MemoryClockRate": 2_619_000,
    "MultiProcessorCount": 132,
}


class Machine:
    """What the tests set and read. `cupy` is what the code under test sees."""

    def __init__(self):
        self.name = "NVIDIA H100 80GB HBM3"
        self.capability = "90"
        self.attributes = dict(H100)
        self.kernel_seconds = 5e-6
        self.host_clock = 0.0
        self.gpu_clock = 0.0  # When all that is queued will have ended.
        self.launches = []  # Each is (name, grid, block, arguments, shared bytes).
        self.shared_limits = {}  # By kernel, where it was raised.
        self.compiled = set()  # The kernels of its own that CuPy would have had to compile.
        self.captured = None  # During a capture, the seconds of each launch.
        self.stream = None
        self.cupy = _array_functions(self)
        self.cupy.cuda = _cuda(self)

    def queue(self, seconds):
        self.host_clock += LAUNCH_SECONDS
        if self.captured is not None:
            assert self.stream is not None, "the default stream cannot be captured"
            self.captured.append(seconds)
        else:
            self.gpu_clock = max(self.gpu_clock, self.host_clock) + seconds

    def wait_until(self, moment):
        assert self.captured is None, "nothing may wait during a capture"
        self.host_clock = max(self.host_clock, moment)


def _array_functions(machine):
    class Array(np.ndarray):
        def __getattribute__(self, name):
            if not name.startswith("_") and name not in ARRAY_NAMES:
                raise AttributeError(f"the mock's arrays have no attribute {name!r}")
            return super().__getattribute__(name)

        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            machine.compiled.add((ufunc.__name__, method, self.dtype))
            if "out" in options:
                options["out"] = tuple(map(np.asarray, options["out"]))
            plain = [np.asarray(x) if isinstance(x, Array) else x for x in inputs]
            return on_gpu(getattr(ufunc, method)(*plain, **options))

        def __getitem__(self, index):
            if isinstance(index, np.ndarray):
                machine.compiled.add(("take", self.dtype))
            return super().__getitem__(index)

        def fill(self, value):
            if value:  # Zeros need no kernel.
                machine.compiled.add(("fill", self.dtype))
            super().fill(value)

        def get(self):
            return np.array(self)

        @property
        def data(self):
            return SimpleNamespace(ptr=np.asarray(self).ctypes.data)

    def on_gpu(values):
        return np.asarray(values).view(Array)

    def unary(ufunc):
        return lambda x, /, out=None: ufunc(x, out=out)

    def binary(ufunc):
        return lambda x1, x2, /, out=None: ufunc(x1, x2, out=out)

    def as_strided(x, shape=None, strides=None):
        return on_gpu(np.lib.stride_tricks.as_strided(np.asarray(x), shape, strides))

    return SimpleNamespace(
        empty=lambda shape, dtype=float: on_gpu(np.zeros(shape, dtype)),
        zeros=lambda shape, dtype=float: on_gpu(np.zeros(shape, dtype)),
        asarray=lambda a, order=None: on_gpu(np.asarray(a, order=order)),
        pad=lambda array, pad_width: on_gpu(np.pad(np.asarray(array), pad_width)),
        copyto=lambda dst, src: np.copyto(dst, src),
        sum=lambda a, axis=None, out=None: np.sum(a, axis, out=out),
        exp=unary(np.exp),
        sqrt=unary(np.sqrt),
        add=binary(np.add),
        subtract=binary(np.subtract),
        multiply=binary(np.multiply),
        divide=binary(np.divide),
        maximum=binary(np.maximum),
        matmul=binary(np.matmul),
        lib=SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=as_strided)),
    )


def _cuda(machine):
    class Device:
        id = 0
        mem_info = (80 << 30, 80 << 30)
        pci_bus_id = "0000:00:01.0"
        attributes = property(lambda self: machine.attributes)
        compute_capability = property(lambda self: machine.capability)

        def synchronize(self):
            machine.wait_until(machine.gpu_clock)

    class Event:
        def record(self, stream=None):
            self._moment = max(machine.gpu_clock, machine.host_clock)

        def synchronize(self):
            machine.wait_until(self._moment)

    class Graph:
        def __init__(self, seconds, /):
            self._seconds = seconds
            self._upload_seconds = UPLOAD_SECONDS

        def launch(self, stream=None):
            machine.queue(self._upload_seconds + self._seconds)
            self._upload_seconds = 0.0

    class Stream:
        def __init__(self, null=False, non_blocking=False):
            pass

        def __enter__(self):
            machine.stream = self

        def __exit__(self, *error):
            machine.stream = None

        def begin_capture(self):
            machine.captured = []

        def end_capture(self):
            captured, machine.captured = machine.captured, None
            return Graph(sum(captured))

    class Function:
        ptr = property(lambda self: self._name)

        def __init__(self, name, /):
            self._name = name

        def __call__(self, grid, block, args, shared_mem=0):
            if self._name == "spin":
                machine.queue(int(args[0]) / (1e3 * machine.attributes["ClockRate"]))
            else:
                machine.launches.append((self._name, grid, block, args, shared_mem))
                machine.queue(machine.kernel_seconds)

    class Module:
        def load(self, cubin):
            assert isinstance(cubin, bytes)

        def get_function(self, name):
            return Function(name)

    def set_attribute(f, attribute, value):
        machine.shared_limits[f] = value

    return SimpleNamespace(
        Device=Device,
        Event=Event,
        Graph=Graph,
        Stream=Stream,
        Function=Function,
        get_elapsed_time=lambda start_event, end_event: (
            1e3 * (end_event._moment - start_event._moment)
        ),
        function=SimpleNamespace(Module=Module),
        driver=SimpleNamespace(
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=8, funcSetAttribute=set_attribute
        ),
        runtime=SimpleNamespace(
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda device: {"name": machine.name.encode()},
        ),
    )

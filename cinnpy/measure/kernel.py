"""A candidate as a function of arrays."""

import math
import platform
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.codegen import Generated, generate
from cinnpy.errors import InputError
from cinnpy.ir.dtypes import numpy_dtype
from cinnpy.ir.nodes import Buffer, Size
from cinnpy.ir.printer import show
from cinnpy.measure.build import Binary, build
from cinnpy.measure.devices import Bind, device_for
from cinnpy.measure.vendors import VENDORS
from cinnpy.space import Candidate
from cinnpy.targets import Target
from cinnpy.targets.host import host_cpu
from cinnpy.workloads import Workload, static_shape


class Kernel:
    """A candidate, compiled at its first call and then called like a function.

    It takes the workload's inputs in any memory order and returns its output, or a tuple of them.
    On a GPU, CuPy arrays give CuPy arrays; NumPy arrays are copied there and back.

    It can be copied and pickled at any time. A copy on another machine is compiled again there.
    """

    def __init__(self, candidate: Candidate, binary: Binary | None = None) -> None:
        self.candidate = candidate
        self._binary = binary
        self._program = candidate.program

    def __getstate__(self) -> dict[str, Any]:
        """Loaded code belongs to one process, so a copy gets the binary and loads it itself."""
        return {"candidate": self.candidate, "binary": self._binary, "machine": _this_machine()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A binary uses every instruction of the processor that built it, and may crash another.
        built_here = state.get("machine") == _this_machine()
        Kernel.__init__(self, state["candidate"], state["binary"] if built_here else None)

    @cached_property
    def generated(self) -> Generated:
        """Its source and header, and on a GPU its launches."""
        return (
            self._binary.generated
            if self._binary
            else generate(self._program, self.candidate.sketch.target)
        )

    @property
    def source(self) -> str:
        """A complete C, CUDA or HIP file."""
        return self.generated.source

    def export(self, path: str | Path, name: str | None = None) -> None:
        """Write the source, and a header with the same name and the suffix .h.

        `name` is the function's, in place of one such as `matmul_kernel`: two exports link together
        if their names differ. On a GPU, the host function `NAME_launch` launches it on a stream.
        """
        generate(self._program, self.candidate.sketch.target, name).write(path)

    @cached_property
    def _bind(self) -> Bind:
        target = self.candidate.sketch.target
        device = device_for(target)
        if self._binary is None:
            self._binary = build(self._program, target)
        return device.load(self._binary)

    def __call__(self, *inputs: Any) -> Any:
        def run_once(arrays: list[Any], sizes: dict[str, int]) -> None:
            run = self._bind(arrays, sizes)
            run(1)

        sketch = self.candidate.sketch
        written = (*self._program.outputs, *self._program.temporaries)
        return _call(sketch.workload, sketch.target, inputs, written, run_once)

    def __repr__(self) -> str:
        return f"<kernel of {self.candidate.template.name} on {self.candidate.template.device}>"


class VendorKernel:
    """The vendor's library, called like a kernel of ours."""

    def __init__(self, work: Workload, target: Target) -> None:
        self.workload, self.target = work, target

    def __call__(self, *inputs: Any) -> Any:
        def run(arrays: list[Any], sizes: dict[str, int]) -> None:
            VENDORS[self.workload.operator](
                device_for(self.target).arrays, self.workload.at(sizes), *arrays
            )

        return _call(self.workload, self.target, inputs, self.workload.outputs, run)


def _this_machine() -> tuple[str, str, str]:
    """The host's name does not settle it: containers on different processors may share one."""
    processor = host_cpu(1)
    return platform.node(), processor.name, processor.arch


def _call(
    work: Workload,
    target: Target,
    inputs: tuple[Any, ...],
    written: Sequence[Buffer],
    run: Callable[..., object],
) -> Any:
    """Check the inputs, allocate what is written, run, and return the outputs."""
    sizes = sizes_of(work, inputs)
    device = device_for(target)
    arrays = [device.dense(array) for array in inputs]
    for buffer in written:
        shape = static_shape(buffer, sizes)
        arrays.append(device.empty(math.prod(shape), numpy_dtype(buffer.dtype)).reshape(shape))
    run(arrays, sizes)
    outputs = arrays[len(inputs) : len(inputs) + len(work.outputs)]
    if target.is_gpu and all(isinstance(array, np.ndarray) for array in inputs):
        outputs = [output.get() for output in outputs]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def sizes_of(work: Workload, inputs: tuple[Any, ...]) -> dict[str, int]:
    """The dynamic sizes that these arrays have. Refuses arrays that the kernel cannot take."""
    if len(inputs) != len(work.inputs):
        wanted = ", ".join(map(show, work.inputs))
        raise InputError(
            f"the kernel takes {len(work.inputs)} arrays ({wanted}), not {len(inputs)}"
        )
    sizes: dict[str, int] = {}
    for buffer, array in zip(work.inputs, inputs, strict=True):
        if getattr(array, "dtype", None) is None or array.dtype != numpy_dtype(buffer.dtype):
            got = getattr(array, "dtype", type(array).__name__)
            raise InputError(f"{buffer.name} must be an array of dtype {buffer.dtype}, not {got}")
        for extent, given in zip(buffer.shape, array.shape, strict=False):
            if (
                isinstance(extent, Size)
                and not extent.low <= sizes.setdefault(extent.name, given) <= extent.high
            ):
                raise InputError(
                    f"{extent.name} must be from {extent.low} to {extent.high}, not {given}"
                )
    for buffer, array in zip(work.inputs, inputs, strict=True):
        if array.shape != static_shape(buffer, sizes):
            raise InputError(f"{show(buffer)} cannot take an array of shape {array.shape}")
    return {size.name: sizes[size.name] for size in work.sizes}

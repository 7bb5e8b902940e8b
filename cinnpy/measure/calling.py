"""Between a user's arrays and compiled code: checking, converting and allocating."""

import math
import sys
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.ir.dtypes import numpy_dtype
from cinnpy.ir.nodes import Buffer, Size
from cinnpy.ir.printer import show
from cinnpy.measure.devices import Bind, Cpu
from cinnpy.workloads import Workload, static_shape

DLPACK_CUDA = 2  # DLPack's number for a GPU's memory.

Layout = tuple[tuple[int, ...], np.dtype]


def call(
    work: Workload,
    device: Cpu,
    written: Sequence[Buffer],
    bind: Bind,
    given: Sequence[Any],
    out: Any,
) -> Any:
    """Run a workload's code on users' arrays. `written` are its outputs and its temporaries."""
    inputs = tuple(as_array(each, device) for each in given)
    sizes = sizes_of(work, inputs)
    arrays = [device.dense(array) for array in inputs]
    layouts = [(static_shape(buffer, sizes), numpy_dtype(buffer.dtype)) for buffer in written]
    outs = [] if out is None else _outs(out, layouts[: len(work.outputs)], device)
    for (shape, dtype), own in zip_longest(layouts, outs):
        is_usable = own is not None and _may_write_to(own, arrays, device)
        arrays.append(own if is_usable else device.empty(math.prod(shape), dtype).reshape(shape))
    run = bind(arrays, sizes)
    run(1)
    results = arrays[len(inputs) : len(inputs) + len(work.outputs)]
    if out is None:
        outputs = tuple(like_given(result, given) for result in results)
        return outputs[0] if len(outputs) == 1 else outputs
    for own, result in zip(outs, results, strict=True):
        if own is not result:
            own[...] = _on_host(result) if isinstance(own, np.ndarray) else result
    return out


def _outs(out: Any, layouts: Sequence[Layout], device: Cpu) -> list[Any]:
    outs = [as_array(each, device) for each in (out if isinstance(out, tuple) else [out])]
    if len(outs) != len(layouts):
        raise InputError(f"out must be a tuple of {len(layouts)} arrays, one for each output")
    for each, layout in zip(outs, layouts, strict=True):
        _check_out(each, layout)
    return outs


def _may_write_to(out: Any, others: Sequence[Any], device: Cpu) -> bool:
    """One that is strided, or shares memory with another argument, is filled through a copy."""
    overlaps = (device.arrays.may_share_memory(out, other) for other in others)
    return device.dense(out) is out and not any(overlaps)


def _check_out(out: Any, layout: Layout) -> None:
    shape, dtype = layout
    if getattr(out, "shape", None) != shape or out.dtype != dtype:
        got = f"{out.dtype}{list(out.shape)}" if hasattr(out, "shape") else type(out).__name__
        raise InputError(f"out must be an array of {dtype}{list(shape)}, not {got}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise InputError("out is read-only")


def is_tensor(value: Any) -> bool:
    """Whoever has a tensor has imported PyTorch already."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(given: Any, device: Cpu) -> Any:
    """NumPy's or CuPy's view of the same memory. What is no array is left for the check."""
    try:
        if is_tensor(given):
            return _from_tensor(given.detach() if given.requires_grad else given, device)
        if isinstance(given, np.ndarray | np.generic):
            return np.asarray(given)
        if isinstance(given, device.arrays.ndarray) or not hasattr(given, "__dlpack__"):
            return given
        return _from_dlpack(given, device)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot read this {type(given).__name__}: {cause_of(error)}") from None


def _from_dlpack(given: Any, device: Cpu) -> Any:
    is_on_gpu = given.__dlpack_device__()[0] == DLPACK_CUDA
    return (device.arrays if is_on_gpu else np).from_dlpack(given)


def _from_tensor(tensor: Any, device: Cpu) -> Any:
    """NumPy has no bfloat16 of its own, so that crosses as bits."""
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        return _from_tensor(tensor.view(torch.int16), device).view(numpy_dtype("bfloat16"))
    return tensor.numpy() if tensor.is_cpu else _from_dlpack(tensor, device)


def like_given(output: Any, given: Sequence[Any]) -> Any:
    """On the host unless an input was on the GPU, and a tensor if the first input was one."""
    if not isinstance(output, np.ndarray) and not any(map(_is_on_gpu, given)):
        output = _on_host(output)
    if not (given and is_tensor(given[0])):
        return output
    torch = sys.modules["torch"]
    wrap = torch.from_numpy if isinstance(output, np.ndarray) else torch.from_dlpack
    if output.dtype.kind == "V":  # As bfloat16 is.
        return wrap(output.view("int16")).view(torch.bfloat16)
    return wrap(output)


def _is_on_gpu(given: Any) -> bool:
    if hasattr(given, "__dlpack_device__"):
        return given.__dlpack_device__()[0] == DLPACK_CUDA
    return not isinstance(given, np.generic)


def _on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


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

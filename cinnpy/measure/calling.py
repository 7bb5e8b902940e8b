"""Between a user's arrays and compiled code: checking, converting and allocating."""

import math
from collections.abc import Sequence
from itertools import combinations, zip_longest
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.ir.dtypes import numpy_dtype
from cinnpy.ir.nodes import Buffer, Size
from cinnpy.ir.printer import show
from cinnpy.measure.check import on_host
from cinnpy.measure.devices import Bind, Cpu
from cinnpy.measure.tensors import announce_write, from_tensor, is_tensor, to_tensor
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
    given_outs = () if out is None else out if isinstance(out, tuple) else (out,)
    outs = [] if out is None else _outs(given_outs, layouts[: len(work.outputs)], device)
    for (shape, dtype), own in zip_longest(layouts, outs):
        is_usable = own is not None and _may_write_to(own, arrays, device)
        arrays.append(own if is_usable else device.empty(math.prod(shape), dtype).reshape(shape))
    run = bind(arrays, sizes)
    for tensor in filter(is_tensor, given_outs):
        announce_write(tensor)
    run(1)
    results = arrays[len(inputs) : len(inputs) + len(work.outputs)]
    if out is None:
        outputs = tuple(like_given(result, given) for result in results)
        return outputs[0] if len(outputs) == 1 else outputs
    for own, result in zip(outs, results, strict=True):
        if own is not result:
            own[...] = on_host(result) if isinstance(own, np.ndarray) else result
    _make_owners_wait(results[0], (*given, *given_outs))
    return out


def _outs(given: Sequence[Any], layouts: Sequence[Layout], device: Cpu) -> list[Any]:
    outs = [as_array(each, device) for each in given]
    if len(outs) != len(layouts):
        raise InputError(f"out must be a tuple of {len(layouts)} arrays, one for each output")
    for each, layout in zip(outs, layouts, strict=True):
        _check_out(each, layout)
    for a, b in combinations(outs, 2):
        xp = np if isinstance(a, np.ndarray) else device.arrays
        if type(a) is type(b) and xp.may_share_memory(a, b) and xp.shares_memory(a, b):
            raise InputError("two arrays of out share memory")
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
    if type(out) is np.ndarray and not out.flags.writeable:
        raise InputError("out is read-only")
    if _overlaps_itself(out):
        raise InputError("several cells of out share memory, as an expanded array's do; copy it")


def _overlaps_itself(array: Any) -> bool:
    """From the smallest stride up, each must step over all that the smaller ones span."""
    span = array.dtype.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < span:
            return True
        span += stride * (length - 1)
    return False


def as_array(given: Any, device: Cpu) -> Any:
    """NumPy's or CuPy's view of the same memory. What is no array is left for the check."""
    try:
        if is_tensor(given):
            return from_tensor(given, device.arrays)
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


def like_given(output: Any, given: Sequence[Any]) -> Any:
    """On the host unless an input was on the GPU, and a tensor if the first input was one."""
    if not isinstance(output, np.ndarray) and not any(map(_is_on_gpu, given)):
        output = on_host(output)
    _make_owners_wait(output, given)
    return to_tensor(output) if given and is_tensor(given[0]) else output


def _make_owners_wait(result: Any, arguments: Sequence[Any]) -> None:
    """Keep other libraries from reading or reusing their GPU arrays before `result` is ready.

    Kernels are queued on CuPy's stream, and PyTorch may be working on another. It makes that one
    wait whenever it takes an array through DLPack. Other libraries' streams are out of reach, so
    for those the host waits.
    """
    if type(result) is np.ndarray:
        return
    foreign = [x for x in arguments if not isinstance(x, type(result)) and _is_on_gpu(x)]
    if not all(map(is_tensor, foreign)):
        result.device.synchronize()
    elif foreign:
        to_tensor(result)


def _is_on_gpu(given: Any) -> bool:
    if hasattr(given, "__dlpack_device__"):
        return given.__dlpack_device__()[0] == DLPACK_CUDA
    return not isinstance(given, np.generic)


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

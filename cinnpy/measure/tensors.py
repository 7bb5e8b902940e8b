"""PyTorch's tensors as arguments. Whoever has one has imported PyTorch, so this never does.

A tensor is more than its memory. It may be negated by a flag, its storage may have been freed, and
autograd may have saved it. Kernels see only memory, so every call asks `address_of` first.
"""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.ir.dtypes import numpy_dtype


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def address_of(tensor: Any, span: int) -> int:
    """Return the address of a tensor whose cells lie within `span` bytes from the first.

    Raises a RuntimeError, as PyTorch does for a sparse one, if its values are not in that memory.
    """
    if tensor.is_neg():
        raise RuntimeError("it is negated lazily; call resolve_neg() on it")
    address, storage = tensor.data_ptr(), tensor.untyped_storage()
    start = storage.data_ptr()
    if not start or address + span > start + storage.nbytes():
        raise RuntimeError("it has no memory for its cells")
    return address


def from_tensor(tensor: Any, arrays: Any) -> Any:
    """Return a view of a tensor's memory: NumPy's on the host, or else that of `arrays`."""
    torch, name = sys.modules["torch"], str(tensor.dtype).removeprefix("torch.")
    dtype = numpy_dtype(name) if name == "bfloat16" else np.dtype(name)
    shape, strides = tuple(tensor.shape), tuple(dtype.itemsize * s for s in tensor.stride())
    if 0 in shape:
        return np.empty(shape, dtype)
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    address = address_of(tensor, last + dtype.itemsize)
    if not tensor.is_cpu:
        # DLPack makes CuPy's stream wait for PyTorch's. bfloat16 crosses as bits.
        if dtype.kind == "V":
            return arrays.from_dlpack(tensor.detach().view(torch.int16)).view(dtype)
        return arrays.from_dlpack(tensor.detach())
    # Not `tensor.numpy()`, after which PyTorch could never resize or free the storage.
    layout = {"shape": shape, "strides": strides, "typestr": f"|V{dtype.itemsize}", "version": 3}
    memory = SimpleNamespace(__array_interface__=layout | {"data": (address, False)}, owner=tensor)
    return np.asarray(memory).view(dtype)


def to_tensor(array: Any) -> Any:
    """Return a tensor that shares a NumPy or CuPy array's memory."""
    torch = sys.modules["torch"]
    wrap = torch.from_numpy if type(array) is np.ndarray else torch.from_dlpack
    if array.dtype.kind == "V":  # As bfloat16 is.
        return wrap(array.view("int16")).view(torch.bfloat16)
    return wrap(array)


def announce_write(tensor: Any) -> None:
    """Tell autograd that a tensor is about to change, so that it refuses a stale gradient."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InputError(
            "out requires a gradient, and none flows through a kernel; "
            "call it under torch.no_grad(), or give another out"
        )
    if not tensor.is_inference():  # Autograd cannot save those, and they have no version.
        torch.autograd.graph.increment_version(tensor)

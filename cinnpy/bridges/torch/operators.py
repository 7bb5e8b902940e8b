"""What each of PyTorch's operators asks of a GPU's libraries."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cinnpy.bridges.torch.stand_ins import tensors_in
from cinnpy.space.routines import CELL_BYTES, Call

ATTENTION = "scaled_dot_product_attention"
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
NO_KERNEL = ("_unsafe_view", "lift_fresh", "empty", "empty_like", "empty_strided", "new_empty")
# These only stream through memory, as the operators that PyTorch marks as pointwise do.
WRITE_ONLY = frozenset(
    """
    zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full fill_ zero_ arange
    scalar_tensor
    """.split()
)
GATHERS = frozenset("embedding index index_select gather".split())
SCATTERS = frozenset("copy_ index_put_ index_copy_ index_add_ scatter_ scatter_add_".split())
STREAMS = frozenset(
    """
    _to_copy cat stack repeat roll flip tril triu constant_pad_nd masked_fill masked_fill_ where
    native_batch_norm gelu hardswish hardsigmoid hardtanh leaky_relu glu _prelu_kernel floor_divide
    mean sum amax amin max min any all argmax argmin var var_mean linalg_vector_norm
    """.split()
)


def is_one_kernel(name: str, args: tuple) -> bool:
    """Return whether a GPU has a kernel for an operator that is elsewhere made of others."""
    if name == ATTENTION:
        return args[0].dim() == 4
    return name == "rms_norm" or (name in RECURRENT and isinstance(args[3], bool))


def launches_kernel(func: Any, result: Any) -> bool:
    """Return whether the GPU has any work. It has none for a view, or for an empty tensor."""
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    has_cells = any(tensor.numel() for tensor in tensors_in(result))
    return has_cells and not is_view and func.overloadpacket.__name__ not in NO_KERNEL


def calls_of(
    func: Any, args: tuple, kwargs: dict[str, Any], result: Any
) -> tuple[tuple[Call, ...], bool]:
    """Return an operator's calls, and whether it is known. If not, it is priced by its bytes."""
    name, inputs = func.overloadpacket.__name__, tensors_in((args, kwargs))
    outputs = tensors_in(result)
    if name in CALLS and func.namespace == "aten" and all(each.numel() for each in inputs):
        named = dict(zip((each.name for each in func._schema.arguments), args, strict=False))
        calls = CALLS[name](outputs[0], named | kwargs)
        return tuple(calls), type_name(outputs[0]) in CELL_BYTES
    if name in WRITE_ONLY:
        inputs = []
    elif name in GATHERS:  # Of the table, only the cells that are asked for.
        inputs = [*inputs[1:], outputs[0]]
    elif name in SCATTERS:  # Likewise, only the cells that are given are written.
        inputs, outputs = inputs[1:], outputs if name == "copy_" else inputs[-1:]
    is_listed = any(
        {name, name.rstrip("_")} & each for each in (WRITE_ONLY, GATHERS, SCATTERS, STREAMS)
    )
    return (_streaming(*outputs, *inputs),), is_listed or torch.Tag.pointwise in func.tags


def type_name(tensor: Tensor) -> str:
    """Return a tensor's type as we spell it, such as float32."""
    return str(tensor.dtype).removeprefix("torch.")


def _call_type(tensor: Tensor, allows_tf32: bool = False) -> str:
    """Return the type that a call is timed in. For one that has no times, it is the nearest."""
    if tensor.dtype == torch.float32 and allows_tf32:
        return "tfloat32"
    nearest = "float32" if tensor.element_size() >= 4 else "bfloat16"
    return type_name(tensor) if type_name(tensor) in CELL_BYTES else nearest


def _streaming(*tensors: Tensor) -> Call:
    """Return the call that reads or writes each tensor once. A broadcast adds no cell to read."""

    def cells(tensor: Tensor) -> int:
        return math.prod(n for n, step in zip(tensor.shape, tensor.stride(), strict=True) if step)

    moved = sum(cells(tensor) * tensor.element_size() for tensor in tensors)
    return Call.streaming(max(moved, 1), type_name(tensors[0]))


def _matmul(left: Tensor, batch: int, m: int, n: int) -> Call:
    dtype = _call_type(left, _allows_tf32(torch.backends.cuda.matmul))
    return Call.of("product", dtype, batch=batch, m=m, n=n, k=left.shape[-1])


def _allows_tf32(backend: Any) -> bool:
    # Once the newer setting has been used, PyTorch refuses to read the older one.
    if hasattr(torch.backends, "fp32_precision"):
        return getattr(backend, "conv", backend).fp32_precision == "tf32"
    return backend.allow_tf32


def _product(first: str) -> Callable[[Tensor, dict[str, Any]], list[Call]]:
    """Return the rule of a product whose left factor has this name."""

    def calls(out: Tensor, given: dict[str, Any]) -> list[Call]:
        left = given[first]
        batch, m = (1, 1, *left.shape[:-1])[-2:]
        return [_matmul(left, batch, m, n=out.shape[-1] if out.dim() > 1 else 1)]

    return calls


def _experts(out: Tensor, given: dict[str, Any]) -> list[Call]:
    """The rows of a mixture of experts are taken to be spread evenly over as many as they can."""
    left, right = given["self"], given["mat2"]
    rows = math.prod(left.shape[:-1])
    experts = min(len(right) if right.dim() == 3 else 1, rows)
    return [_matmul(left, experts, m=math.ceil(rows / experts), n=out.shape[-1])]


def _convolution(out: Tensor, given: dict[str, Any]) -> list[Call]:
    """A line is an image one pixel high, and a volume is one of its slices stacked."""
    x, weight, stride = given["input"], given["weight"], given["stride"][-1]
    # A transposed one does the work of the convolution that leads from its output to its input.
    source, result = (out, x) if given["transposed"] else (x, out)
    height = math.prod(result.shape[2:-1])
    call = Call.convolution(
        _call_type(x, _allows_tf32(torch.backends.cudnn)),
        n=len(x), c=source.shape[1], f=result.shape[1], groups=given["groups"], stride=stride,
        h=height * stride if x.dim() > 3 else 1, w=result.shape[-1] * stride,
        kh=math.prod(weight.shape[2:-1]), kw=weight.shape[-1],
        channels_last=_has_channels_last(x) or _has_channels_last(weight),
    )  # fmt: skip
    # cuDNN is not given the bias. A second kernel adds it.
    return [call] if given["bias"] is None else [call, _streaming(out, out)]


def _has_channels_last(image: Tensor) -> bool:
    return image.dim() > 3 and image.stride(1) == 1 and not image.is_contiguous()


def _attention(out: Tensor, given: dict[str, Any]) -> list[Call]:
    batch, heads, queries, value_depth = out.shape
    kv_heads, keys, depth = given["key"].shape[-3:]
    call = Call.of(
        "attention", _call_type(out), batch=batch, heads=heads, kv_heads=kv_heads, queries=queries,
        keys=keys, depth=(depth + value_depth) // 2, causal=given.get("is_causal", False),
    )  # fmt: skip
    return [call]


def _over_rows(routine: str, x: Tensor, cols: int) -> list[Call]:
    """These kernels take only contiguous tensors, so any other is copied first."""
    call = Call.of(routine, _call_type(x), rows=x.numel() // cols, cols=cols)
    return [call] if x.is_contiguous() else [_streaming(x, x), call]


def _softmax(out: Tensor, given: dict[str, Any]) -> list[Call]:
    return _over_rows("softmax", given["self"], out.shape[given["dim"]] if out.dim() else 1)


def _layer_norm(out: Tensor, given: dict[str, Any]) -> list[Call]:
    return _over_rows("norm", given["input"], math.prod(given["normalized_shape"]))


def _group_norm(out: Tensor, given: dict[str, Any]) -> list[Call]:
    return _over_rows("norm", given["input"], out[0].numel() // given["group"])


def _recurrent(out: Tensor, given: dict[str, Any]) -> list[Call]:
    """The input's weights take all steps at once, and the others one step after another."""
    x, calls = given["input"], []
    steps = x.shape[given["batch_first"]]
    rows = math.prod(x.shape[:2])
    matrices = [each for each in given["params"] if each.dim() == 2]
    of_one_layer = len(matrices) // (given["num_layers"] * (1 + given["bidirectional"]))
    for number, weight in enumerate(matrices):
        times = 1 if number % of_one_layer == 0 else steps
        calls += [_matmul(weight, 1, rows // times, len(weight))] * times
    return calls


CALLS: dict[str, Callable[[Tensor, dict[str, Any]], list[Call]]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm"), _product("self")),
    "addmm": _product("mat1"),
    "addmv": _product("mat"),
    "baddbmm": _product("batch1"),
    "_grouped_mm": _experts,
    "convolution": _convolution,
    ATTENTION: _attention,
    **dict.fromkeys(("_softmax", "_log_softmax"), _softmax),
    **dict.fromkeys(("native_layer_norm", "rms_norm"), _layer_norm),
    "native_group_norm": _group_norm,
    **dict.fromkeys(RECURRENT, _recurrent),
}


def laid_out_as_on_gpu(name: str, args: tuple, result: Any) -> Any:
    """Return an operator's result in a GPU's layout, where that of the meta device differs."""
    if name == ATTENTION and result.dim() == 4:
        # Each query's heads lie side by side, which saves the next layer a copy.
        return result.transpose(1, 2).contiguous().transpose(1, 2)
    if name == "convolution" and result.dim() == 4 and any(map(_has_channels_last, args[:2])):
        return result.contiguous(memory_format=torch.channels_last)
    return result

"""The workloads that Ansor's keys stand for. A log names its workloads but does not define them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cinnpy.bridges.tvm import ansor_tutorials
from cinnpy.errors import InputError
from cinnpy.workloads import Workload, workload

# Ansor's stages in order, by our names. None is a stage that only copies the one before it.
Stages = Sequence[str | None]
KeyFunction = Callable[..., Workload | tuple[Workload, Stages]]


def _padding(padding: Any, kh: int, kw: int) -> int | str:
    if padding == "SAME":
        return kh // 2 if kh == kw and kh % 2 else "same"
    return 0 if padding == "VALID" else padding


def _convolution(name: str, padding: Any, **sizes: int) -> tuple[Workload, Stages]:
    work = workload(name, pad=_padding(padding, sizes["kh"], sizes["kw"]), **sizes)
    return work, ["x", "padded" if len(work.stages) > 1 else None, "weight", "y"]


def _conv2d(
    n: int, c: int, h: int, w: int, f: int, kh: int, kw: int, stride: int, padding: Any
) -> Any:
    return _convolution("conv2d", padding, n=n, c=c, h=h, w=w, f=f, kh=kh, kw=kw, stride=stride)


def _depthwise(n: int, c: int, h: int, w: int, kh: int, kw: int, stride: int, padding: Any) -> Any:
    return _convolution(
        "depthwise_conv2d", padding, n=n, c=c, h=h, w=w, kh=kh, kw=kw, stride=stride
    )


def _pool(
    kind: str, n: int, c: int, h: int, w: int, kh: int, kw: int, stride: int, padding: Any
) -> Workload:
    pad = _padding(padding, kh, kw)
    return workload(f"{kind}_pool2d", n=n, c=c, h=h, w=w, kh=kh, kw=kw, stride=stride, pad=pad)


KEYS: dict[str, KeyFunction] = {
    "matmul_layer": lambda m, k, n: workload("matmul", m=m, n=n, k=k),
    "matmul": lambda m, n, k, dtype: workload("matmul", m=m, n=n, k=k, dtype=dtype),
    "matmul_add": ansor_tutorials.matmul_add,
    "batch_matmul_layer": lambda b1, b2, m, k, n: workload(
        "batch_matmul", batch=b1 * b2, m=m, n=n, k=k
    ),
    "conv2d_layer": _conv2d,
    "depthwise_conv2d_layer": _depthwise,
    "pool_layer": _pool,
    "reduction_layer": lambda shape, axes, keep: workload(
        "reduction", shape=shape, axes=axes, keep_dims=keep
    ),
    "relu_layer": lambda *shape: workload("relu", shape=shape),
}


def register_ansor_key(name: str, function: KeyFunction) -> None:
    """Teach `import_ansor` another workload key.

    `function(*the key's arguments)` returns the workload. `name` may be a hash.

    If Ansor's stages are not the workload's tensors, each after all that it reads, it returns
    their names in Ansor's order as well.
    """
    KEYS[name] = function


def readings(name: str, arguments: Sequence[Any]) -> list[Callable[[], tuple[Workload, Stages]]]:
    """Return a builder for each workload that a key may mean. Most keys have only one."""
    if name not in KEYS:
        raise InputError(f"unknown workload key {name[:64]!r}; register_ansor_key adds one")
    functions = [KEYS[name]]
    if KEYS[name] is _conv2d:
        # TVM's tutorial uses this name for another workload, and writes its strides as a pair.
        # Where someone gave it a plain number, the steps tell: it has seven stages, not four.
        has_pairs = any(isinstance(argument, list) for argument in arguments)
        tutorial = ansor_tutorials.conv2d_layer
        functions = [tutorial] if has_pairs else [_conv2d, tutorial]
    return [partial(_build, name, function, arguments) for function in functions]


def _build(name: str, function: KeyFunction, arguments: Sequence[Any]) -> tuple[Workload, Stages]:
    try:
        found = function(*arguments)
    except TypeError:
        raise InputError(f"the key {name!r} does not take the arguments {arguments}") from None
    return found if isinstance(found, tuple) else (found, _dependency_order(found))


def _dependency_order(work: Workload) -> Stages:
    reads = {stage.name: stage.reads for stage in work.stages}
    order: list[str] = []

    def add(name: str) -> None:
        if name not in order:
            for source in reads.get(name, ()):
                add(source)
            order.append(name)

    for name in work.output_names:
        add(name)
    return order

"""The calls that a vendor's library would take for one of our workloads.

It goes by structure, so a user's workload and a network's fused layer need no entry of their own.
Each product or convolution is a call, which also pads its input and applies its bias and its
activation. A softmax or a norm is a call. Any other workload streams its tensors once.
"""

import math
from collections.abc import Iterable

from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import size_in_bytes
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.linear import linear
from cinnpy.ir.visitor import find
from cinnpy.space.routines import CELL_BYTES, Call
from cinnpy.workloads import Definition, Workload
from cinnpy.workloads.definition import static_shape

ROW_ROUTINES = {"exp": "softmax", "rsqrt": "norm", "sqrt": "norm"}  # By a function that they use.


def calls_for(work: Workload) -> list[Call]:
    """Return the calls that compute a workload of fixed shapes."""
    if work.operator == "attention" and [len(each.shape) for each in work.inputs] == [3, 3, 3]:
        (heads, queries, depth), (_, keys, _), _ = map(static_shape, work.inputs)
        sizes = {"heads": heads, "kv_heads": heads, "queries": queries, "keys": keys}
        is_causal, dtype = "causal=True" in work.name, _known(work.inputs[0].dtype)
        return [Call.of("attention", dtype, batch=1, **sizes, depth=depth, causal=is_causal)]
    calls = [_product(stage, work) for stage in work.stages if _factors(stage)]
    others = [stage for stage in work.stages if stage.reduce_axes and not _factors(stage)]
    functions = {each.function for stage in work.stages for each in find(stage.body, ir.Call)}
    routines = [routine for function, routine in ROW_ROUTINES.items() if function in functions]
    if others and routines:
        rows, cols = _count(others[0], others[0].axes), _count(others[0], _summed(others[0]))
        calls.append(Call.of(routines[0], _known(main_type(work)), rows=rows, cols=cols))
    return calls or [Call.streaming(_bytes_moved(work), main_type(work))]


def main_type(work: Workload) -> str:
    """Return the type of a workload's factors if it has a product, and else that of its result."""
    factors = [load for stage in work.stages for load in _factors(stage)]
    return factors[0].dtype if factors else work.outputs[0].dtype


def _known(dtype: str) -> str:
    return dtype if dtype in CELL_BYTES else "float32"


def _bytes_moved(work: Workload) -> float:
    """No more cells of an input count than its readers take, as of a table of embeddings."""
    number = Evaluator({})

    def read(buffer: ir.Buffer) -> float:
        readers = [stage for stage in work.stages if buffer.name in stage.reads]
        taken = sum(_count(stage, dict(stage.all_axes)) for stage in readers)
        return number(size_in_bytes(buffer)) * min(taken / math.prod(static_shape(buffer)), 1)

    return sum(map(read, work.inputs)) + sum(number(size_in_bytes(each)) for each in work.outputs)


def _summed(stage: Definition) -> set[str]:
    return {axis for axis, _ in stage.reduce_axes}


def _count(stage: Definition, axes: Iterable[str]) -> int:
    """Return how many values these axes of a stage take together."""
    extents = dict(stage.all_axes)
    return math.prod(int(Evaluator({})(extents[axis])) for axis in axes)


def _factors(stage: Definition) -> list[ir.Load]:
    """Return the two tensors that a stage multiplies and sums, or nothing if it is no product."""
    moving = {load.buffer: load for load in stage.loads if load.variables & _summed(stage)}
    is_sum = isinstance(stage.body, ir.Reduce) and stage.body.op == "sum"
    return list(moving.values()) if is_sum and len(moving) == 2 else []


def _product(stage: Definition, work: Workload) -> Call:
    """An axis of the result is a row, a column or of the batch, by which factors use it."""
    left, right = sorted(_factors(stage), key=lambda load: not _windows(stage, load))
    axes, dtype = set(stage.axes), _known(left.dtype)
    m, k = _count(stage, axes - right.variables), _count(stage, _summed(stage))
    if not (windows := _windows(stage, left)):
        batch = _count(stage, axes & left.variables & right.variables)
        n = _count(stage, axes & right.variables - left.variables)
        return Call.of("product", dtype, batch=batch, m=m, n=n, k=k)
    *above, (across, tap, stride) = windows
    down, taps_down = [each[0] for each in above], [each[1] for each in above]
    h, w, kh, kw = (_count(stage, each) for each in (down, [across], taps_down, [tap]))
    buffers = {each.name: each for each in (*work.inputs, *(s.buffer for s in work.stages))}
    filters, depth = _count(stage, axes & right.variables), k // (kh * kw)
    # The channels are those dimensions of the image that the weights' axes run along.
    dimensions = list(zip(left.indices, static_shape(buffers[left.buffer]), strict=True))
    of_channels = right.variables - {tap, *taps_down}
    channels = math.prod(extent for index, extent in dimensions if index.variables & of_channels)
    return Call.convolution(
        dtype, n=m // (h * w), c=max(channels, depth), f=filters, kh=kh, kw=kw,
        h=h * stride if above else 1, w=w * stride, stride=stride, groups=max(channels // depth, 1),
        channels_last=across not in left.indices[-1].variables,
    )  # fmt: skip


def _windows(stage: Definition, load: ir.Load) -> list[tuple[str, str, int]]:
    """Return the pixel's axis, the window's and the stride, of each index such as 2 * h + r.

    Windows that do not overlap are only a reshape, so they are left to a plain product.
    """
    found = []
    for index in load.indices:
        steps = {a.name: s for a, s in linear(index).terms.items() if isinstance(a, ir.Var)}
        pixels, taps = steps.keys() - _summed(stage), steps.keys() & _summed(stage)
        if len(pixels) == len(taps) == 1:
            (pixel,), (tap,) = pixels, taps
            stride, span = Evaluator({})(ir.as_expr(steps[pixel])), _count(stage, taps)
            if 0 < stride < span:
                found.append((pixel, tap, int(stride)))
    return found

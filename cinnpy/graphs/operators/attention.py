"""Scaled dot-product attention, as two products with a softmax between them.

Query heads that share a head of keys and values get an axis of their own, r, so nothing is copied:

    scores[b, g, r, i, j] = sum(q[b, g * shared + r, i, d] * k[b, g, j, d])
    y[b, g, r, i, d]      = sum(softmax(scores)[b, g, r, i, j] * v[b, g, j, d])
"""

import math

import numpy as np

from cinnpy.errors import InputError
from cinnpy.graphs.operators.common import broadcast, cellwise, narrowed, shape_of
from cinnpy.graphs.operators.movement import concat, reshape, transpose
from cinnpy.graphs.operators.registry import register_operator
from cinnpy.ir.dtypes import arithmetic_type
from cinnpy.workloads.language import Tensor, compute, reduce, tanh, where
from cinnpy.workloads.rows import Rows, softmax_of
from cinnpy.workloads.values import Operand, Value, as_value


@register_operator("Attention")
def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None,
    past_key: Tensor | None = None, past_value: Tensor | None = None, lengths: Tensor | None = None,
    is_causal: int = 0, q_num_heads: int = 0, kv_num_heads: int = 0, scale: float | None = None,
    softcap: float = 0.0, qk_matmul_output_mode: int = 0, softmax_precision: int = 0,
    left_window_size: int = -1, right_window_size: int = -1,
) -> list[Tensor]:  # fmt: skip
    """Whatever `softmax_precision` asks for, the softmax is in float32, or float64 as q is."""
    has_joined_heads = len(q.shape) == 3
    if has_joined_heads:
        q, k, v = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    if (past_key is None) != (past_value is None) or (past_key and lengths):
        raise InputError("it needs both past_key and past_value, or neither and nonpad_kv_seqlen")
    if past_key and past_value:
        k, v = concat(past_key, k, axis=2), concat(past_value, v, axis=2)
    _check_shapes(q, k, v)
    (batch, heads, queries, depth), (_, groups, keys, width) = shape_of(q), shape_of(v)
    shared, past = heads // groups, shape_of(past_key)[2] if past_key else 0

    def score(b: Value, g: Value, r: Value, i: Value, j: Value) -> Value:
        return reduce("sum", [depth], lambda d: q[b, g * shared + r, i, d] * k[b, g, j, d])

    factor = 1 / math.sqrt(depth) if scale is None else scale
    scaled = compute((batch, groups, shared, queries, keys), score)
    scaled = capped = scaled if factor == 1 else cellwise(lambda x: x * factor, scaled)
    if softcap > 0:
        capped = cellwise(lambda x: softcap * tanh(x / softcap), scaled)
    window = left_window_size, 0 if is_causal else right_window_size
    bias, masked = _bias(q, keys, mask, lengths, past, window), capped
    if bias:

        def biased(b: Value, g: Value, r: Value, i: Value, j: Value) -> Value:
            return capped[b, g, r, i, j] + broadcast(bias, (b, g * shared + r, i, j))

        masked = compute(capped.shape, biased)
    rows = Rows(shape_of(masked), [4], keep_dims=True)
    weights = softmax_of(masked, rows, v.dtype, may_mask_rows=bias is not None)

    def mixed(b: Value, g: Value, r: Value, i: Value, d: Value) -> Value:
        return reduce("sum", [keys], lambda j: weights[b, g, r, i, j] * v[b, g, j, d])

    y = narrowed(compute((batch, groups, shared, queries, width), mixed), q.dtype)
    y = reshape(y, [batch, heads, queries, width])
    if has_joined_heads:
        y = reshape(transpose(y, [0, 2, 1, 3]), [batch, queries, heads * width])
    shown = narrowed((scaled, capped, masked, weights)[qk_matmul_output_mode], q.dtype)
    return [y, k, v, reshape(shown, [batch, heads, queries, keys])]


def _heads(x: Tensor, count: int) -> Tensor:
    """Return x[batch, token, head * cell] as [batch, head, token, cell]."""
    if count < 1:
        raise InputError("inputs of three axes need q_num_heads and kv_num_heads")
    batch, tokens, cells = shape_of(x)
    return transpose(reshape(x, [batch, tokens, count, cells // count], allowzero=1), [0, 2, 1, 3])


def _check_shapes(q: Tensor, k: Tensor, v: Tensor) -> None:
    match shapes := [shape_of(x) for x in (q, k, v)]:
        case [(batch, heads, _, depth), (_, groups, keys, _) as of_k, (_, _, _, _) as of_v]:
            if of_k == (batch, groups, keys, depth) and of_v[:3] == of_k[:3] and not heads % groups:
                return
    raise InputError(f"queries, keys and values of the shapes {shapes} do not fit each other")


def _bias(
    q: Tensor, keys: int, mask: Tensor | None, lengths: Tensor | None, past: int,
    window: tuple[int, int],
) -> Tensor | None:  # fmt: skip
    """Return what is added to the scores: the mask, and -inf for each key that a query cannot see.

    `window` is how far a query sees to the left and to the right of its own place; -1 is no limit.
    The bias has only the axes that it varies along, and is folded where it is constant.
    """
    (batch, heads, queries, _), (left, right) = shape_of(q), window
    if not (mask or lengths or max(window) >= 0):
        return None
    *outer, masked_keys = shape_of(mask) if mask else (keys,)
    whole = (batch, heads, queries)
    if masked_keys > keys or np.broadcast_shapes(tuple(outer), whole) != whole:
        raise InputError(f"its mask does not fit scores of the shape {(*whole, keys)}")
    if lengths and shape_of(lengths) != (batch,):
        raise InputError(f"its nonpad_kv_seqlen needs the shape {(batch,)}")

    def element(b: Value, h: Value, i: Value, j: Value) -> Value:
        place = i + (lengths[b] - queries if lengths else past)
        is_seen = j < lengths[b] if lengths else as_value(True)
        if left >= 0:
            is_seen &= j >= place - left
        if right >= 0:
            is_seen &= j <= place + right
        added: Operand = 0.0
        if mask and mask.dtype == "bool":
            added = where(broadcast(mask, (b, h, i, j)), 0.0, -math.inf)
        elif mask:
            added = broadcast(mask, (b, h, i, j))
        if masked_keys < keys:  # A mask that is too short hides the other keys.
            is_seen &= j < masked_keys
        return where(is_seen, added, -math.inf)

    own = (batch if lengths else 1, 1, queries if max(window) >= 0 else 1)
    shape = (*np.broadcast_shapes(tuple(outer), own), keys)
    return compute(shape, element, dtype=arithmetic_type(q.dtype))

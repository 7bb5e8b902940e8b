"""Which configs are worth trying in a bucket, and the one to use when nothing is stored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product

from cinnpy.errors import InputError
from cinnpy.targets import Target

Config = Mapping[str, int]
Constraint = Callable[[Config, int, int], bool]  # Also takes the bucket's lowest rows and columns.

GPU_KNOBS = ("warp_num", "tree_reduce_num", "spatial_inner_num")
GPU_RANGES = dict(zip(GPU_KNOBS, (range(1, 33), range(1, 1025), range(1, 9)), strict=True))
CPU_RANGES = {
    "rows_per_task": (1, 4, 16, 64),
    "reduce_lanes": (4, 8, 16, 32, 64),
    "map_lanes": (4, 8, 16, 32, 64),
}


def _most_inner(s: int, r: int) -> int:
    for cells, cap in ((2**20, 1), (2**21, 2), (2**22, 4)):
        if s * r <= cells:
            return cap
    return 8 if max(s, r) > 4096 else 1


def meets_cinn_constraints(config: Sequence[int], s: int, r: int) -> bool:
    """CINN's ten, on (warp_num, tree_reduce_num, spatial_inner_num) for s rows and r columns."""
    w, t, p = config
    return (
        32 * w <= 1024
        and (t == 1 or (t % 32 == 0 and t < 256) or (t % 128 == 0 and t <= 512) or t % 256 == 0)
        and t <= 32 * w
        and 32 * w % t == 0
        and 32 * w // t * p <= s
        and p <= _most_inner(s, r)
        and (r % t == 0 or t in (32, 64))
        and p <= t
        and p in (1, 2, 4, 8)
        and (w <= 4 or (w % 2 == 0 and w <= 8) or w % 4 == 0)
    )


def valid_configs(
    s: int,
    r: int,
    on_gpu: bool = True,
    ranges: Mapping[str, Iterable[int]] | None = None,
    constraints: Sequence[Constraint] = (),
) -> list[Config]:
    """The configs worth trying for `s` rows and `r` columns.

    In the order of the ranges, with the last knob varying fastest.
    """
    usual: Mapping[str, Iterable[int]] = GPU_RANGES if on_gpu else CPU_RANGES
    if odd := set(ranges or ()) - set(usual):
        raise InputError(f"there is no knob {min(odd)!r}; this target has {', '.join(usual)}")
    values = {knob: list(each) for knob, each in {**usual, **(ranges or {})}.items()}
    if any(value < 1 for each in values.values() for value in each):
        raise InputError("a knob's values must be at least 1")
    rows = [
        row for row in product(*values.values()) if not on_gpu or meets_cinn_constraints(row, s, r)
    ]
    configs = [dict(zip(values, row, strict=True)) for row in rows]
    return [config for config in configs if all(rule(config, s, r) for rule in constraints)]


def heuristic(rows: int, cols: int, dynamic: Sequence[str], target: Target) -> Config:
    """The config for a shape that no stored bucket holds. On a GPU it is CINN's."""
    if not target.is_gpu:
        lanes = target.vector_bytes // 4
        return {
            "rows_per_task": 1,
            "reduce_lanes": lanes * (4 if cols >= 32 * lanes else 1),
            "map_lanes": lanes,
        }
    return dict(zip(GPU_KNOBS, _cinn_heuristic(rows, cols, dynamic, target.cores), strict=True))


def _cinn_heuristic(
    rows: int, cols: int, dynamic: Sequence[str], cores: int
) -> tuple[int, int, int]:
    if "cols" in dynamic:
        return (8, 256, 1) if "rows" not in dynamic and cols <= 2048 else (32, 1024, 1)
    if cols == 1:
        return 8, 1, 1
    if "rows" in dynamic:
        warps = min(-(-cols // 256), 32) if cols <= 2048 else 32
        return (8, 32, 256 // _power_of_two(cols)) if cols <= 256 else (warps, 32 * warps, 1)
    q = -(-cols // 32)
    w, t = (
        (min(rows, 8), 32)
        if (q <= 8 and rows > 1) or rows > 128 * q
        else (min(q, 32), 32 * min(q, 32))
    )
    blocks = -(-rows // (32 * w // t))
    return w, t, 1 if cols > t else _power_of_two(min(max(blocks // (4 * cores), 1), 4))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()

"""Buckets of shapes. A program is seen as rows (S, spatial) by columns (R, reduced)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from cinnpy.errors import InputError

UNBOUNDED = 2**31 - 1
AXES = ("rows", "cols")
SMALL = ((2, 127), (128, 511), (512, 1023), (1024, 2047), (2048, 4095))
LARGE = ((4096, 8191), (8192, 16383), (16384, 32767))
BESIDE_LARGE = ((2, 511), (512, 1023))
EVERY_RANGE = ((1, 1), *SMALL, *LARGE, (32768, UNBOUNDED))

Range = tuple[int, int]


@dataclass(frozen=True)
class Dimension:
    """One range of a bucket, with inclusive bounds. Each size of a static one gets a kernel."""

    kind: str  # S or R
    low: int
    high: int
    dynamic: bool = True

    def __post_init__(self) -> None:
        typed = type(self.low) is type(self.high) is int and type(self.dynamic) is bool
        if self.kind not in ("S", "R") or not typed or not 0 <= self.low <= self.high <= UNBOUNDED:
            raise InputError(
                f"a dimension is S or R with bounds from 0 to {UNBOUNDED}, low first; not {self!r}"
            )

    def __str__(self) -> str:
        return f"{self.low}+" if self.high == UNBOUNDED else f"{self.low}-{self.high}"


Bucket = tuple[Dimension, ...]


def bucket(rows: Range, cols: Range, dynamic: Sequence[str] = AXES) -> Bucket:
    """The shapes within these inclusive ranges."""
    if odd := set(dynamic) - set(AXES):
        raise InputError(f"dynamic names rows, cols, both or neither; not {min(odd)!r}")
    return Dimension("S", *rows, "rows" in dynamic), Dimension("R", *cols, "cols" in dynamic)


def holds(where: Bucket, rows: int, cols: int) -> bool:
    """Return whether a bucket holds a shape. With no R dimension, all cells count as spatial."""
    shape = (rows * cols,) if len(where) == 1 else (rows, cols)
    return len(where) == len(shape) and all(
        d.low <= n and (n <= d.high or d.high == UNBOUNDED)
        for d, n in zip(where, shape, strict=True)
    )


def paddle_grid(dynamic: Sequence[str] = AXES, large: bool = True) -> list[Bucket]:
    """CINN's 25 small buckets, and its 12 with one large side."""
    areas = [(SMALL, SMALL), *([(BESIDE_LARGE, LARGE), (LARGE, BESIDE_LARGE)] if large else [])]
    return [bucket(rows, cols, dynamic) for area in areas for rows, cols in product(*area)]


def grid(
    rows: Range = (1, UNBOUNDED), cols: Range = (1, UNBOUNDED), dynamic: Sequence[str] = AXES
) -> list[Bucket]:
    """CINN's grid, extended to put each shape in exactly one bucket, and cut to these ranges."""
    known, window = paddle_grid(dynamic), bucket(rows, cols)
    rest = [
        bucket(s, r, dynamic)
        for s, r in product(EVERY_RANGE, repeat=2)
        if not any(holds(b, s[0], r[0]) for b in known)
    ]
    return [
        tuple(
            replace(d, low=max(d.low, w.low), high=min(d.high, w.high))
            for d, w in zip(each, window, strict=True)
        )
        for each in known + rest
        if all(d.low <= w.high and w.low <= d.high for d, w in zip(each, window, strict=True))
    ]

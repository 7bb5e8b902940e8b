"""The shapes at which a bucket's configs are timed, and how much each counts."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cinnpy.errors import InputError
from cinnpy.tabular.reader import plain_name, read_table
from cinnpy.tile_config.buckets import UNBOUNDED, Bucket, Dimension, holds
from cinnpy.tile_config.sketches import Program

Shape = tuple[int, int]
VALUE_WEIGHT = 0.05  # Of each size of a dynamic dimension, as in CINN's search.
STATIC_SIZES = 3  # Each size of a static dimension needs a build of its own.


@dataclass(frozen=True)
class Objective:
    """A program, and the shapes that matter for it.

    A config's score is the weighted mean of its times at some shapes, the same for all configs.

    The shapes are drawn from `histogram` where the bucket holds any of it, and otherwise one
    dimension at a time, by `weights`: for each dimension, one for each size in its range.
    """

    program: Program
    weights: Sequence[Sequence[float]] | None = None
    histogram: Mapping[Shape, float] | None = None
    probability: float = 1.0
    most_shapes: int = 8

    def shapes(self, where: Bucket) -> dict[Shape, float]:
        """Return the shapes at which a bucket's configs are timed, with their weights."""
        if self.most_shapes < 1 or not self.probability > 0:
            raise InputError("an objective needs at least one shape, and a positive probability")
        rng = np.random.default_rng(1)
        if seen := {s: n for s, n in (self.histogram or {}).items() if n > 0 and holds(where, *s)}:
            if len(seen) <= self.most_shapes:
                return seen
            picks = rng.choice(
                len(seen), self.most_shapes, p=np.divide(list(seen.values()), sum(seen.values()))
            )
            return dict(Counter(list(seen)[pick] for pick in picks))
        if self.weights is not None and len(self.weights) != len(where):
            raise InputError(f"weights needs one sequence for each of the {len(where)} dimensions")
        odds = [
            self._odds(d, None if self.weights is None else self.weights[n])
            for n, d in enumerate(where)
        ]
        count = min(
            max(math.floor(self.probability * math.prod(o.sum() for o in odds)), 1),
            self.most_shapes,
        )
        sizes = []
        for d, weights in zip(where, odds, strict=True):
            drawn = max(d.low, 1) + rng.choice(len(weights), count, p=weights / weights.sum())
            sizes.append((drawn if d.dynamic else np.resize(drawn[:STATIC_SIZES], count)).tolist())
        return dict(Counter(zip(*sizes, strict=True)))

    def _odds(self, d: Dimension, given: Sequence[float] | None) -> np.ndarray:
        # An unbounded range is sampled over its first octave.
        length = (2 * d.low - 1 if d.high == UNBOUNDED else d.high) - max(d.low, 1) + 1
        if given is None:
            return np.full(length, VALUE_WEIGHT if d.dynamic else 1 / length) * (1 + 1e-12)
        odds = np.asarray(given, float)
        if odds.shape != (length,) or not (
            np.isfinite(odds).all() and odds.min() >= 0 and odds.sum() > 0
        ):
            raise InputError(
                f"the range {d} needs {length} weights, none negative "
                f"and not all 0; it got {odds.size}"
            )
        return odds


def read_histogram(path: str | Path) -> dict[Shape, float]:
    """Read a table with the columns rows, cols and count. Without count, each row counts once."""
    table = read_table(path, lambda name: name == "rows")
    names = [plain_name(name) for name in table.names]
    if (names.count("rows"), names.count("cols")) != (1, 1) or names.count("count") > 1:
        raise InputError(f"{path} needs a header with the columns rows, cols and count, once each")
    if "count" not in names and (odd := set(names) - {"rows", "cols", ""}):
        raise InputError(f"{path} has a column {min(odd)!r}; if it holds counts, call it count")
    histogram: dict[Shape, float] = {}
    for row in table.rows:
        rows = table.whole_number(row, table.cell(row, names.index("rows")))
        cols = table.whole_number(row, table.cell(row, names.index("cols")))
        if rows is None or cols is None or min(rows, cols) < 1:
            raise table.error(row, "rows and cols must be integers from 1 up")
        count = table.count(row, table.cell(row, names.index("count"))) if "count" in names else 1
        if not isinstance(count, int | float) or not 0 <= count < math.inf:
            raise table.error(row, f"count must be a number from 0 up, not {count!r}")
        # As a float whatever its spelling, since a search's key holds the weights as text.
        histogram[rows, cols] = histogram.get((rows, cols), 0) + float(count)
    if not histogram:
        raise InputError(f"{path} has no shape under its header")
    table.warn_of_skipped()
    return histogram

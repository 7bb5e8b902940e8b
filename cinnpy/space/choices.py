"""The values that a group of knobs may take together, as the rows of a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from cinnpy.space.template import row_keys

ROUND_FACTORS = (2, 4, 8, 16, 32, 64)  # Worth trying even where they do not divide.
MOST_PADDING = 1.25
PADDED_SHARE = 0.25  # Of samples, where the extent has enough divisors of its own.
NEIGHBOUR_TRIES = 6


@dataclass(frozen=True, eq=False)
class Choice:
    """Some knobs, the rows of values that they may take, and how often each is drawn."""

    knobs: tuple[str, ...]
    rows: np.ndarray
    weights: np.ndarray
    usual: tuple[int, ...] = ()  # What a person would pick; the manual schedule stays near it.
    jumps: float = 0.0  # The share of mutations that go to any row, and not to a near one.

    @cached_property
    def _cumulative(self) -> np.ndarray:
        return np.cumsum(self.weights) / self.weights.sum()

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.sort(row_keys(self.rows))

    @cached_property
    def _levels(self) -> list[np.ndarray]:
        return [np.unique(column) for column in self.rows.T]

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.rows[np.searchsorted(self._cumulative[:-1], rng.random(count))]

    def allows(self, rows: np.ndarray) -> np.ndarray:
        keys = row_keys(rows)
        return self._keys[np.searchsorted(self._keys[:-1], keys)] == keys

    def neighbours(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A nearby row for each; a random one where a few tries find none."""
        result = self.sample(len(rows), rng)
        # All the tries are made at once, and each row takes its first that is allowed.
        starts = rows.repeat(NEIGHBOUR_TRIES, axis=0)
        moved = self._move(starts, rng)
        is_found = self.allows(moved) & (moved != starts).any(axis=1)
        is_found = is_found.reshape(len(rows), NEIGHBOUR_TRIES)
        (stepping,) = np.nonzero(is_found.any(axis=1) & (rng.random(len(rows)) >= self.jumps))
        result[stepping] = moved[stepping * NEIGHBOUR_TRIES + is_found[stepping].argmax(axis=1)]
        return result

    def _move(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Step one knob up or down, and half the time let another make up for it."""
        moved, count = rows.copy(), len(rows)
        changed, other = rng.integers(len(self.knobs), size=(2, count))
        steps = rng.geometric(0.5, count) * np.where(rng.random(count) < 0.5, -1, 1)
        for column, levels in enumerate(self._levels):
            here = changed == column
            place = np.searchsorted(levels, rows[here, column]) + steps[here]
            moved[here, column] = levels[np.clip(place, 0, len(levels) - 1)]
        pay = np.flatnonzero((changed != other) & (rng.random(count) < 0.5))
        ratio = rows[pay, changed[pay]] / np.maximum(moved[pay, changed[pay]], 1)
        moved[pay, other[pay]] = np.round(rows[pay, other[pay]] * ratio)
        return moved


def one_of(knob: str, values: Sequence[int], usual: int) -> Choice:
    rows = np.unique(values).reshape(-1, 1)
    return Choice((knob,), rows, np.ones(len(rows)), (usual,))


def any_of(knob: str, values: np.ndarray) -> Choice:
    """For a knob of which nothing is known: a far value may be as much like it as a near one."""
    rows = np.unique(values).reshape(-1, 1)
    return Choice((knob,), rows, np.ones(len(rows)), jumps=0.5)


@dataclass(frozen=True)
class Level:
    """One factor of a tiling."""

    most: int = 1 << 30
    lean: float = 0.0  # Samples favour a factor f by f ** lean.
    extras: tuple[int, ...] = ROUND_FACTORS  # Allowed beside the divisors.
    only_extras: bool = False
    usual: int = 1


def tiling(knobs: Sequence[str], extent: int, levels: Sequence[Level]) -> Choice:
    """The inner factors of a split, outermost first: exact ones, and those that pad a little."""
    return Choice(
        tuple(knobs), *_tilings(extent, tuple(levels)), tuple(level.usual for level in levels)
    )


@lru_cache(maxsize=1024)
def _tilings(extent: int, levels: tuple[Level, ...]) -> tuple[np.ndarray, np.ndarray]:
    partial: list[tuple[tuple[int, ...], int]] = [((), 1)]
    for level in reversed(levels):
        partial = [
            ((factor, *factors), size * factor)
            for factors, size in partial
            for factor in _factors(extent, size, level)
        ]
    rows = np.array([factors for factors, _ in partial])
    weights = np.prod(rows ** np.array([level.lean for level in levels], float), axis=1)
    exact = extent % rows.prod(axis=1) == 0
    if exact.any() and not exact.all():
        share = max(PADDED_SHARE, 1 - len(divisors(extent)) / 8)
        weights[~exact] *= min(
            1, share / (1 - share) * weights[exact].sum() / weights[~exact].sum()
        )
    return rows, weights


@lru_cache(maxsize=1 << 16)
def _factors(extent: int, inner: int, level: Level) -> list[int]:
    """The factors that can stand around a tile of `inner` cells."""
    left = -(-extent // inner)

    def padding(factor: int) -> float:
        return -(-left // factor) * factor * inner / extent

    extras = [f for f in level.extras if f <= level.most and padding(f) <= MOST_PADDING]
    own = [] if level.only_extras and extras else [f for f in divisors(left) if f <= level.most]
    return sorted({*extras, *own})


@lru_cache(maxsize=1 << 12)
def divisors(number: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})

"""The model that guides the search in a bucket, and remembers the buckets before it."""

from collections.abc import Sequence

import numpy as np

from cinnpy.models import CostModel
from cinnpy.models.task import MOST_REMEMBERED, fit_correction, speed_labels
from cinnpy.space import Candidates


class BucketGuide:
    """One Gaussian process over knobs and shapes together. A cost model's score is its hint."""

    def __init__(self, prior: CostModel) -> None:
        self.prior = prior
        self._earlier: list[tuple[np.ndarray, np.ndarray]] = []  # Each bucket's rows and labels.
        self._rows: dict[int, np.ndarray] = {}
        self._times: dict[int, float] = {}
        self._beliefs: dict[int, tuple[float, float]] = {}

    def enter(self, candidates: Candidates, knobs: np.ndarray, shape: Sequence[float]) -> None:
        """Move on to a bucket: its candidates, their configs' values, and its usual shape."""
        if self._times:
            self._earlier.append(self._current())
        hints = np.asarray(self.prior.predict(candidates), float)
        inputs = np.log2(np.hstack([knobs, np.tile(shape, (len(knobs), 1))])) / 1.5
        self._rows = dict(
            zip(
                candidates.keys.tolist(),
                np.column_stack([inputs, hints - hints.max()]),
                strict=True,
            )
        )
        self._times = {}
        self._learn()

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        self._times |= zip(candidates.keys.tolist(), seconds.tolist(), strict=True)
        self._learn()

    def predict(self, candidates: Candidates) -> np.ndarray:
        return np.array([self._beliefs[key][0] for key in candidates.keys.tolist()])

    def uncertainty(self, candidates: Candidates) -> np.ndarray:
        return np.array([self._beliefs[key][1] for key in candidates.keys.tolist()])

    def _current(self) -> tuple[np.ndarray, np.ndarray]:
        seconds = np.array(list(self._times.values()))
        return np.array([self._rows[key] for key in self._times]), speed_labels(
            seconds, np.fmin.reduce(seconds)
        )

    def _learn(self) -> None:
        rows = np.array(list(self._rows.values()))
        mean, spread = rows[:, -1], np.zeros(len(rows))
        if known := [*self._earlier, *([self._current()] if self._times else [])]:
            seen, labels = (np.concatenate(part) for part in zip(*known, strict=True))
            recent = slice(-MOST_REMEMBERED, None)
            process = fit_correction(seen[recent, :-1], seen[recent, -1:], labels[recent])
            mean, spread = process.predict(rows[:, :-1], rows[:, -1:])
        self._beliefs = dict(zip(self._rows, zip(mean, spread, strict=True), strict=True))

"""The search's model for tables of knobs, which have no program to take features from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from cinnpy.models.first_guess import FirstGuess
from cinnpy.models.gaussian_process import GaussianProcess, Hyperparameters, Points, choose_points
from cinnpy.models.histories import TaskHistory, add_results, speed_scores
from cinnpy.models.priors import PriorScores
from cinnpy.space import Candidates, Table
from cinnpy.space.table import Level, are_numbers

Scorer = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # Rows to scores and their stds.

TRUSTING_TRIALS, TRUSTED_EVERY = 24, 3  # After so many trials, only every third fit uses priors.
SLOW_SHARE = 0.3  # How slow the slowest are says little about the fastest, so they count as equal.
PRIOR_SCALE = 4  # As inputs, the priors' scores should vary by about 1, like the knobs.
MOST_POINTS = 128  # So that a trial costs the search the same, however many came before it.
REFIT_GROWTH = 1.2  # Hyperparameters are fitted again once the results have grown by this factor.

# For a described space. These were chosen on half of gpu-spaces, where they beat fitted ones.
GUESSED = Hyperparameters(lengths=1.0, signal=0.2**2, noise=0.035**2, slope=0.67**2)
KNOB_LENGTH = 1.5  # So a config's knobs count for less than its place by features.
# From the fastest config's score to the slowest's: as measured, and as guessed.
RANK_SPAN, PRIOR_SPAN = 0.5, 0.7


class KnobModel:
    """A Gaussian process over one table's knobs, which learns how far to trust each prior.

    With a `guess`, the configs are described. The process then starts from that model's scores,
    and sees the features too: one slow result warns it off all configs with such loops.

    Priors find their own favourites soon, and then hide a peak that only this task has. So after a
    while, most rounds do without them.
    """

    def __init__(
        self, table: Table, priors: Sequence[PriorScores] = (), guess: FirstGuess | None = None
    ) -> None:
        self.priors, self.guess = priors, guess
        self.histories: dict[str, TaskHistory] = {}
        self._coordinates = [_coordinates(levels) for levels in table.levels]
        self._size_terms = _size_terms(table)
        self._width = sum(each.shape[1] for each in self._coordinates) + 1
        self._fits = 0
        self._fitted: dict[bool, tuple[int, Hyperparameters]] = {}  # With priors, and without.
        self._scorer: Scorer | None = None  # It is fitted when it is next needed.
        self._last: tuple[Candidates, tuple[np.ndarray, np.ndarray]] | None = None

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        """Keep new results. NaN stands for a failure."""
        add_results(self.histories, candidates, seconds, self._rows)
        self._scorer = self._last = None

    def predict(self, candidates: Candidates) -> np.ndarray:
        """Return each config's score, which is about 1 for the best so far."""
        return self._scores(candidates)[0].copy()

    def uncertainty(self, candidates: Candidates) -> np.ndarray:
        """Return each score's standard deviation."""
        return self._scores(candidates)[1].copy()

    def _scores(self, candidates: Candidates) -> tuple[np.ndarray, np.ndarray]:
        if self._last is None or self._last[0] is not candidates:
            self._scorer = self._scorer or self._fit()
            self._last = candidates, self._scorer(self._rows(candidates))
        return self._last[1]

    def _rows(self, candidates: Candidates) -> np.ndarray:
        """Return the knobs' coordinates and the size; each prior's score; and the guess's place."""
        columns = candidates.configs.values.T
        knobs = [each[values] for each, values in zip(self._coordinates, columns, strict=True)]
        size = sum(each[values] for each, values in zip(self._size_terms, columns, strict=True))
        guessed = [self.guess(candidates), self.guess.places(candidates)] if self.guess else []
        return np.column_stack([*knobs, size, *(p(candidates) for p in self.priors), *guessed])

    def _split(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.hsplit(rows, [self._width, self._width + len(self.priors) + bool(self.guess)])

    def _fit(self) -> Scorer:
        if not self.histories:
            return lambda rows: (self._split(rows)[1].sum(axis=1), np.zeros(len(rows)))
        (history,) = self.histories.values()
        self._fits += 1
        count = len(history.rows)
        uses_priors = count < TRUSTING_TRIALS or self._fits % TRUSTED_EVERY == 0
        if self.guess and uses_priors:
            return self._fit_guessed(history)
        uses_priors &= bool(self.priors)

        def encode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            knobs, priors, _ = self._split(rows)
            priors = priors if uses_priors else priors[:, :0]
            return np.hstack([knobs, PRIOR_SCALE * priors]), priors

        def fit(seen: Points, targets: np.ndarray) -> GaussianProcess:
            last_count, settings = self._fitted.get(uses_priors, (0, GUESSED))
            if count < REFIT_GROWTH * last_count:
                return GaussianProcess.given(seen, targets, settings)
            process = GaussianProcess.fit(seen, targets)
            self._fitted[uses_priors] = count, process.settings
            return process

        floor = np.quantile(speed_scores(history.seconds), SLOW_SHARE)
        return fit_speeds(history, encode, floor, fit, MOST_POINTS)

    def _fit_guessed(self, history: TaskHistory) -> Scorer:
        """Fit to the results' ranks, which look alike whether a space spans 2 times or 200."""
        ranks = rankdata(speed_scores(history.seconds)) / len(history.rows)
        targets = 1 - RANK_SPAN * (1 - np.maximum(ranks, SLOW_SHARE))
        kept = choose_points(targets, MOST_POINTS)

        def points(rows: np.ndarray) -> tuple[Points, np.ndarray]:
            knobs, priors, places = self._split(rows)
            inputs = np.hstack([knobs / (KNOB_LENGTH * np.sqrt(self._width)), places])
            # The slope along these is learned, so a guess that is the wrong way round is turned.
            lags = PRIOR_SPAN * (priors - 1)
            return Points(inputs, lags, np.ones(len(rows))), 1 + lags.mean(axis=1)

        seen, expected = points(history.matrix[kept])
        process = GaussianProcess.given(seen, targets[kept] - expected, GUESSED)

        def score(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            asked, expected = points(rows)
            mean, std = process.predict(asked)
            return expected + mean, std

        return score


def fit_speeds(
    history: TaskHistory,
    encode: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    floor: float,
    fit: Callable[[Points, np.ndarray], GaussianProcess],
    most_points: int,
) -> Scorer:
    """Fit a Gaussian process to the speeds less the priors' mean. Speeds below `floor` are raised.

    `encode` turns rows into the process's inputs, and a column of scores for each prior.
    """

    def mean_of(priors: np.ndarray) -> np.ndarray:
        return priors.sum(axis=1) / max(priors.shape[1], 1)

    speeds = np.maximum(speed_scores(history.seconds), floor)
    kept = choose_points(speeds, most_points)
    inputs, priors = encode(history.matrix[kept])
    errors = speeds[kept] - mean_of(priors)
    offset, scale, centre = errors.mean(), max(errors.std(), 0.05), priors.mean(axis=0)

    def points(inputs: np.ndarray, priors: np.ndarray) -> Points:
        return Points(inputs, (priors - centre) / scale, np.ones(len(inputs)))

    process = fit(points(inputs, priors), (errors - offset) / scale)

    def score(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs, priors = encode(rows)
        mean, std = process.predict(points(inputs, priors))
        return mean_of(priors) + offset + scale * mean, scale * std

    return score


def _coordinates(levels: Sequence[Level]) -> np.ndarray:
    """Return a row for each of a knob's values: its rank, and whether it is a power of two."""
    if not are_numbers(levels):
        return np.eye(len(levels)) * 1.5
    ranks = np.arange(len(levels))
    is_round = np.array([isinstance(n, int) and n & (n - 1) == 0 for n in levels], float)
    columns = [column / column.std() for column in (ranks, is_round) if column.std() > 0]
    return np.array(columns).reshape(-1, len(levels)).T


def _size_terms(table: Table) -> list[np.ndarray]:
    """Return what each value of each knob adds to a config's *size*, which varies by about 1.

    The size is the logarithm of the product of the knobs that look like counts. Threads, tiles and
    unrolling multiply up to what a kernel asks of the device, and no one knob shows that.
    """

    def terms(levels: Sequence[Any]) -> np.ndarray:
        is_count = len(levels) > 2 and are_numbers(levels) and min(levels) > 0
        return np.log(np.array(levels, float)) if is_count else np.zeros(len(levels))

    logarithms = [terms(levels) for levels in table.levels]
    spread = np.sqrt(sum(each.var() for each in logarithms))
    return [each / (spread or 1) for each in logarithms]

"""A Gaussian process: a regression for one task's few results, which says how unsure it is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

# Log-normal priors on the variances, as (mean, standard deviation), in units of the targets' own.
SIGNAL, NOISE, SLOPE = (-0.5, 1.0), (-3.5, 1.5), (-1.0, 1.0)
LENGTH_SPREAD = 0.6
STEPS = 25
MOST_POINTS = 400  # A fit costs the cube of this.
MOST_INPUTS = 32  # A task's few results cannot weigh more features.


class Points(NamedTuple):
    """The inputs of a Gaussian process. Each array has a row for each point."""

    inputs: np.ndarray  # They should vary by about 1.
    lines: np.ndarray  # What the targets may follow in a straight line, such as a prior's score.
    level: np.ndarray  # How far the one constant that all targets share may move this one.


class Hyperparameters(NamedTuple):
    """How far apart inputs may be and still have like targets, and the variance of each part."""

    lengths: np.ndarray | float
    signal: float
    noise: float
    slope: float

    def covariance(self, a: Points, b: Points) -> np.ndarray:
        """Return the covariance of each of `a` with each of `b`, without the noise."""
        found = _matern(a.inputs / self.lengths, b.inputs / self.lengths)[0]
        found *= self.signal
        found += np.c_[self.slope * a.lines, a.level] @ np.c_[b.lines, b.level].T
        return found


@dataclass(frozen=True)
class GaussianProcess:
    """targets = a constant + a linear function + a smooth function of the inputs + noise.

    The targets should lie around 0, and vary by about 1.
    """

    seen: Points
    settings: Hyperparameters
    factor: np.ndarray
    weights: np.ndarray

    @staticmethod
    def fit(
        seen: Points, y: np.ndarray, noise_prior: tuple[float, float] = NOISE
    ) -> "GaussianProcess":
        """Choose the variances and the inputs' length scales that make these targets likeliest."""
        inputs, width = seen.inputs, seen.inputs.shape[1]
        lines, levels = seen.lines @ seen.lines.T, np.outer(seen.level, seen.level)
        priors = np.array(
            [
                SIGNAL,
                noise_prior,
                SLOPE,
                *[(0.5 * np.log(max(width, 1)) + 0.5, LENGTH_SPREAD)] * width,
            ]
        )

        def covariance(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
            (signal, noise, slope), scaled = np.exp(logs[:3]), inputs / np.exp(logs[3:])
            smooth, gradient = _matern(scaled, scaled)
            whole = signal * smooth + slope * lines + (noise + 1e-6) * np.eye(len(y)) + levels
            return whole, signal * smooth, signal * gradient, scaled

        def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
            """Return the negative log posterior of the hyperparameters, and its gradient."""
            whole, smooth, gradient, scaled = covariance(logs)
            factor = cho_factor(whole, lower=True, check_finite=False)
            inverse = cho_solve(factor, np.eye(len(y)), check_finite=False)
            weights, surprise = inverse @ y, (logs - priors[:, 0]) / priors[:, 1]
            pull = inverse - np.outer(weights, weights)
            along = pull * gradient
            by_length = along.sum(axis=0) @ scaled**2 - (scaled * (along @ scaled)).sum(axis=0)
            by_variance = [
                (pull * smooth).sum(),
                np.trace(pull) * np.exp(logs[1]),
                (pull * lines).sum() * np.exp(logs[2]),
            ]
            value = y @ weights / 2 + np.log(np.diag(factor[0])).sum() + surprise @ surprise / 2
            return value, np.append(np.divide(by_variance, 2), by_length) + surprise / priors[:, 1]

        bounds = [(mean - 4 * spread, mean + 4 * spread) for mean, spread in priors]
        logs = minimize(
            loss,
            priors[:, 0],
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxfun": STEPS},
        ).x
        signal, noise, slope = np.exp(logs[:3])
        return GaussianProcess.given(
            seen, y, Hyperparameters(np.exp(logs[3:]), signal, noise, slope)
        )

    @staticmethod
    def given(seen: Points, y: np.ndarray, settings: Hyperparameters) -> "GaussianProcess":
        """Return the process with these hyperparameters, which takes far less time than a fit."""
        whole = settings.covariance(seen, seen) + (settings.noise + 1e-6) * np.eye(len(y))
        factor = np.linalg.cholesky(whole)
        return GaussianProcess(seen, settings, factor, cho_solve((factor, True), y))

    def predict(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected targets, and their standard deviations without the noise."""
        settings, between = self.settings, self.settings.covariance(points, self.seen)
        explained = solve_triangular(self.factor, between.T, lower=True, check_finite=False)
        before = settings.signal + settings.slope * (points.lines**2).sum(axis=1) + points.level**2
        variance = before - (explained**2).sum(axis=0)
        return between @ self.weights, np.sqrt(np.maximum(variance, 0))


def choose_points(scores: np.ndarray, most: int = MOST_POINTS) -> np.ndarray:
    """Return the positions of the results to fit: all, or the best half and a spread of others."""
    kept = np.argsort(-scores, kind="stable")
    if len(kept) <= most:
        return kept
    half = most // 2
    return np.append(kept[:half], kept[np.linspace(half, len(kept) - 1, half).astype(int)])


def choose_inputs(
    seen: np.ndarray, importances: np.ndarray | None, errors: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from rows of features to a process's inputs, which are some of them.

    Half are the most important ones, and half those that correlate most with the errors.
    """
    varied = np.flatnonzero(np.ptp(seen, axis=0) > 0)
    ranks = pd.DataFrame(seen[:, varied]).rank().to_numpy()
    merits = [np.abs((errors - errors.mean()) @ ranks) / ranks.std(axis=0)]
    if importances is not None:
        merits.insert(0, np.pad(importances, (0, seen.shape[1] - len(importances)))[varied])
    orders = [np.argsort(-each, kind="stable") for each in merits]
    chosen = varied[pd.unique(np.column_stack(orders).ravel())[:MOST_INPUTS]]
    # Features span orders of magnitude, each around a size of its own.
    sizes = np.abs(seen[:, chosen])
    unit = np.maximum(np.median(sizes, axis=0), 0.1 * sizes.mean(axis=0))
    spread = np.maximum(np.arcsinh(seen[:, chosen] / unit).std(axis=0), 0.2)
    return lambda rows: np.nan_to_num(np.arcsinh(rows[:, chosen] / unit) / spread)


def _matern(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Matérn 3/2 kernel, and what multiplies a squared difference in its derivative."""
    squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    distance = np.sqrt(3 * np.maximum(squares, 0))
    decay = np.exp(-distance)
    return (1 + distance) * decay, 3 * decay

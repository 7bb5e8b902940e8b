"""A Gaussian process, for the few measurements of one task. It knows what it does not know."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

# Log-normal beliefs, as (centre, spread), about the variances in units of the labels' own.
SIGNAL, NOISE, SLOPE = (-0.5, 1.0), (-3.5, 1.5), (-1.0, 1.0)
LENGTH_SPREAD = 0.6
STEPS = 25


class Points(NamedTuple):
    """Where a process is fitted or asked. Each array has a row for each point."""

    inputs: np.ndarray  # They should vary by about 1.
    lines: np.ndarray  # What the labels may follow in a straight line, such as a prior's opinion.
    level: np.ndarray  # How far the one constant that all labels share may move this one.


@dataclass(frozen=True)
class GaussianProcess:
    """labels = a constant + a linear function + a smooth function of the inputs + noise.

    The labels should lie around 0, and vary by about 1.
    """

    seen: Points
    lengths: np.ndarray
    signal: float
    noise: float
    slope: float
    factor: np.ndarray
    weights: np.ndarray

    @staticmethod
    def fit(
        seen: Points, y: np.ndarray, noise_belief: tuple[float, float] = NOISE
    ) -> "GaussianProcess":
        """With the variances and the inputs' lengths that make these labels likeliest."""
        inputs, width = seen.inputs, seen.inputs.shape[1]
        lines, levels = seen.lines @ seen.lines.T, np.outer(seen.level, seen.level)
        beliefs = np.array(
            [
                SIGNAL,
                noise_belief,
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
            """The negative log posterior of the hyperparameters, and its gradient."""
            whole, smooth, gradient, scaled = covariance(logs)
            factor = cho_factor(whole, lower=True, check_finite=False)
            inverse = cho_solve(factor, np.eye(len(y)), check_finite=False)
            weights, doubt = inverse @ y, (logs - beliefs[:, 0]) / beliefs[:, 1]
            pull = inverse - np.outer(weights, weights)
            along = pull * gradient
            by_length = along.sum(axis=0) @ scaled**2 - (scaled * (along @ scaled)).sum(axis=0)
            by_variance = [
                (pull * smooth).sum(),
                np.trace(pull) * np.exp(logs[1]),
                (pull * lines).sum() * np.exp(logs[2]),
            ]
            value = y @ weights / 2 + np.log(np.diag(factor[0])).sum() + doubt @ doubt / 2
            return value, np.append(np.divide(by_variance, 2), by_length) + doubt / beliefs[:, 1]

        bounds = [(mean - 4 * spread, mean + 4 * spread) for mean, spread in beliefs]
        logs = minimize(
            loss,
            beliefs[:, 0],
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxfun": STEPS},
        ).x
        factor = np.linalg.cholesky(covariance(logs)[0])
        signal, noise, slope = np.exp(logs[:3])
        weights = cho_solve((factor, True), y)
        return GaussianProcess(seen, np.exp(logs[3:]), signal, noise, slope, factor, weights)

    def predict(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The expected labels, and their standard deviations without the noise."""
        seen = self.seen
        smooth = _matern(points.inputs / self.lengths, seen.inputs / self.lengths)[0]
        between = self.signal * smooth + self.slope * points.lines @ seen.lines.T
        between += np.outer(points.level, seen.level)
        explained = solve_triangular(self.factor, between.T, lower=True, check_finite=False)
        before = self.signal + self.slope * (points.lines**2).sum(axis=1) + points.level**2
        variance = before - (explained**2).sum(axis=0)
        return between @ self.weights, np.sqrt(np.maximum(variance, 0))


def _matern(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Matérn 3/2 kernel, and what multiplies a squared difference in its derivative."""
    squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    distance = np.sqrt(3 * np.maximum(squares, 0))
    decay = np.exp(-distance)
    return (1 + distance) * decay, 3 * decay

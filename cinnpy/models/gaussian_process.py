"""A Gaussian process, for the few measurements of one task. It knows what it does not know."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

# Log-normal beliefs, as (centre, spread), about the variances in units of the labels' own.
SIGNAL, NOISE, SLOPE = (-0.5, 1.0), (-3.5, 1.5), (-1.0, 1.0)
LENGTH_SPREAD = 0.6
STEPS = 25


@dataclass(frozen=True)
class GaussianProcess:
    """labels = a linear function of the opinions + a smooth function of the inputs + noise.

    Inputs should vary by about 1. Opinions are the priors' scores, on the labels' scale; until
    there is evidence against it, their mean is believed.
    """

    inputs: np.ndarray
    opinions: np.ndarray
    lengths: np.ndarray
    signal: float
    slope: float
    factor: np.ndarray
    weights: np.ndarray
    offset: float
    scale: float
    opinion_centre: np.ndarray

    @staticmethod
    def fit(inputs: np.ndarray, opinions: np.ndarray, labels: np.ndarray) -> "GaussianProcess":
        residuals = labels - _belief(opinions)
        offset, scale, centre = residuals.mean(), max(residuals.std(), 0.05), opinions.mean(axis=0)
        y, h = (residuals - offset) / scale, (opinions - centre) / scale
        lines, width = h @ h.T, inputs.shape[1]
        beliefs = np.array(
            [SIGNAL, NOISE, SLOPE, *[(0.5 * np.log(max(width, 1)) + 0.5, LENGTH_SPREAD)] * width]
        )

        def covariance(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
            (signal, noise, slope), scaled = np.exp(logs[:3]), inputs / np.exp(logs[3:])
            smooth, gradient = _matern(scaled, scaled)
            whole = signal * smooth + slope * lines + (noise + 1e-6) * np.eye(len(y)) + 1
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
        signal, _, slope = np.exp(logs[:3])
        return GaussianProcess(
            inputs,
            h,
            np.exp(logs[3:]),
            signal,
            slope,
            factor,
            cho_solve((factor, True), y),
            offset,
            scale,
            centre,
        )

    def predict(self, inputs: np.ndarray, opinions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The expected labels, and their standard deviations."""
        h = (opinions - self.opinion_centre) / self.scale
        smooth = _matern(inputs / self.lengths, self.inputs / self.lengths)[0]
        between = self.signal * smooth + self.slope * h @ self.opinions.T + 1
        explained = solve_triangular(self.factor, between.T, lower=True, check_finite=False)
        variance = self.signal + self.slope * (h**2).sum(axis=1) + 1 - (explained**2).sum(axis=0)
        mean = _belief(opinions) + self.offset + self.scale * (between @ self.weights)
        return mean, self.scale * np.sqrt(np.maximum(variance, 0))


def _belief(opinions: np.ndarray) -> np.ndarray:
    return opinions.sum(axis=1) / max(opinions.shape[1], 1)


def _matern(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Matérn 3/2 kernel, and what multiplies a squared difference in its derivative."""
    squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    distance = np.sqrt(3 * np.maximum(squares, 0))
    decay = np.exp(-distance)
    return (1 + distance) * decay, 3 * decay

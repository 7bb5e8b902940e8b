"""A few small multilayer perceptrons, in NumPy, whose predictions are averaged.

Trees draw steps and perceptrons draw slopes, so their errors differ, and their mean beats either.
Each member is trained without its own share of the tasks. That gives honest errors to calibrate
with at no extra cost, and the members disagree most where the training data is thin.

All members are trained at once, so every array of weights has the members as its first axis.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from cinnpy.models.boosting import LARGEST_ERROR
from cinnpy.models.examples import Examples

WIDTHS = (64, 32)  # Of the hidden layers.
TASKS_IN_BATCH, ROWS_OF_TASK = 8, 16
# Training steps, interpolated from the number of rows.
ROWS, STEPS = (800, 10_000, 100_000, 400_000), (100, 1200, 1200, 4000)
RATE, DECAY = 4e-3, 0.4  # Of AdamW.
LARGEST_INPUT = 5  # In standard deviations. Beyond the data, a slope must not run on for ever.
CHUNK = 2048  # Rows whose activations fit in the cache.


@dataclass(frozen=True)
class Scaling:
    """Turns features that span orders of magnitude into inputs that vary by about 1."""

    unit: np.ndarray  # A small value of each feature. Above it, the scale is logarithmic.
    centre: np.ndarray
    spread: np.ndarray

    @staticmethod
    def of(rows: np.ndarray) -> Scaling:
        """Return the scaling that suits these rows."""
        some = np.nan_to_num(rows[:: max(len(rows) // 5000, 1)]).astype(np.float32)
        small = [np.quantile(size[size > 0], 0.1) if size.any() else 1 for size in np.abs(some.T)]
        unit = np.array(small, np.float32)
        squashed = np.arcsinh(some / unit)
        return Scaling(unit, squashed.mean(axis=0), np.maximum(squashed.std(axis=0), 0.2))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' inputs. A missing value counts as the mean."""
        inputs = (np.arcsinh(rows.astype(np.float32) / self.unit) - self.centre) / self.spread
        return np.where(np.isnan(inputs), 0, inputs.clip(-LARGEST_INPUT, LARGEST_INPUT))


@dataclass(frozen=True)
class Perceptrons:
    """Perceptrons of one shape. `layers` holds each layer's weights and then its biases."""

    scaling: Scaling
    layers: tuple[np.ndarray, ...]

    @staticmethod
    def untrained(rows: np.ndarray, members: int, rng: np.random.Generator) -> Perceptrons:
        """Start with random weights, but a last layer of zeros, so that all predict 0."""
        layers = []
        for inputs, outputs in pairwise((rows.shape[1], *WIDTHS, 1)):
            size = 0 if outputs == 1 else inputs**-0.5
            layers.append(rng.uniform(-size, size, (members, inputs, outputs)).astype(np.float32))
            layers.append(np.zeros((members, 1, outputs), np.float32))
        return Perceptrons(Scaling.of(rows), tuple(layers))

    def __len__(self) -> int:
        return len(self.layers[0])

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return each member's prediction for each row, as an array of members x rows."""
        parts = np.array_split(rows, len(rows) // CHUNK + 1)
        outputs = [_forward(self.layers, self.scaling(part))[-1][:, :, 0] for part in parts]
        return np.concatenate(outputs, axis=1).astype(float)

    def trained(
        self, rows: np.ndarray, examples: Examples, rng: np.random.Generator
    ) -> Perceptrons:
        """Return the perceptrons after training on from their present weights, by AdamW."""
        steps = int(np.interp(len(rows), ROWS, STEPS))
        folds = examples.folds(len(self))
        shape = (steps, TASKS_IN_BATCH, ROWS_OF_TASK)
        drawn = [examples.draw(folds != member, shape, rng) for member in range(len(self))]
        # A frame's array lies column by column, and every batch would gather its rows cell by cell.
        inputs = np.ascontiguousarray(self.scaling(rows))
        layers = [each.copy() for each in self.layers]
        means, squares = ([np.zeros_like(each) for each in layers] for _ in range(2))
        for step, batch in enumerate(np.stack(drawn, axis=1), start=1):
            shift = rng.standard_normal((*batch.shape[:2], 1, inputs.shape[1]), np.float32)
            shifted = inputs.take(batch, axis=0)
            shifted += examples.task_noise * shift
            outputs = _forward(layers, shifted.reshape(len(self), -1, inputs.shape[1]))
            errors = outputs[-1].reshape(batch.shape) - examples.speedups[batch]
            gradients = _backward(
                layers, outputs, _loss_gradient(errors, examples.level_weights[batch])
            )
            rate = RATE * min(10 * step / steps, 1 - step / steps)  # Up quickly, and down slowly.
            unbiased = rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            for each, gradient, mean, square in zip(layers, gradients, means, squares, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient**2 - square)
                each -= unbiased * mean / (np.sqrt(square) + 1e-6) + rate * DECAY * each
        return replace(self, layers=tuple(layers))


def _forward(layers: tuple[np.ndarray, ...] | list[np.ndarray], inputs: np.ndarray) -> list:
    """Return the inputs, and each layer's outputs."""
    outputs = [inputs]
    for number in range(0, len(layers), 2):
        sums = outputs[-1] @ layers[number]
        sums += layers[number + 1]  # In place, since new arrays cost as much as the product.
        outputs.append(sums if number + 2 == len(layers) else np.maximum(sums, 0, out=sums))
    return outputs


def _backward(layers: list[np.ndarray], outputs: list, slope: np.ndarray) -> list[np.ndarray]:
    """Return the gradient of each of `layers`, from `slope`, that of the last outputs."""
    gradients: list[np.ndarray] = []
    slope = slope.reshape(outputs[-1].shape).astype(np.float32)
    for weights, inputs in zip(layers[-2::-2], outputs[-2::-1], strict=True):
        gradients[:0] = [inputs.mT @ slope, slope.sum(axis=1, keepdims=True)]
        if inputs is not outputs[0]:
            slope = slope @ weights.mT
            slope *= inputs > 0
    return gradients


def _loss_gradient(errors: np.ndarray, level_weights: np.ndarray) -> np.ndarray:
    """Return the gradient of the trees' loss. The errors' last axis runs over one task's rows."""
    middle = np.sort(errors)[..., ROWS_OF_TASK // 2 - 1 : ROWS_OF_TASK // 2 + 1]
    median = middle.mean(axis=-1, keepdims=True)  # np.median takes ten times as long.
    within = (errors - median).clip(-LARGEST_ERROR, LARGEST_ERROR)
    level = level_weights * errors.clip(-LARGEST_ERROR, LARGEST_ERROR)
    return within - within.mean(axis=-1, keepdims=True) + level

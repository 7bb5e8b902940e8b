"""What a model of features says of described configs, before any of them has been measured."""

from typing import Any

import numpy as np

from cinnpy.features.extraction import FeatureStore, WithFeatures
from cinnpy.models.histories import SPEED_POWER
from cinnpy.models.priors import speeds_elsewhere
from cinnpy.models.protocol import AnalyticalModel, checked_scores
from cinnpy.space import Candidates

# The model has learned other kernels' quirks along with the hardware's, and the formula has none.
FORMULA_SHARE = 0.3
TABLES_SHARE = 0.7  # If the model was trained on the same kernel, on whatever devices.
COMPONENTS = 12
FARTHEST = 5  # In standard deviations. One odd config must not set the scale of the others.


class FirstGuess:
    """Each config's score by a `FeatureModel` and the formula, and its place by its features.

    The places are the features' first principal components, which together vary by 1. Two configs
    whose places are near have loops that behave alike, however much their knobs differ.
    `usual` is a sample of the space. It sets those axes, and its fastest config scores 1.
    """

    def __init__(self, model: Any, usual: Candidates) -> None:
        self._model = model
        self._known: dict[int, np.ndarray] = {}  # A search meets the same configs again and again.
        usual = _walked_once(usual)
        self._best = self._log_speeds(usual).max()
        elsewhere = speeds_elsewhere(model.tables, usual)
        self._most = 1 if elsewhere is None else max(elsewhere.max(), 1e-3)
        features = np.nan_to_num(model.inputs_of(usual))
        # Features span orders of magnitude, each around a size of its own.
        sizes = np.abs(features)
        self._unit = np.maximum(np.median(sizes, axis=0), 0.1 * sizes.mean(axis=0)) + 1e-30
        squashed = np.arcsinh(features / self._unit)
        self._centre, self._spread = squashed.mean(axis=0), np.maximum(squashed.std(axis=0), 0.2)
        standard = self._standard(features)
        axes = np.linalg.svd(standard, full_matrices=False)[2][:COMPONENTS].T
        self._axes = axes / max(np.sqrt((standard @ axes).var(axis=0).sum()), 1)

    def __call__(self, candidates: Candidates) -> np.ndarray:
        """Return each config's score, as a prior of the model of knobs."""
        return self._rows(candidates)[:, 0]

    def places(self, candidates: Candidates) -> np.ndarray:
        """Return a row of coordinates for each config."""
        return self._rows(candidates)[:, 1:]

    def _rows(self, candidates: Candidates) -> np.ndarray:
        keys = candidates.keys.tolist()
        if new := candidates[np.array([key not in self._known for key in keys], bool)]:
            new = _walked_once(new)
            scores = np.exp(SPEED_POWER * (self._log_speeds(new) - self._best))
            if (elsewhere := speeds_elsewhere(self._model.tables, new)) is not None:
                scores = (1 - TABLES_SHARE) * scores + TABLES_SHARE * elsewhere / self._most
            places = self._standard(self._model.inputs_of(new)) @ self._axes
            self._known.update(zip(new.keys.tolist(), np.c_[scores, places], strict=True))
        return np.array([self._known[key] for key in keys])

    def _log_speeds(self, candidates: Candidates) -> np.ndarray:
        learned = checked_scores(self._model, candidates)
        return (1 - FORMULA_SHARE) * learned + FORMULA_SHARE * AnalyticalModel().predict(candidates)

    def _standard(self, features: np.ndarray) -> np.ndarray:
        squashed = np.arcsinh(np.nan_to_num(features) / self._unit)
        return ((squashed - self._centre) / self._spread).clip(-FARTHEST, FARTHEST)


def _walked_once(candidates: Candidates) -> Candidates:
    return WithFeatures.whole(candidates, FeatureStore(candidates, on_disk=False))

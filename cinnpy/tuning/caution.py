"""A model for a pick that no measurement will check.

The pretrained model learned from other tools' kernels, mostly on older GPUs. A search that may
follow it anywhere finds its blind spots, and only a measurement would show that. So this model adds
the roofline formula's score, and penalises unusual knob values.
"""

from dataclasses import dataclass

import numpy as np

from cinnpy.models import AnalyticalModel, FeatureModel
from cinnpy.space import Candidates, SearchSpace

PER_LOG_SECONDS, PER_UNUSUAL_LOG = 1.4, 0.2  # In the model's scores, which are log seconds.


@dataclass(frozen=True)
class CautiousModel:
    """A model's score, less the formula's log time and the knobs' distance from usual values."""

    model: FeatureModel
    space: SearchSpace

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        """Update the wrapped model with stored results."""
        self.model.update(candidates, seconds)

    def predict(self, candidates: Candidates) -> np.ndarray:
        """Return a score for each candidate; higher is a safer bet."""
        scores = self.model.predict(candidates)
        scores += PER_LOG_SECONDS * AnalyticalModel().predict(candidates)
        for template, rows, values in candidates.groups():
            if (family := self.space.family_of(template)) is None:
                continue
            for choice in family.choices:
                given = values[:, family.columns(choice)]
                distance = np.abs(np.log1p(given) - np.log1p(choice.usual)).sum(axis=1)
                scores[rows] -= PER_UNUSUAL_LOG * distance
        return scores

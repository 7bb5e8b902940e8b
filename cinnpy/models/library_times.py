"""What a vendor's library is expected to take for some calls, by a learned model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from cinnpy.errors import InputError
from cinnpy.features.extraction import extract_columns
from cinnpy.models.calibration import half_width
from cinnpy.models.feature_model import FeatureModel
from cinnpy.models.novelty import widenings
from cinnpy.models.registry import load_model
from cinnpy.space import Candidates
from cinnpy.space.routines import LIBRARY, Call
from cinnpy.targets import Target

HALF_WIDTH = half_width(0.9)


@dataclass(frozen=True)
class Time:
    """The estimated seconds of some calls together, with an interval of 90%."""

    seconds: float
    interval: tuple[float, float]
    unfamiliar: tuple[str, ...]  # What the calls have that the model was not trained on.
    uses_tensor_cores: bool


class LibraryTimes:
    """A model's estimates for some calls on one GPU, from which those of any sum of them follow."""

    def __init__(
        self, calls: Iterable[Call], gpu: Target, model: FeatureModel | str | Path | None = None
    ) -> None:
        model = _library_model(model)
        self._rows = {call: row for row, call in enumerate(dict.fromkeys(calls))}
        on_gpu = Candidates.of(call.on(gpu) for call in self._rows)
        self._tasks = on_gpu.which
        self._seconds, self._own_std = model.predict_seconds(on_gpu), model.uncertainty(on_gpu)
        self._task_std = model.learner_for(gpu.key).task_std
        self._on_tensor_cores = extract_columns(on_gpu, ["uses_matrix_units"]).to_numpy().ravel()
        # These two have an entry for each task.
        self._unfamiliar = [model.unfamiliar(on_gpu[rows]) for _, rows, _ in on_gpu.groups()]
        added = [[std for std, _ in widenings(each, model.card)] for each in on_gpu.templates]
        self._novelty_std = np.array([math.hypot(*stds) for stds in added])

    def of(self, calls: Iterable[Call]) -> Time:
        """Return the time of these calls one after another, with no wait for the host.

        The error has three parts. Each distinct call has its own, and each task has one, so those
        partly cancel: four tasks of equal time, each 20% off, make a sum that is 10% off. What an
        unfamiliar GPU or routine adds is common to them all, and does not cancel.
        """
        counts = Counter(self._rows[call] for call in calls)
        rows = list(counts)
        seconds = self._seconds[rows] * list(counts.values())
        total, tasks = float(seconds.sum()), self._tasks[rows]
        shares = seconds / total
        std = math.hypot(
            *shares * self._own_std[rows],
            *np.bincount(tasks, shares) * self._task_std,
            shares @ self._novelty_std[tasks],
        )
        reach = math.exp(HALF_WIDTH * std)
        new = dict.fromkeys(thing for task in tasks for thing in self._unfamiliar[task])
        on_tensor_cores = bool(self._on_tensor_cores[rows].any())
        return Time(total, (total / reach, total * reach), tuple(new), on_tensor_cores)


def _library_model(model: FeatureModel | str | Path | None) -> FeatureModel:
    if model is None:
        return _pretrained()
    model = load_model(model) if isinstance(model, str | Path) else model
    if not isinstance(model, FeatureModel) or LIBRARY not in model.features.split("+"):
        raise InputError("this needs a model of libraries' times, such as pretrained-library")
    return model


@cache
def _pretrained() -> FeatureModel:
    return load_model(f"pretrained-{LIBRARY}")

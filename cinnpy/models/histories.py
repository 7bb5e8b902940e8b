"""The results that a model's `update` was given, kept by task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cinnpy.errors import InputError
from cinnpy.space import Candidates
from cinnpy.space.template import Subject, task_of

SPEED_POWER = 0.5  # Between speed, which ignores the slow, and its logarithm, which dwells on them.


@dataclass
class TaskHistory:
    """One task's results, by the candidates' keys. A repeated candidate has its later time."""

    rows: dict[int, np.ndarray] = field(default_factory=dict)  # What the model saw of each.
    times: dict[int, float] = field(default_factory=dict)

    @property
    def matrix(self) -> np.ndarray:
        """The rows, as one array."""
        return np.array(list(self.rows.values()))

    @property
    def seconds(self) -> np.ndarray:
        """The times, with NaN for a failure."""
        return np.array(list(self.times.values()))


def add_results(
    histories: dict[str, TaskHistory],
    candidates: Candidates,
    seconds: Sequence[float] | np.ndarray,
    rows_of: Callable[[Candidates], np.ndarray],
) -> None:
    """Add each result to its task's history."""
    candidates, times = own_results(candidates, seconds)
    for task, part in by_task(candidates):
        keys, rows = candidates.keys[part].tolist(), rows_of(candidates[part])
        history = histories.setdefault(task, TaskHistory())
        history.rows |= zip(keys, rows, strict=True)
        history.times |= zip(keys, times[part].tolist(), strict=True)


def own_results(
    candidates: Candidates, seconds: Sequence[float] | np.ndarray
) -> tuple[Candidates, np.ndarray]:
    """Check the results, and return them without those of vendors' libraries."""
    times = np.asarray(seconds, float)
    if times.shape != (len(candidates),) or (times <= 0).any():
        raise InputError("update takes one positive time for each candidate, or NaN for a failure")
    is_own = np.array([t.subject == Subject.CANDIDATE for t in candidates.templates], bool)
    own = is_own[candidates.which]
    return candidates[own], np.where(np.isinf(times), np.nan, times)[own]


def by_task(candidates: Candidates) -> list[tuple[str, np.ndarray]]:
    """Return each task, with a mask of its candidates."""
    tasks = [task_of(template) for template in candidates.templates]
    names, numbers = np.unique(tasks, return_inverse=True)
    rows = numbers[candidates.which]
    return [(str(names[number]), rows == number) for number in np.unique(rows)]


def on_same_device(histories: dict[str, TaskHistory], task: str) -> list[TaskHistory]:
    """Return the histories of the other tasks on this task's device."""
    device = task.partition("@")[2]
    others = [other for other in histories if other != task and other.partition("@")[2] == device]
    return [histories[other] for other in others]


def speed_scores(seconds: np.ndarray) -> np.ndarray:
    """Return 1 for a task's best time, less for slower ones, and 0 for failures."""
    return np.nan_to_num((np.fmin.reduce(seconds) / seconds) ** SPEED_POWER)

"""One task's stored measurements, which stand in for a device in the real search loop."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.features.extraction import CHUNK, WithFeatures
from cinnpy.measure import Measurement
from cinnpy.measure.runner import Runner
from cinnpy.models import CostModel
from cinnpy.models.first_guess import FirstGuess
from cinnpy.models.priors import task_priors
from cinnpy.models.protocol import HasUncertainty, checked_scores
from cinnpy.search.loop import Budget, spend
from cinnpy.search.problems import KnobProblem, Problem, WorkloadProblem
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import Strategy
from cinnpy.search.study import Study
from cinnpy.space import Candidate, Candidates, KnobSpace
from cinnpy.space.described import sketch_of, table_of
from cinnpy.space.describing import joined
from cinnpy.space.family import listed_family
from cinnpy.space.space import listed_space
from cinnpy.space.table import tabulate

SPARSE = 0.05  # A table with less than this share of its knobs' combinations is no whole space.
RISING = 0.2  # The rank correlation of speed with position that shows a search at work.


class MeasuredTask(Runner):
    """A task's records as a space to search, and as the runner that looks its times up.

    A candidate that was measured twice has its first result. `rows` are the records that count.
    """

    skips_twins = True

    def __init__(self, data: Dataset) -> None:
        self.rows = np.sort(np.unique(data.candidates.keys, return_index=True)[1])
        self.data = data[self.rows]
        self._by_key = np.argsort(self.data.candidates.keys)
        self._sorted_keys = self.data.candidates.keys[self._by_key]

    def places_of(self, candidates: Candidates) -> np.ndarray:
        """Return each candidate's position in `data`."""
        places = np.searchsorted(self._sorted_keys[:-1], candidates.keys)
        if len(missing := np.flatnonzero(self._sorted_keys[places] != candidates.keys)):
            raise InputError(f"the data has no record of {candidates[int(missing[0])]}")
        return self._by_key[places]

    def measure(self, candidates: Sequence[Candidate]) -> Generator[Measurement]:
        for place in self.places_of(Candidates.of(candidates)):
            yield self.data[place].measurement

    def source_hash(self, candidate: Candidate) -> str:
        (place,) = self.places_of(Candidates.of(candidate))
        return self.data.table["source_hash"][place].as_py() or ""

    @cached_property
    def shares(self) -> np.ndarray:
        """The optimum's time over each candidate's; 0 for a failure."""
        return np.nan_to_num(np.nanmin(self.data.seconds) / self.data.seconds)

    def random_shares(self, trials: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the share of the optimum that random search is expected to have after each count.

        Of 4 candidates with shares 1, 0.8, 0.5 and 0.2, two trials miss the best with the chance
        2/4, and the best two with 2/4 * 1/3. Each miss loses the step down to the next share, so
        the expectation is 1 - 0.2 * 1/2 - 0.3 * 1/6 = 0.85.
        """
        descending = np.sort(self.shares)[::-1]
        left = np.arange(len(descending), 1, -1)
        steps = -np.diff(descending)
        return np.array([1 - steps @ np.cumprod(np.maximum(1 - k / left, 0)) for k in trials])

    @property
    def is_a_log(self) -> bool:
        """Whether a search chose the records, so that they are mostly its favourites."""
        origins, first = set(self.data.column("origin")), self.data.candidates[0]
        if "imported" not in origins:
            return not origins <= {"random", "repeat", "manual"}
        if table_of(first.template) is None:
            return True  # TVM's spaces are far too large to be measured whole.
        combinations = np.prod([float(len(levels)) for levels in first.table.levels])
        if len(self.data) >= SPARSE * combinations or np.ptp(self.shares) == 0:
            return False
        return bool(spearmanr(np.arange(len(self.data)), self.shares).statistic > RISING)

    @property
    def has_programs(self) -> bool:
        """Whether every candidate is ours or is described, and so has features."""
        return all(sketch_of(template) for template, _, _ in self.data.candidates.groups())

    def problem(self, priors: Dataset) -> Problem:
        """Return the search of these candidates. `priors` are for a table of knobs."""
        if table_of(self.data.candidates[0].template) is None:
            return _MeasuredPrograms(self)
        return _MeasuredConfigs(self, priors)

    def search(
        self,
        problem: Problem,
        model: CostModel | None,
        strategy: str | Strategy,
        settings: SearchSettings | None,
        trials: int,
        seed: int,
    ) -> list[int]:
        """Run one search, and return the positions in `data` of what it tried, in order."""
        fresh = copy.deepcopy(strategy)
        with Study(problem, strategy=fresh, model=model, seed=seed, settings=settings) as study:
            tried = [record.candidate for _, record in spend({study: 1}, self, Budget(trials))]
        return self.places_of(Candidates.of(tried)).tolist()

    @cached_property
    def with_features(self) -> WithFeatures:
        """The candidates, with a store that keeps their features once they are extracted."""
        return WithFeatures.whole(self.data.candidates)


class _MeasuredPrograms(WorkloadProblem):
    """Our own candidates. All that were measured are allowed, whatever limits they break."""

    def __init__(self, task: MeasuredTask) -> None:
        sketch = task.data.candidates[0].sketch
        super().__init__(sketch.workload, sketch.target, listed_space(task.data.candidates))
        self._task = task

    def model_from(self, given: CostModel | None) -> CostModel:
        return _FromStore(super().model_from(given), self._task)

    def adopt(self, given: Sequence[Any]) -> list[Candidate | None]:
        return list(self._task.data.candidates[self._task.places_of(Candidates.of(given))])


class _MeasuredConfigs(KnobProblem):
    """A table's configs, with the descriptions that their records hold."""

    def __init__(self, task: MeasuredTask, priors: Dataset) -> None:
        configs = task.data.candidates.configs
        table = configs[0].table
        values = configs.values[:, : len(table.knobs)]
        if (
            len(set(configs.which)) > 1
        ):  # Runs with other values of the knobs have tables of their own.
            table, values = tabulate(table.name, table.device, [each.knobs for each in configs])
        describer: Callable[[Candidates], Candidates] | None = None
        if task.has_programs:
            plain = Candidates.from_matrix(table, values)
            described = joined(plain, task.data.candidates.descriptions)

            def describer(some: Candidates) -> Candidates:
                return described[task.places_of(some)]

        family = listed_family(table, np.unique(values, axis=0))
        super().__init__(KnobSpace(table, family, describer), task_priors(priors, table))
        self._task = task
        self._guess: FirstGuess | None = None

    def model_from(self, given: CostModel | None) -> CostModel:
        model = super().model_from(given)
        is_as_given = model is given and self.space.is_described
        return _FromStore(model, self._task) if is_as_given else model

    def guess_from(self, model: CostModel | None) -> FirstGuess:
        """Return the first guess, worked out once for the whole space and shared by every seed."""
        if self._guess is None:
            self._guess = super().guess_from(model)
            for start in range(0, len(self._task.data), CHUNK):
                self._guess(self._task.data.candidates[start : start + CHUNK])
        return self._guess


class _FromStore:
    """A model that is handed candidates whose features are already extracted. It scores alike."""

    def __init__(self, model: CostModel, task: MeasuredTask) -> None:
        self._model, self._task = model, task
        self._last: tuple[object, Candidates] | None = None

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        self._model.update(self._stored(candidates), seconds)

    def predict(self, candidates: Candidates) -> np.ndarray:
        return checked_scores(self._model, self._stored(candidates))

    def uncertainty(self, candidates: Candidates) -> Any:
        if isinstance(self._model, HasUncertainty):
            return self._model.uncertainty(self._stored(candidates))
        return np.zeros(len(candidates))

    def _stored(self, candidates: Any) -> Candidates:
        # A model may keep its last answer for as long as it is asked about the same object.
        if self._last is None or self._last[0] is not candidates:
            places = self._task.places_of(Candidates.of(candidates))
            self._last = candidates, self._task.with_features[places]
        return self._last[1]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

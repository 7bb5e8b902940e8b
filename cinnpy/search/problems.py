"""What is searched: a task's key, its space, and the defaults that suit it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cinnpy.errors import InputError
from cinnpy.features.sets import KNOBS
from cinnpy.features.work import least_seconds
from cinnpy.measure.kernel import Kernel, VendorKernel
from cinnpy.measure.vendors import has_vendor
from cinnpy.models import CostModel, FeatureModel
from cinnpy.models.first_guess import FirstGuess
from cinnpy.models.knob_model import KnobModel
from cinnpy.models.priors import PriorScores
from cinnpy.models.registry import default_model
from cinnpy.schedule import Schedule
from cinnpy.search.settings import FOR_DESCRIBED, FOR_KNOBS, SearchSettings
from cinnpy.space import Candidate, Candidates, KnobSpace, Space, search_space
from cinnpy.space.manual import manual_candidate
from cinnpy.space.sketch import LibraryCall
from cinnpy.space.template import Subject, task_of
from cinnpy.targets import Target
from cinnpy.workloads import Workload

USUAL_CONFIGS = 1024  # The sample that sets the scales of a first guess.


class Problem(Protocol):
    """One task to search."""

    name: str
    task: str
    features: str  # The feature set for a model that is given by its name.
    settings: SearchSettings

    @property
    def space(self) -> Space: ...

    @property
    def baselines(self) -> Mapping[str, Candidate]:
        """The candidates that the winner is compared with, by origin."""

    @property
    def least_seconds(self) -> float:
        """A time that no candidate beats."""

    def model_from(self, given: CostModel | None) -> CostModel:
        """Return the cost model that the search asks: the given one, or a new one that suits it."""

    def adopt(self, given: Sequence[Any]) -> list[Candidate | None]:
        """Return each candidate as this problem has it, and None for one that it does not allow."""

    def kernel(self, candidate: Candidate) -> Callable[..., Any] | None:
        """Return the candidate as a function of arrays, if there is such a thing."""


class WorkloadProblem:
    """A workload on a target."""

    features = "full"
    settings = SearchSettings()

    def __init__(self, work: Workload, target: Target, space: Space | None = None) -> None:
        self.workload = work
        self.target = target
        self.name = f"{work.name} on {target.key}"
        self.task = f"{work.key}@{target.key}"
        self.space = space or search_space(work, target)

    @cached_property
    def baselines(self) -> Mapping[str, Candidate]:
        return {"manual": manual_candidate(self.workload, self.target), **self.library}

    @property
    def library(self) -> Mapping[str, Candidate]:
        """The vendor's baseline, if there is one."""
        call = LibraryCall(Schedule.of(self.workload), self.target)
        return {"vendor": Candidate(call)} if has_vendor(self.workload) else {}

    @cached_property
    def least_seconds(self) -> float:
        return least_seconds(self.workload, self.target)

    def model_from(self, given: CostModel | None) -> CostModel:
        return default_model(self.target) if given is None else given

    def adopt(self, given: Sequence[Any]) -> list[Candidate | None]:
        """Allow any candidate of this task that keeps the target's limits, in the space or not."""
        population = Candidates.of(given)
        fits = np.zeros(len(population), bool)
        for template, rows, values in population.groups():
            if task_of(template) == self.task:
                fits[rows] = given[rows[0]].sketch.fits(values, self.target)
        return [each if fit else None for each, fit in zip(given, fits, strict=True)]

    def kernel(self, candidate: Candidate) -> Callable[..., Any]:
        if candidate.template.subject == Subject.VENDOR:
            return VendorKernel(self.workload, self.target)
        return Kernel(candidate)


class KnobProblem:
    """A space of knobs: a user's own, a measured table, or the configs of a bucket of shapes."""

    least_seconds = 0.0

    def __init__(self, space: KnobSpace, priors: Sequence[PriorScores] = ()) -> None:
        self.space = space
        self.priors = priors
        self.settings = FOR_DESCRIBED if space.is_described else FOR_KNOBS
        self.features = "full" if space.is_described else KNOBS
        self.name = space.table.name
        self.task = task_of(space.table)
        self.baselines: Mapping[str, Candidate] = {}

    def model_from(self, given: CostModel | None) -> CostModel:
        """Return the model of the knobs, or the given model if that cannot be its first guess."""
        # A description leaves much out, so the results must say how far to trust a fitted model.
        if given is not None and not (self.space.is_described and _reads_programs(given)):
            return given
        guess = self.guess_from(given) if self.space.is_described else None
        return KnobModel(self.space.table, self.priors, guess)

    def guess_from(self, model: CostModel | None) -> FirstGuess:
        """Return what a model of features, or the pretrained one, says of the configs."""
        usual = self.space.sample(USUAL_CONFIGS, seed=0).distinct()
        return FirstGuess(model or default_model(usual[0].sketch.target), usual)

    def adopt(self, given: Sequence[Any]) -> list[Candidate | None]:
        """Find each config in the space. A stored one may be from other values or constraints."""
        return self.space.find(map(self._config, given))

    def _config(self, given: Any) -> Mapping[str, Any]:
        if isinstance(given, Candidate):
            return given.knobs if task_of(given.template) == self.task else {}
        if not isinstance(given, Mapping):
            raise InputError(f"expected candidates or configs, not {given!r}")
        return given

    def kernel(self, candidate: Candidate) -> None:
        return None


def _reads_programs(model: CostModel) -> bool:
    """Return whether a model has been fitted to programs' features, and so can give a guess."""
    return isinstance(model, FeatureModel) and model.fitted and model.features != KNOBS

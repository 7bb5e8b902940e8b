"""An ask-and-tell interface, for callers who run their own measurements."""

from collections.abc import Iterable
from pathlib import Path

from cinnpy.data import Database, load_dataset
from cinnpy.data.loading import Data
from cinnpy.errors import InputError
from cinnpy.models import CostModel
from cinnpy.models.priors import task_priors
from cinnpy.search.problems import KnobProblem, Problem, WorkloadProblem
from cinnpy.search.registry import EVOLUTION, WITHOUT_A_MODEL, name_of
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import Strategy
from cinnpy.search.study import Study
from cinnpy.space import KnobSpace, Space
from cinnpy.targets import Target, get_target
from cinnpy.tuning.result import TuneResult
from cinnpy.workloads import Workload, workload

Priors = Data | TuneResult | Iterable[Data | TuneResult]


class Tuner(Study):
    """A search that you drive yourself, of a workload on a target or of a `knob_space`.

    The arguments are those of `tune` and `tune_function`. Use it in a `with` block.

    >>> from cinnpy import knob_space
    >>> with Tuner(knob_space("sleep", {"ms": [3, 1, 2]})) as tuner:
    ...     while batch := tuner.ask(2):
    ...         _ = tuner.tell(batch, [candidate.knobs["ms"] / 1000 for candidate in batch])
    ...     tuner.best.candidate.knobs
    {'ms': 1}
    """

    def __init__(
        self,
        work: Workload | str | KnobSpace,
        target: Target | str = "cpu",
        *,
        model: CostModel | str | Path | None = None,
        database: Database | str | Path | None = None,
        seed: int | None = 0,
        settings: SearchSettings | None = None,
        space: Space | None = None,
        strategy: str | Strategy = EVOLUTION,
        prior: Priors | None = None,
    ) -> None:
        problem: Problem
        uses_default = model is None and name_of(strategy) not in WITHOUT_A_MODEL
        if prior is not None and not (isinstance(work, KnobSpace) and uses_default):
            raise InputError(
                "a prior is for a knob_space, with a strategy that uses the default model"
            )
        if isinstance(work, KnobSpace):
            problem = KnobProblem(work, task_priors(load_dataset(_data_of(prior)), work.table))
        else:
            self.workload, self.target = workload(work), get_target(target)
            problem = WorkloadProblem(self.workload, self.target, space)
        super().__init__(
            problem, strategy=strategy, model=model, database=database, seed=seed, settings=settings
        )


def _data_of(prior: Priors | None) -> list[Data]:
    if isinstance(prior, TuneResult):
        return [prior.history]
    if isinstance(prior, Database):
        return [prior.dataset()]
    if isinstance(prior, Data):
        return [prior]
    return [data for each in prior or () for data in _data_of(each)]

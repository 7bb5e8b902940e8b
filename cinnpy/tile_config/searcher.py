"""The search for each bucket's best config: exhaustive, guided by a model, or by any strategy."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.data import Database, Dataset, Record
from cinnpy.errors import InputError
from cinnpy.files import is_stream
from cinnpy.ir.serial import digest
from cinnpy.measure import Measurer, Timing
from cinnpy.measure.measurer import LARGEST_HEAT
from cinnpy.models import CostModel
from cinnpy.models.priors import PriorScores, TaskPrior
from cinnpy.models.registry import default_model
from cinnpy.search.final import hold_final
from cinnpy.search.loop import Budget, spend
from cinnpy.search.problems import KnobProblem
from cinnpy.search.registry import EVOLUTION, get_strategy
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import Strategy
from cinnpy.search.study import Study
from cinnpy.space import Candidate, Candidates
from cinnpy.space.knobs import space_of_configs
from cinnpy.space.table import tabulate
from cinnpy.targets import Target
from cinnpy.tile_config.buckets import Bucket
from cinnpy.tile_config.configs import Config, Constraint, valid_configs
from cinnpy.tile_config.objective import Objective
from cinnpy.tile_config.scoring import BucketRunner, terms_of
from cinnpy.tile_config.sketches import Program
from cinnpy.tile_config.store import Entry, Store, add_to_file, stored_at
from cinnpy.tuning.result import format_seconds, nothing_worked

ALIASES = {"guided": EVOLUTION, "exhaustive": "random"}
SETTINGS = SearchSettings(batch=4, population=256, generations=0, eps=0)
FINAL_ROUNDS = 5
PRIOR_BUCKETS = 2  # The latest ones, which in a grid are neighbours.


def search(
    objectives: Sequence[Objective | Program] | Objective | Program,
    buckets: Sequence[Bucket],
    target: Target | str = "cpu",
    *,
    store: Store | str | Path | None = None,
    strategy: str | Strategy = "guided",
    share: float = 0.25,
    ranges: Mapping[str, Iterable[int]] | None = None,
    constraints: Sequence[Constraint] = (),
    seed: int = 0,
    timing: Timing | None = None,
    ray: str | None = None,
    report: Callable[[str], object] = lambda _: None,
) -> Store:
    """For each bucket, the config with the least sum of the objectives' scores.

    The `strategy` is "guided", "exhaustive", or one of `tune`'s. Unless exhaustive, it measures
    `share` of a bucket's configs. A store that is given as a path is saved as it goes, and a rerun
    goes on from it. Several searches may share the file.
    """
    if not 0 < share <= 1:
        raise InputError(f"the share must be above 0 and up to 1, not {share}")
    share = 1 if strategy == "exhaustive" else share
    strategy = ALIASES.get(strategy, strategy) if isinstance(strategy, str) else strategy
    get_strategy(strategy)
    # Only a strategy that learns gains from small batches.
    settings = replace(SETTINGS, batch=LARGEST_HEAT) if strategy == "random" else SETTINGS
    given: Any = objectives if isinstance(objectives, list | tuple) else [objectives]
    goals = [each if isinstance(each, Objective) else Objective(each) for each in given]
    if not goals or not buckets:
        raise InputError("a search needs at least one objective and one bucket")
    ranges = {knob: list(values) for knob, values in (ranges or {}).items()}
    keeper = _Keeper(store)
    with Measurer(target, timing, ray) as measurer:
        model = default_model(measurer.target) if strategy == EVOLUTION else None
        earlier: list[PriorScores] = []
        for where in buckets:
            runner = BucketRunner(measurer, terms_of(goals, where))
            configs = valid_configs(
                where[0].low, where[1].low, measurer.target.is_gpu, ranges, constraints
            )
            problem = _problem(runner, where, configs, model, earlier[-PRIOR_BUCKETS:])
            budget = Budget(max(math.floor(len(configs) * share), 1))
            with keeper.database(problem, runner.key) as database:
                study = Study(
                    problem, strategy=strategy, database=database, seed=seed, settings=settings
                )
                for _ in spend({study: 1}, runner, budget):
                    if not database.claimed(study.task):  # The batch has ended.
                        keeper.keep(study, runner.key)
                # The number of trials is in the key, so more of them call for a new decision.
                decision = f"{runner.key}:{study.trials}:{digest(repr(configs))}"
                entry = _decide(study, runner, where, decision, keeper)
                earlier.append(TaskPrior(Dataset.of(study.history)))
            report(
                f"{where[0]} x {where[1]}: {dict(entry.config)}, "
                f"{format_seconds(entry.seconds)}, {study.new_trials} new trials"
            )
    return keeper.finish()


def _problem(
    runner: BucketRunner,
    where: Bucket,
    configs: Sequence[Config],
    model: CostModel | None,
    earlier: Sequence[PriorScores],
) -> KnobProblem:
    """Return a bucket's problem. Its priors are the earlier buckets and the model's scores."""
    if not configs:
        raise InputError(f"no config is valid in the bucket {' x '.join(map(str, where))}")
    kernels = runner.kernels(configs, runner.terms[0])
    # A knob that the program does not use would make several configs one kernel.
    firsts = np.sort(np.unique(kernels.keys, return_index=True)[1])
    operators = "+".join(
        dict.fromkeys(term.workload.operator or "program" for term in runner.terms)
    )
    name = f"{operators}:{where[0]} x {where[1]},{runner.key}"
    space = space_of_configs(name, runner.measurer.target.key, [configs[n] for n in firsts])
    if model is None:
        return KnobProblem(space)
    scores = np.asarray(model.predict(kernels[firsts]), float)
    keys = [space.candidate(configs[n]).key for n in firsts]
    opinions = dict(zip(keys, 1 + (scores - scores.max()) / 2, strict=True))

    def opinion(population: Candidates) -> np.ndarray:
        return np.array([opinions[key] for key in population.keys.tolist()])

    return KnobProblem(space, [opinion, *earlier])


def _decide(
    study: Study, runner: BucketRunner, where: Bucket, decision: str, keeper: "_Keeper"
) -> Entry:
    for entry in keeper.store.entries:
        if entry.search == decision and entry.bucket == where:
            return entry
    hold_final(study, runner, FINAL_ROUNDS)
    if (best := study.best) is None:
        keeper.keep(study, runner.key)
        raise nothing_worked(study)
    device, seconds = runner.measurer.target.key, best.measurement.seconds
    entry = Entry(device, where, best.candidate.knobs, seconds=seconds, search=decision)
    keeper.keep(study, runner.key, [entry])
    return entry


class _Keeper:
    """Carries records between a store, which may have a file, and each bucket's study."""

    def __init__(self, given: Store | str | Path | None) -> None:
        self.path = given if isinstance(given, str | Path) else None
        self.store = stored_at(given) if isinstance(given, str | Path) else given or Store()
        self._kept = 0  # How many of the present study's records the store has.

    def database(self, problem: KnobProblem, search: str) -> Database:
        """Return a database in memory, with the store's records of this search."""
        database, table = Database(), problem.space.table
        records = [record for record in self.store.records if record.source == search]
        own, rows = tabulate(table.name, table.device, [r.candidate.knobs for r in records])
        for record, row in zip(records, rows.tolist(), strict=True):
            database.add(replace(record, candidate=Candidate(own, tuple(row))))
        self._kept = len(records)
        return database

    def keep(self, study: Study, search: str, entries: Sequence[Entry] = ()) -> None:
        """Add the new records and entries only, since others may have added to the file."""
        new: list[Record] = [replace(r, source=search) for r in study.records[self._kept :]]
        self._kept += len(new)
        self.store.add(entries)
        self.store.records += new
        if self.path and not is_stream(self.path):
            add_to_file(self.path, Store(entries, records=new))

    def finish(self) -> Store:
        """Return the store. A pipe can take only one file, so it is written only now."""
        if self.path and is_stream(self.path):
            self.store.save(self.path)
        return self.store

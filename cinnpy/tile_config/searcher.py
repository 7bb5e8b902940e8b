"""The search for each bucket's best config: exhaustive, guided by a model, or at random."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import is_stream
from cinnpy.ir.serial import digest
from cinnpy.measure import Measurer, Timing
from cinnpy.measure.cases import Shapes
from cinnpy.measure.measurer import LARGEST_HEAT
from cinnpy.models import RandomModel
from cinnpy.models.registry import default_model
from cinnpy.search import Search, SearchSettings
from cinnpy.search.optimizer import FINALISTS, NoKernelError, semi_finalists
from cinnpy.search.result import format_seconds
from cinnpy.space import Candidates
from cinnpy.space.space import listed_space
from cinnpy.targets import Target
from cinnpy.tile_config.buckets import Bucket
from cinnpy.tile_config.configs import Config, Constraint, valid_configs
from cinnpy.tile_config.guide import BucketGuide
from cinnpy.tile_config.objective import Objective
from cinnpy.tile_config.sketches import Program, candidate_for, instantiate
from cinnpy.tile_config.store import Entry, Store, Trial, add_to_file, stored_at
from cinnpy.workloads import Workload

STRATEGIES = ("guided", "exhaustive", "random")
SETTINGS = SearchSettings(batch=4, population=256, generations=0, eps=0)


class Problem:
    """One bucket: its valid configs, and the kernels and shapes that score one."""

    def __init__(
        self,
        objectives: Sequence[Objective],
        where: Bucket,
        target: Target,
        configs: Sequence[Config],
    ) -> None:
        self.bucket, self.target = where, target
        self.parts: list[tuple[Workload, Shapes, float]] = []
        for objective in objectives:
            shapes, groups = objective.shapes(where), defaultdict(list)
            for (rows, cols), weight in shapes.items():
                groups[instantiate(objective.program, where, rows, cols)].append(
                    ({"rows": rows, "cols": cols}, weight)
                )
            self.parts += [
                (w, cases, sum(n for _, n in cases) / sum(shapes.values()))
                for w, cases in groups.items()
            ]
        self.shape = np.mean(
            [list(sizes.values()) for _, cases, _ in self.parts for sizes, _ in cases], axis=0
        )
        self.key = digest(repr([target.key, [(work.key, cases) for work, cases, _ in self.parts]]))
        # A knob that the first program does not use would make several configs one candidate.
        self.configs = {
            candidate_for(self.parts[0][0], target, c).key: c for c in reversed(configs)
        }
        self.configs = dict(reversed(self.configs.items()))
        if not configs:
            raise InputError(f"no config is valid in the bucket {' x '.join(map(str, where))}")

    def candidates(self, configs: Iterable[Config], part: int = 0) -> Candidates:
        return Candidates.of(
            candidate_for(self.parts[part][0], self.target, config) for config in configs
        )

    def score(
        self, measurer: Measurer, configs: Sequence[Config], in_turns: bool = False
    ) -> np.ndarray:
        """The sum over the objectives, in seconds; NaN where any kernel failed."""
        total = np.zeros(len(configs))
        for part, (_, shapes, weight) in enumerate(self.parts):
            candidates = self.candidates(configs, part)
            results = (
                measurer.compare(list(candidates), shapes)
                if in_turns
                else measurer.measure(candidates, shapes)
            )
            total += weight * np.array([result.seconds for result in results])
        return total


def _explore(
    problem: Problem,
    trials: list[Trial],
    score: Callable[[list[Config]], np.ndarray],
    budget: int,
    guide: BucketGuide | None,
    seed: int,
) -> Iterator[None]:
    """Add to `trials` until there are `budget` of them, and yield after each batch."""
    everything = problem.candidates(problem.configs.values())
    if guide:
        guide.enter(
            everything,
            np.array([list(c.values()) for c in problem.configs.values()]),
            problem.shape,
        )
    search = Search(listed_space(everything), guide or RandomModel(), seed, SETTINGS)
    earlier = [
        (config, seconds) for config, seconds in trials if config in problem.configs.values()
    ]
    search.observe(
        problem.candidates(c for c, _ in earlier), np.array([s for _, s in earlier], float)
    )
    size = SETTINGS.batch if guide else LARGEST_HEAT  # Only a guide gains from small batches.
    while batch := search.propose(max(min(size, budget - len(search.measured)), 0)).candidates:
        configs = [problem.configs[key] for key in batch.keys.tolist()]
        seconds = score(configs)
        trials += [
            (c, s if s > 0 else None) for c, s in zip(configs, seconds.tolist(), strict=True)
        ]
        search.observe(batch, seconds)
        yield


def _ranked(problem: Problem, trials: list[Trial]) -> list[Config]:
    """The configs that worked, fastest first. Of equals, the first in the ranges' order wins."""
    scores = {frozenset(config.items()): seconds for config, seconds in trials}
    timed = [(scores.get(frozenset(config.items())), config) for config in problem.configs.values()]
    return [
        config
        for _, config in sorted((pair for pair in timed if pair[0]), key=lambda pair: pair[0] or 0)
    ]


def search(
    objectives: Sequence[Objective | Program] | Objective | Program,
    buckets: Sequence[Bucket],
    target: Target | str = "cpu",
    *,
    store: Store | str | Path | None = None,
    strategy: str = "guided",
    share: float = 0.25,
    ranges: Mapping[str, Iterable[int]] | None = None,
    constraints: Sequence[Constraint] = (),
    seed: int = 0,
    timing: Timing | None = None,
    ray: str | None = None,
    report: Callable[[str], object] = lambda _: None,
) -> Store:
    """For each bucket, the config with the least sum of the objectives' scores.

    Unless exhaustive, it measures `share` of a bucket's configs. A store that is given as a path
    is saved after every batch, and a rerun goes on from it. Several searches may share the file.
    """
    if strategy not in STRATEGIES or not 0 < share <= 1:
        raise InputError(
            f"the strategy must be one of {', '.join(STRATEGIES)}, "
            "and the share above 0 and up to 1"
        )
    given: Any = objectives if isinstance(objectives, list | tuple) else [objectives]
    goals = [each if isinstance(each, Objective) else Objective(each) for each in given]
    if not goals or not buckets:
        raise InputError("a search needs at least one objective and one bucket")
    if isinstance(store, str | Path):
        path, found = store, stored_at(store)
    else:
        path, found = None, store or Store()
    ranges = {knob: list(values) for knob, values in (ranges or {}).items()}

    def save(news: Store) -> None:
        # Only the news: the rest of `found` may be older than what the file holds by now.
        if path and not is_stream(path):
            add_to_file(path, news)

    with Measurer(target, timing, ray) as measurer:
        device = measurer.target
        guide = BucketGuide(default_model(device)) if strategy == "guided" else None
        for where in buckets:
            configs = valid_configs(where[0].low, where[1].low, device.is_gpu, ranges, constraints)
            problem = Problem(goals, where, device, configs)
            trials, score = (
                found.trials.setdefault(problem.key, []),
                partial(problem.score, measurer),
            )
            budget, before = (
                max(math.floor(len(configs) * (1 if strategy == "exhaustive" else share)), 1),
                len(trials),
            )
            for _ in _explore(problem, trials, score, budget, guide, seed):
                save(Store(trials={problem.key: trials}))
            # The number of trials is in the key, so more of them call for a new decision.
            decision = f"{problem.key}:{len(trials)}:{digest(repr(configs))}"
            if not any(
                entry.search == decision and entry.bucket == where for entry in found.entries
            ):
                winner = _decide(problem, _ranked(problem, trials), measurer, decision)
                found.add([winner])
                save(Store([winner]))
            entry = next(e for e in found.entries if e.search == decision and e.bucket == where)
            report(
                f"{where[0]} x {where[1]}: {dict(entry.config)}, "
                f"{format_seconds(entry.seconds)}, {len(trials) - before} new trials"
            )
    if path and is_stream(path):  # A pipe can take only one file, so it has waited for the end.
        found.save(path)
    return found


def _decide(problem: Problem, ranking: list[Config], measurer: Measurer, decision: str) -> Entry:
    finalists = semi_finalists(ranking)
    if len(finalists) > FINALISTS:
        finalists = [
            finalists[n] for n in np.argsort(problem.score(measurer, finalists))[:FINALISTS]
        ]
    seconds = problem.score(measurer, finalists, in_turns=True)
    if not np.isfinite(seconds).any():
        raise NoKernelError(
            f"no config worked in the bucket {' x '.join(map(str, problem.bucket))}"
        )
    best = int(np.nanargmin(seconds))
    return Entry(
        problem.target.key, problem.bucket, finalists[best], 0, float(seconds[best]), decision
    )

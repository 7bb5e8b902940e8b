"""Tuning a user's own function of knobs."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from cinnpy.data import Database
from cinnpy.errors import InputError
from cinnpy.measure.function import Function, FunctionRunner, IsolatedRunner
from cinnpy.models import CostModel
from cinnpy.search.final import hold_final
from cinnpy.search.loop import Budget, spend
from cinnpy.search.progress import Listener, follow
from cinnpy.search.result import TuneResult, result_of
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import EVOLUTION, Strategy
from cinnpy.search.study import Study
from cinnpy.search.tasks import check_trials
from cinnpy.search.tuner import Priors, Tuner
from cinnpy.space import KnobSpace


def tune_function(
    run: Function,
    space: KnobSpace,
    trials: int = 100,
    *,
    seed: int | None = 0,
    database: Database | str | Path | None = None,
    prior: Priors | None = None,
    model: CostModel | str | Path | None = None,
    strategy: str | Strategy = EVOLUTION,
    settings: SearchSettings | None = None,
    progress: bool | Listener = False,
    timeout: float | None = None,
    isolate: bool = False,
    ray: str | None = None,
    target: str = "cpu",
    final_rounds: int = 0,
) -> TuneResult:
    """Find the config of a `knob_space` for which `run(config)` returns the fewest seconds.

    An exception or a NaN is that config's failure. Other arguments are as for `tune`.

    prior: earlier runs with the same knobs, on other shapes or devices: results, files or datasets.
    isolate: call `run` in another process, so that a crash is only a failure. It must be picklable.
    timeout: seconds after which a call is ended, as a failure. It implies `isolate`.
    ray, target: a cluster's address, and the device that each call has to itself: "cpu" or "cuda".
    final_rounds: time the leaders again at the end, this often in turns. Use it if times are noisy.

    >>> from cinnpy import knob_space
    >>> space = knob_space("bowl", {"x": range(100), "y": range(100)})
    >>> result = tune_function(lambda c: 1 + abs(c["x"] - 30) + abs(c["y"] - 7), space, trials=40)
    >>> result.seconds < 10, sorted(result.config)
    (True, ['x', 'y'])
    """
    check_trials(trials)
    if not callable(run) or not isinstance(space, KnobSpace):
        raise InputError("tune_function takes a function of a config, and then a knob_space")
    if timeout is not None and not timeout > 0:
        raise InputError(f"the timeout must be positive, not {timeout}")
    with ExitStack() as stack:
        tuner = Tuner(
            space, model=model, database=database, seed=seed, settings=settings,
            strategy=strategy, prior=prior,
        )  # fmt: skip
        weights: dict[Study, float] = {stack.enter_context(tuner): 1.0}
        if trials:
            is_apart = isolate or timeout or ray
            runner = IsolatedRunner(run, timeout, ray, target) if is_apart else FunctionRunner(run)
            stack.enter_context(runner)
            follow(spend(weights, runner, Budget(trials)), weights, trials, progress)
            if final_rounds:
                hold_final(tuner, runner, final_rounds)
        return result_of(tuner, may_predict=not trials)

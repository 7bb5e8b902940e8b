"""Tuning a user's own function of knobs."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from numbers import Integral
from pathlib import Path

from cinnpy.data import Database, Record
from cinnpy.errors import InputError
from cinnpy.measure.function import Function, FunctionRunner, IsolatedRunner
from cinnpy.measure.outcome import is_number
from cinnpy.models import CostModel
from cinnpy.search.final import hold_final
from cinnpy.search.loop import Budget, spend
from cinnpy.search.registry import EVOLUTION
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import Strategy
from cinnpy.search.study import Study
from cinnpy.space import KnobSpace
from cinnpy.tuning.faults import stop_on_faults
from cinnpy.tuning.progress import Listener, follow
from cinnpy.tuning.result import TuneResult, result_of
from cinnpy.tuning.resuming import CarefulRunner, check_winner, since_last_change, try_abandoned
from cinnpy.tuning.tasks import check_trials
from cinnpy.tuning.tuner import Priors, Tuner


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

    An exception or a NaN is that config's failure. If the function fails whatever the config, the
    search stops with the cause. A rerun on a `database` times the stored winner again, and starts
    afresh if the function has changed. Other arguments are as for `tune`.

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
    if timeout is not None and not (is_number(timeout) and timeout > 0):
        raise InputError(f"the timeout must be a positive number of seconds, not {timeout!r}")
    if not isinstance(final_rounds, Integral) or final_rounds < 0:
        raise InputError(f"final_rounds must be an integer from 0 up, not {final_rounds!r}")
    with ExitStack() as stack:
        tuner = Tuner(
            space, model=model, database=database, seed=seed, settings=settings,
            strategy=strategy, prior=prior,
        )  # fmt: skip
        weights: dict[Study, float] = {stack.enter_context(tuner): 1.0}
        if not trials:
            return _result(tuner, may_predict=True)
        is_apart = isolate or timeout or ray
        runner: FunctionRunner = (
            IsolatedRunner(run, timeout, ray, target) if is_apart else CarefulRunner(run, tuner)
        )
        stack.enter_context(runner)
        check = check_winner(tuner, runner)
        ran = chain(try_abandoned(tuner, runner, trials), spend(weights, runner, Budget(trials)))
        watched = stop_on_faults(ran, tuner, runner, trials, is_stored=database is not None)
        follow(watched, weights, trials, progress)
        if final_rounds:
            hold_final(tuner, runner, final_rounds)
        return _result(tuner, check)


def _result(study: Study, check: Record | None = None, may_predict: bool = False) -> TuneResult:
    """Return the result, with the time that a stored winner took when it was checked."""
    result = result_of(study, may_predict=may_predict)
    best = result.best
    if check and best.status == "stored" and best.candidate == check.candidate:
        best = replace(best, seconds=check.measurement.seconds, status="measured")
    history = since_last_change(result.history)
    return replace(result, contenders={best.name: best}, history=history)

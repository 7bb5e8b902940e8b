"""Lets TVM's MetaSchedule search with one of our cost models."""

import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.bridges.tvm.metaschedule.databases import measurement_of
from cinnpy.bridges.tvm.metaschedule.targets import target_for
from cinnpy.bridges.tvm.metaschedule.translator import Translator
from cinnpy.errors import InputError, SetupError
from cinnpy.models.protocol import CostModel, checked_scores
from cinnpy.models.registry import default_model, get_model, load_model
from cinnpy.space import Candidates
from cinnpy.targets import Target, get_target


def tvm_cost_model(
    model: CostModel | str | Path | None = None, device: str | Target | None = None, seed: int = 0
) -> Any:
    """What `ms.tune_tir` takes as its `cost_model`. TVM's measurements update the model.

    model: a name, a file, or an object with `update` and `predict`. By default it is the
        pretrained one for the kind of target.
    device: what measures. By default it is a usual device of the architecture that TVM is given.
    """
    try:
        import tvm
        from tvm.s_tir.meta_schedule.cost_model import PyCostModel
    except ImportError:
        raise SetupError("tvm_cost_model needs TVM 0.27: install cinnpy's extra tvm") from None
    scorer = TraceScorer(model, device, seed)
    tasks: dict[Any, Translator | InputError] = {}  # By TVM's context, which stands for one task.

    def task_of(context: Any) -> Translator | InputError:
        if context not in tasks:
            tasks[context] = scorer.task(tvm.ir.save_json(context.mod), context.target.export())
        return tasks[context]

    @tvm.ir.utils.derived_object
    class CinnpyModel(PyCostModel):
        def predict(self, context: Any, candidates: Sequence[Any]) -> np.ndarray:
            return scorer.predict(task_of(context), list(map(_trace_of, candidates)))

        def update(self, context: Any, candidates: Sequence[Any], results: Sequence[Any]) -> None:
            times = [[float(seconds) for seconds in result.run_secs or ()] for result in results]
            scorer.update(task_of(context), list(map(_trace_of, candidates)), times)

        def save(self, path: str) -> None:
            if not hasattr(scorer.model, "save"):
                raise InputError("the model has no save(path), or has not been used yet")
            scorer.model.save(path)

        def load(self, path: str) -> None:
            scorer.model = load_model(path)

    return CinnpyModel()


def _trace_of(candidate: Any) -> Any:
    """Return a candidate's trace as plain JSON data. TVM's `as_json` leaves its objects in it."""
    return json.loads(json.dumps(candidate.sch.trace.as_json(), default=lambda c: c.value))


class TraceScorer:
    """The part that needs no TVM: from traces to scores of the kind that TVM expects.

    TVM breeds from a candidate with a chance in proportion to its score, and our scores may be of
    any size or sign. So they are put in standard deviations z from a task's median, and then mapped
    to exp(asinh(z)), which keeps their order:

        z       -2     0     2     10
        score   0.24   1     4.2   20

    The median and the deviation are those of the first population after an update. TVM compares
    scores across the generations of a round, so they must stay fixed until the next update.
    """

    def __init__(
        self, model: CostModel | str | Path | None, device: str | Target | None, seed: int
    ) -> None:
        self.model: Any = None if model is None else get_model(model)
        self.device = None if device is None else get_target(device)
        self._rng = np.random.default_rng(seed)
        self._scales: dict[Any, tuple[float, float]] = {}
        self._has_warned = False

    def task(self, module: str, described: Any) -> Translator | InputError:
        """Return a translator for a workload's JSON and TVM's target, or the error it gave."""
        target = target_for(described, self.device)
        if self.model is None:
            self.model = default_model(target)
        try:
            return Translator(module, target)
        except InputError as error:
            return error

    def predict(self, task: Translator | InputError, traces: Sequence[Any]) -> np.ndarray:
        """Return a positive score for each trace. An unreadable one gets the median, 1."""
        rows, candidates = self._read(task, traces)
        scores = checked_scores(self.model, candidates) if rows else np.zeros(1)
        if task not in self._scales:
            if np.ptp(scores) == 0:  # The model has no opinion yet, and TVM should then sample.
                return 1 - self._rng.random(len(traces))
            self._scales[task] = float(np.median(scores)), float(np.std(scores))
        median, deviation = self._scales[task]
        mapped = np.ones(len(traces))
        mapped[rows] = np.exp(np.arcsinh((scores - median) / deviation))
        return mapped

    def update(
        self, task: Translator | InputError, traces: Sequence[Any], times: Sequence[list[float]]
    ) -> None:
        """Update the model. `times` has the seconds of each trace's runs, or none if it failed."""
        rows, candidates = self._read(task, traces)
        seconds = np.full(len(rows), np.nan)
        for number, row in enumerate(rows):
            with suppress(InputError):
                if (measurement := measurement_of(times[row])).outcome == "ok":
                    seconds[number] = measurement.seconds
        if rows:
            self.model.update(candidates, seconds)
        self._scales.pop(task, None)

    def _read(
        self, task: Translator | InputError, traces: Sequence[Any]
    ) -> tuple[list[int], Candidates]:
        """Return the positions of the traces that can be read, and their candidates."""
        found = {}
        if isinstance(task, InputError):
            self._warn(f"a workload, so TVM searches it at random: {task}")
        else:
            for row, trace in enumerate(traces):
                try:
                    found[row] = task.candidate(trace)
                except InputError as error:
                    self._warn(f"some of TVM's traces, and gives them a middling score: {error}")
        return list(found), Candidates.of(list(found.values()))

    def _warn(self, what: str) -> None:
        if not self._has_warned:
            warnings.warn(f"cinnpy cannot read {what}", stacklevel=2)
        self._has_warned = True

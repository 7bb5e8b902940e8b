"""What tuning one task gives back."""

import html
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cinnpy.data import Dataset, Record
from cinnpy.data.purpose import Purpose
from cinnpy.errors import InputError, NoKernelError
from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import find
from cinnpy.measure import Kernel, Measurement, Measurer
from cinnpy.measure.checker import UncheckedKernel
from cinnpy.models import FeatureModel
from cinnpy.models.library_times import LibraryTimes
from cinnpy.models.novelty import unfamiliar_warning
from cinnpy.models.protocol import EstimatesSeconds
from cinnpy.search.final import latest_baselines
from cinnpy.search.study import Study
from cinnpy.space import Candidate, Candidates, SearchSpace, Sketch
from cinnpy.space.described import table_of
from cinnpy.space.workload_calls import calls_for, main_type
from cinnpy.tuning.caution import CautiousModel

UNTRIED = ("predicted", "borrowed", "unmeasured")
MOST_REFUSED = 3  # After this many have failed the check, only the manual schedule is left.


@dataclass(frozen=True)
class Contender:
    """The search's best, which is named "evolved", or a baseline: "manual" or "vendor"."""

    name: str
    kernel: Any  # A function of arrays; None for a config of your own function.
    seconds: float | None  # None if it failed, or was never timed on this target.
    status: str  # measured, stored, predicted, borrowed, unmeasured, or a failure's outcome
    run: str = ""  # The run and the trial that found it.
    trial: int = 0
    candidate: Any = None


@dataclass(frozen=True, repr=False)
class TuneResult:
    """The outcome of tuning one task.

    `kernel`, `config`, `seconds` and `source` are those of our own best, never the vendor's.
    """

    contenders: Mapping[str, Contender]
    trials: int  # Distinct searched candidates on record, failed ones and earlier runs' included.
    new_trials: int
    history: Dataset  # All of the task's records.
    rejected: Mapping[str, int]  # Samples that were pruned, by reason.
    predicted_seconds: float | None = None  # The model's estimate, where nothing was measured.
    mode: str = "tune"
    predicted_interval: tuple[float, float] | None = None  # The 90% interval of that estimate.
    unfamiliar: tuple[str, ...] = ()  # What the model that made it was not trained on.

    @property
    def best(self) -> Contender:
        """The faster of the evolved and the manual schedule."""
        return _fastest([c for c in self.contenders.values() if c.name != "vendor"])

    @property
    def winner(self) -> Contender:
        """The fastest contender, the vendor's library included. For a library task, the library."""
        vendor = self.contenders.get("vendor")
        if self.mode == "library" and vendor and (vendor.seconds or vendor.status in UNTRIED):
            return vendor
        return _fastest(list(self.contenders.values()))

    @property
    def candidate(self) -> Candidate:
        """The best contender's candidate."""
        return self.best.candidate

    @property
    def config(self) -> dict[str, Any]:
        """The best candidate's value for each knob."""
        return self.candidate.knobs

    @property
    def kernel(self) -> Kernel:
        """The best candidate as a function of arrays."""
        if table_of(self.candidate.template):
            raise InputError(f"{self.candidate.template.name} is your own kernel; see its config")
        return self.best.kernel or Kernel(self.candidate)

    @property
    def seconds(self) -> float | None:
        """The best candidate's measured time, or None."""
        return self.best.seconds

    @property
    def predicted(self) -> bool:
        """Whether the best is only the model's pick, which was never timed."""
        return self.best.status == "predicted"

    @property
    def source(self) -> str:
        """The best candidate's C, CUDA or HIP file."""
        return self.kernel.source

    @property
    def dtype(self) -> str:
        """The type of the workload's factors if it has a product, and else that of its result."""
        return main_type(self.candidate.sketch.workload)

    @property
    def uses_tensor_cores(self) -> bool:
        """Whether the best candidate has any product on them."""
        return any(find(kernel, ir.Intrinsic) for kernel in self.candidate.sketch.program.kernels)

    @cached_property
    def library_seconds(self) -> float | None:
        """An estimate of what the GPU vendor's library takes for the workload, or None."""
        sketch = self.candidate.template
        if not isinstance(sketch, Sketch) or not sketch.target.is_gpu or sketch.workload.sizes:
            return None
        calls = calls_for(sketch.workload)
        return LibraryTimes(calls, sketch.target).of(calls).seconds

    @property
    def curve(self) -> np.ndarray:
        """The best time after each trial."""
        is_trial = self.history.column("purpose") == Purpose.TRIAL
        return np.fmin.accumulate(self.history.seconds[is_trial])

    def summary(self) -> dict[str, Any]:
        """Return the result as plain data, for JSON."""
        return {
            "workload": self.candidate.template.name,
            "target": self.candidate.template.device,
            "seconds": self.seconds,
            "predicted": self.predicted,
            "predicted_seconds": self.predicted_seconds,
            "predicted_interval": self.predicted_interval,
            "unfamiliar": self.unfamiliar,
            "library_seconds": self.library_seconds,
            "trials": self.trials,
            "new_trials": self.new_trials,
            "kernel": self.best.name,
            "winner": self.winner.name,
            "knobs": self.config,
            "contenders": {
                c.name: {"seconds": c.seconds, "status": c.status, "run": c.run, "trial": c.trial}
                for c in self.contenders.values()
            },
            "rejected": dict(self.rejected),
        }

    def __repr__(self) -> str:
        template = self.candidate.template
        lines = [
            f"{template.name} on {template.device}: {self.trials} trials, {self.new_trials} new"
        ]
        for c in self.contenders.values():
            notes = [c.status]
            if c.trial:
                notes.append(f"run {c.run}, trial {c.trial}")
            if c.status == "predicted" and self.predicted_seconds:
                notes.append(f"an estimated {format_seconds(self.predicted_seconds)}")
            if c.status == "predicted" and self.predicted_interval:
                low, high = map(format_seconds, self.predicted_interval)
                notes.append(f"90% from {low} to {high}")
            lines.append(f"  {c.name:8}{format_seconds(c.seconds):>10}  ({', '.join(notes)})")
            if c is self.winner and c.seconds is not None:
                lines[-1] += "  <- winner"
        if self.predicted and self.library_seconds:
            units = "on" if self.uses_tensor_cores else "without"
            lines[0] += f"; {self.dtype}, {units} tensor cores"
            expected = format_seconds(self.library_seconds)
            lines.append(f"  {'library':8}{'-':>10}  (the vendor's: an estimated {expected})")
        if self.unfamiliar:
            lines.append(f"  {unfamiliar_warning(self.unfamiliar)}")
        if self.best.kernel is None:
            lines.append(f"  {self.config}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        texts = self.candidate.template.describe(self.candidate.values)
        details = [
            f"<details><summary>{title}</summary><pre>{html.escape(text)}</pre></details>"
            for title, text in texts.items()
        ]
        return f"<pre>{html.escape(repr(self))}</pre>{''.join(details)}"


def result_of(
    study: Study,
    mode: str = "tune",
    measurer: Measurer | None = None,
    may_predict: bool = False,
    borrowed: Sequence[Candidate] = (),
    refused: Mapping[int, Measurement] | None = None,
) -> TuneResult:
    """Return what the study's records come to.

    With no records, the best is the first of `borrowed`, or else it may be the model's pick.
    `refused` has the failures of those that have just failed the check, by their keys.
    """
    study.catch_up()
    refused = refused or {}

    def kernel_of(candidate: Candidate, status: str) -> Callable[..., Any] | None:
        kernel = study.problem.kernel(candidate)
        if not isinstance(kernel, Kernel):
            return kernel
        binary = measurer.kernel(candidate).binary if measurer and status == "measured" else None
        return UncheckedKernel(candidate, binary)

    def untried(name: str, candidate: Candidate, status: str) -> Contender:
        return Contender(name, kernel_of(candidate, status), None, status, candidate=candidate)

    def tried(name: str, record: Record) -> Contender:
        if not record.measurement.ok:
            return untried(name, record.candidate, record.measurement.outcome)
        status = "measured" if record.run == study.run else "stored"
        return replace(untried(name, record.candidate, status), seconds=record.measurement.seconds)

    contenders, history = [], study.history
    estimate: dict[str, Any] = {}
    is_searching = mode == "tune" and len(refused) < MOST_REFUSED
    ranking = [record for record in history.ranking if record.candidate.key not in refused]
    borrowed = [candidate for candidate in borrowed if candidate.key not in refused]
    if is_searching and ranking:
        best = ranking[0]
        found = next(record for record in history if record.candidate.key == best.candidate.key)
        contenders.append(replace(tried("evolved", best), run=found.run, trial=found.trial))
    elif is_searching and borrowed:
        contenders.append(untried("evolved", borrowed[0], "borrowed"))
    elif is_searching and may_predict and (picks := _unmeasured_pick(study, list(refused))):
        contenders.append(untried("evolved", picks[0], "predicted"))
        estimate = _estimate(study.model, picks)
    known = latest_baselines(study)
    for name, candidate in study.problem.baselines.items():
        if candidate.key in refused:
            contenders.append(untried(name, candidate, refused[candidate.key].outcome))
        elif name in known:
            contenders.append(tried(name, known[name]))
        elif name == "manual" or mode == "library":
            contenders.append(untried(name, candidate, "unmeasured"))
    if not any(c.seconds or c.status in UNTRIED for c in contenders if c.name != "vendor"):
        raise nothing_worked(study, list(refused.values()))
    return TuneResult(
        {contender.name: contender for contender in contenders},
        study.trials,
        study.new_trials,
        Dataset.of(study.records),
        study.space.rejected if isinstance(study.space, SearchSpace) else {},
        mode=mode,
        **estimate,
    )


def nothing_worked(study: Study, refused: Sequence[Measurement] = ()) -> NoKernelError:
    """Return the error that says how a study's candidates failed."""
    failures = [r.measurement for r in study.counted() if not r.measurement.ok]
    failures += refused
    if not failures:
        return NoKernelError(f"the strategy proposed no candidate for {study.problem.name}")
    counts = Counter(failure.outcome for failure in failures)
    listed = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    return NoKernelError(
        f"no candidate for {study.problem.name} worked ({listed}); "
        f"the first said: {failures[0].message[:300]}"
    )


def _unmeasured_pick(study: Study, refused: list[int]) -> Candidates:
    """Return the search's proposal. A cautious model may prefer the manual schedule to it."""
    picks = study.propose(1 + len(refused), eps=0).without(np.array(refused, np.uint64))[:1]
    if not isinstance(study.model, CautiousModel):
        return picks
    manual = study.problem.baselines["manual"]
    if study.model.space.family_of(manual.template) is None or manual.key in refused:
        return picks
    rivals = Candidates.of([*picks, manual])
    return rivals[[int(study.model.predict(rivals).argmax())]]


def _estimate(model: object, pick: Candidates) -> dict[str, Any]:
    """Return the fields of a result that say what the model expects of its pick."""
    found: dict[str, Any] = {}
    model = model.model if isinstance(model, CautiousModel) else model
    with suppress(InputError):  # It has not been fitted on programs.
        if isinstance(model, EstimatesSeconds):
            found["predicted_seconds"] = float(model.predict_seconds(pick)[0])
        if isinstance(model, FeatureModel):
            low, high = model.predict_interval(pick)
            found["predicted_interval"] = (float(low[0]), float(high[0]))
            found["unfamiliar"] = tuple(model.unfamiliar(pick))
    return found


def _fastest(contenders: list[Contender]) -> Contender:
    return min(
        contenders, key=lambda c: (c.seconds is None, c.seconds or 0, c.status not in UNTRIED)
    )


def unit_for(seconds: float) -> tuple[str, float]:
    """Return the unit that suits a time, and how many of it make a second."""
    if seconds >= 1:
        return "s", 1
    return ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)


def format_seconds(seconds: float | None) -> str:
    """Return a time as text, with four digits and a unit."""
    if seconds is None or not np.isfinite(seconds):
        return "-"
    unit, scale = unit_for(seconds)
    return f"{seconds * scale:.4g} {unit}"

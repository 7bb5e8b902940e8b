"""What tuning one task gives back."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cinnpy.data import Dataset
from cinnpy.data.record import SEARCHED
from cinnpy.measure import Kernel
from cinnpy.space import Candidate


@dataclass(frozen=True)
class Contender:
    name: str  # evolved, manual or vendor
    kernel: Callable[..., Any]
    seconds: float | None  # None if it failed, or was never run.
    status: str  # measured, stored, predicted, unmeasured, or a failure's outcome
    run: str = ""  # The run and the trial that found it.
    trial: int = 0


@dataclass(frozen=True, repr=False)
class TuneResult:
    """`kernel`, `seconds` and `source` are those of our own best contender, never the vendor's."""

    contenders: Mapping[str, Contender]
    trials: int  # Distinct searched candidates on record, failed ones and earlier runs' included.
    new_trials: int
    history: Dataset  # All of the task's records.
    rejected: Mapping[str, int]  # Samples that were pruned, by reason.
    predicted_seconds: float | None = None  # The model's estimate, where nothing was measured.
    mode: str = "tune"

    @property
    def best(self) -> Contender:
        return _fastest([c for c in self.contenders.values() if c.name != "vendor"])

    @property
    def winner(self) -> Contender:
        """The fastest of all, which may be the vendor's library; that, for a library call."""
        if self.mode == "library" and self.contenders["vendor"].status in (
            "measured",
            "stored",
            "unmeasured",
        ):
            return self.contenders["vendor"]
        return _fastest(list(self.contenders.values()))

    @property
    def kernel(self) -> Kernel:
        assert isinstance(self.best.kernel, Kernel)
        return self.best.kernel

    @property
    def candidate(self) -> Candidate:
        return self.kernel.candidate

    @property
    def seconds(self) -> float | None:
        """A measured time, or None."""
        return self.best.seconds

    @property
    def predicted(self) -> bool:
        return self.best.status == "predicted"

    @property
    def source(self) -> str:
        return self.kernel.source

    @property
    def curve(self) -> np.ndarray:
        """The best time after each trial."""
        return np.fmin.accumulate(
            self.history.seconds[np.isin(self.history.column("origin"), SEARCHED)]
        )

    def summary(self) -> dict[str, Any]:
        return {
            "workload": self.candidate.template.name,
            "target": self.candidate.template.device,
            "seconds": self.seconds,
            "predicted": self.predicted,
            "predicted_seconds": self.predicted_seconds,
            "trials": self.trials,
            "new_trials": self.new_trials,
            "kernel": self.best.name,
            "winner": self.winner.name,
            "knobs": self.candidate.knobs,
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
            notes = [c.status, *([f"run {c.run}, trial {c.trial}"] if c.trial else [])]
            if c.status == "predicted" and self.predicted_seconds:
                notes.append(f"an estimated {format_seconds(self.predicted_seconds)}")
            won = "  <- winner" * (c is self.winner and c.seconds is not None)
            lines.append(f"  {c.name:8}{format_seconds(c.seconds):>10}  ({', '.join(notes)}){won}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        source = (
            f"<details><summary>source</summary><pre>{html.escape(self.source)}</pre></details>"
        )
        return f"<pre>{html.escape(repr(self))}</pre>{source}"


def _fastest(contenders: list[Contender]) -> Contender:
    untried = ("predicted", "unmeasured")
    return min(
        contenders, key=lambda c: (c.seconds is None, c.seconds or 0, c.status not in untried)
    )


def format_seconds(seconds: float | None) -> str:
    if seconds is None or not np.isfinite(seconds):
        return "-"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.4g} {unit}"

"""A network's latency as a cost model expects it. Nothing here is a measurement."""

import html
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from cinnpy.errors import InputError
from cinnpy.models.novelty import unfamiliar_warning
from cinnpy.tuning.result import TuneResult, format_seconds
from cinnpy.tuning.tasks import Task

OUR_KERNELS = "our untuned kernels"
MOST_ROWS = 30  # Of a printed table. `to_frame` has them all.


@dataclass(frozen=True)
class LayerEstimate:
    """The seconds of one call of a workload, with an interval of 90%."""

    workload: str
    count: int  # How many of the network's layers it is.
    seconds: float
    interval: tuple[float, float]
    unfamiliar: tuple[str, ...]  # What it has that the model was not trained on.
    dtype: str
    tensor_cores: bool
    name: str  # Where it stands in a module; in a graph, the workload's name.
    library_seconds: float | None = None  # What a vendor's library should take, beside our kernel.


@dataclass(frozen=True, repr=False)
class Estimate:
    """The estimated latency of a network, by layer and in total."""

    target: str
    layers: tuple[LayerEstimate, ...]
    interval: tuple[float, float]  # Of 90%, for the total.
    kernels: str = OUR_KERNELS  # Whose they are.
    waiting_seconds: float = 0.0  # How long the device is idle, until the host gives it work.
    notes: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        """The sum over all layers, and the time that the device waits for the host."""
        return sum(layer.count * layer.seconds for layer in self.layers) + self.waiting_seconds

    @property
    def library_seconds(self) -> float | None:
        """For our kernels on a GPU, what the vendor's libraries should take for the same layers."""
        if any(layer.library_seconds is None for layer in self.layers):
            return None
        return sum(layer.count * (layer.library_seconds or 0) for layer in self.layers)

    @property
    def warnings(self) -> list[str]:
        """A sentence for each thing that the model was not trained on, or had to guess."""
        new = dict.fromkeys(thing for layer in self.layers for thing in layer.unfamiliar)
        shares = {thing: self._share(thing) for thing in new}
        marked = [f"{unfamiliar_warning([x])} ({shares[x]:.0%} of the time)" for x in new]
        return [*marked, *self.notes]

    def _share(self, thing: str) -> float:
        return sum(x.count * x.seconds for x in self.layers if thing in x.unfamiliar) / self.seconds

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each layer, with its `share` of the total. The largest is first."""
        frame = pd.DataFrame(map(asdict, self.layers)).set_index("name")
        frame[["low", "high"]] = frame.pop("interval").tolist()
        frame["share"] = frame["count"] * frame["seconds"] / self.seconds
        return frame.sort_values("share", ascending=False, kind="stable")

    def summary(self) -> dict[str, Any]:
        """As plain data, for JSON."""
        return {
            "target": self.target,
            "estimated": True,
            "seconds": self.seconds,
            "interval": self.interval,
            "library_seconds": self.library_seconds,
            "waiting_seconds": self.waiting_seconds,
            "layers": [asdict(layer) for layer in self.layers],
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        has_library = self.library_seconds is not None

        def row(count: object, share: str, times: Sequence[str], kind: str, name: str) -> str:
            cells = "".join(f"{time:>10}" for time in [*times, *[""] * 4][: 3 + has_library])
            return f"{count:>5} {share:>6}{cells}  {kind:<13}{name}"

        def timed(*seconds: float | None) -> list[str]:
            return list(map(format_seconds, seconds))

        lines = [f"estimated, not measured, for {self.kernels} on {self.target}"]
        lines.append(row("count", "share", ["each", "90% from", "to", "library"], "type", "layer"))
        frame = self.to_frame()
        shown = len(frame) if self.kernels == OUR_KERNELS else MOST_ROWS
        for name, x in frame[:shown].iterrows():
            times = timed(x.seconds, x.low, x.high, x.library_seconds)
            kind, mark = x["dtype"] + " TC" * x.tensor_cores, " *" * bool(x.unfamiliar)
            lines.append(row(x["count"], f"{x.share:.1%}", times, kind, f"{name}{mark}"))
        if len(rest := frame[shown:]):
            label = f"{len(rest)} smaller rows, which to_frame() lists"
            lines.append(row(rest["count"].sum(), f"{rest.share.sum():.1%}", [], "", label))
        if wait := self.waiting_seconds:
            lines.append(
                row("", f"{wait / self.seconds:.1%}", timed(wait), "", "waiting for the host")
            )
        totals = timed(self.seconds, *self.interval, self.library_seconds)
        lines.append(row("", "", totals, "", "total"))
        if frame.tensor_cores.any():
            lines.append("TC: on tensor cores, or AMD's matrix cores")
        return "\n".join([*lines, *(f"* warning: {text}" for text in self.warnings)])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def estimate_of(tasks: Sequence[Task], picks: Sequence[TuneResult]) -> Estimate:
    """From the results of tuning the tasks with no trials."""
    layers = []
    for task, pick in zip(tasks, picks, strict=True):
        if pick.predicted_seconds is None or pick.predicted_interval is None:
            raise InputError("an estimate needs a model of seconds, such as a pretrained one")
        name = pick.candidate.template.name
        layers.append(
            LayerEstimate(
                name, int(task.weight), pick.predicted_seconds, pick.predicted_interval,
                pick.unfamiliar, pick.dtype, pick.uses_tensor_cores, name, pick.library_seconds,
            )
        )  # fmt: skip
    # One model picked them all, so the layers' errors go together and do not cancel.
    low, high = (sum(x.count * x.interval[end] for x in layers) for end in (0, 1))
    return Estimate(picks[0].candidate.template.device, tuple(layers), (low, high))

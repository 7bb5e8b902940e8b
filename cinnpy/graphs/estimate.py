"""A network's latency as the cost model expects it. Nothing here is a measurement."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from cinnpy.errors import InputError
from cinnpy.models.novelty import unfamiliar_warning
from cinnpy.tuning.result import TuneResult, format_seconds
from cinnpy.tuning.tasks import Task


@dataclass(frozen=True)
class LayerEstimate:
    """The seconds of one call of a workload, with an interval of 90%."""

    workload: str
    count: int  # How many of the network's layers it is.
    seconds: float
    interval: tuple[float, float]
    unfamiliar: tuple[str, ...]  # What it has that the model was not trained on.


@dataclass(frozen=True, repr=False)
class Estimate:
    """The estimated latency of a network's untuned kernels, by layer and in total."""

    target: str
    layers: tuple[LayerEstimate, ...]

    @property
    def seconds(self) -> float:
        """The sum over all layers."""
        return sum(layer.count * layer.seconds for layer in self.layers)

    @property
    def interval(self) -> tuple[float, float]:
        """The sums of the layers' ends. Their errors go together, so they do not cancel."""
        low, high = (sum(x.count * x.interval[end] for x in self.layers) for end in (0, 1))
        return low, high

    @property
    def warnings(self) -> list[str]:
        """A sentence for each thing that the model was not trained on."""
        new = dict.fromkeys(thing for layer in self.layers for thing in layer.unfamiliar)
        return [
            f"{unfamiliar_warning([thing])} ({self._share(thing):.0%} of the time)" for thing in new
        ]

    def _share(self, thing: str) -> float:
        return sum(x.count * x.seconds for x in self.layers if thing in x.unfamiliar) / self.seconds

    def summary(self) -> dict[str, Any]:
        """As plain data, for JSON."""
        return {
            "target": self.target,
            "estimated": True,
            "seconds": self.seconds,
            "interval": self.interval,
            "layers": [asdict(layer) for layer in self.layers],
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        def row(count: object, seconds: float, interval: tuple[float, float], name: str) -> str:
            low, high = map(format_seconds, interval)
            return f"{count:>5} {format_seconds(seconds):>10} {low:>10} {high:>10}  {name}"

        lines = [f"estimated, not measured, for {self.target}"]
        lines.append(f"{'count':>5} {'each':>10} {'90% from':>10} {'to':>10}  layer")
        for layer in sorted(self.layers, key=lambda x: -x.count * x.seconds):
            mark = " *" if layer.unfamiliar else ""
            lines.append(row(layer.count, layer.seconds, layer.interval, layer.workload + mark))
        lines.append(row("", self.seconds, self.interval, "total"))
        return "\n".join([*lines, *(f"* warning: {text}" for text in self.warnings)])


def estimate_of(tasks: Sequence[Task], picks: Sequence[TuneResult]) -> Estimate:
    """From the results of tuning the tasks with no trials."""
    layers = []
    for task, pick in zip(tasks, picks, strict=True):
        if pick.predicted_seconds is None or pick.predicted_interval is None:
            raise InputError("an estimate needs a model of seconds, such as a pretrained one")
        name, count = pick.candidate.template.name, int(task.weight)
        layers.append(
            LayerEstimate(
                name, count, pick.predicted_seconds, pick.predicted_interval, pick.unfamiliar
            )
        )
    return Estimate(picks[0].candidate.template.device, tuple(layers))

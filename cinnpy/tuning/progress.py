"""How far a search has come: as data for a callback, and drawn on a terminal."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from rich import progress as bars
from rich.console import Console

from cinnpy.data import Record
from cinnpy.search.study import Study
from cinnpy.tuning.result import format_seconds

LINE_EVERY = 8  # Trials, where there is no terminal to draw a bar on.


@dataclass(frozen=True)
class Progress:
    """What a `progress=` function gets after each trial. It can stop the search by raising."""

    trials: int  # So far, of all tasks, and with those of earlier runs.
    budget: int
    best_seconds: float  # The weighted sum of each task's best; NaN until each has one.
    record: Record  # The trial that has just ended.


Listener = Callable[[Progress], object]


def follow(
    trials: Iterable[tuple[Study, Record]],
    weights: Mapping[Study, float],
    budget: int,
    progress: bool | Listener,
) -> None:
    """Run through the trials, and tell a function of each. True stands for one that draws."""
    bests = {study: _best_seconds(study) for study in weights}
    with _drawing(budget) if progress is True else nullcontext(progress) as listener:
        for study, record in trials:
            if callable(listener):
                bests[study] = _best_seconds(study)
                total = sum(weights[each] * bests[each] for each in weights)
                listener(Progress(sum(each.trials for each in weights), budget, total, record))


def _best_seconds(study: Study) -> float:
    return best.measurement.seconds if (best := study.best) else math.nan


@contextmanager
def _drawing(budget: int) -> Iterator[Listener]:
    """A bar on a terminal or in a notebook, and a line now and then anywhere else."""
    console = Console(stderr=True, markup=False, highlight=False)
    is_live = console.is_terminal or console.is_jupyter
    text = bars.TextColumn("{task.description}", markup=False)
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn(), text)
    with bars.Progress(*columns, console=console, disable=not is_live, auto_refresh=False) as bar:
        task = bar.add_task("", total=budget)

        def draw(now: Progress) -> None:
            best = f"best {format_seconds(now.best_seconds)}"
            bar.update(task, completed=now.trials, description=best, refresh=True)
            if not is_live and (now.trials % LINE_EVERY == 0 or now.trials == budget):
                console.print(f"trial {now.trials}/{budget}: {best}")

        yield draw

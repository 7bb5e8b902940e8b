"""Pictures. Each plot draws on the axes that it is given, or on new ones, and returns them."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from cinnpy.data import Dataset
from cinnpy.data.purpose import Purpose
from cinnpy.errors import InputError
from cinnpy.evaluation.intervals import after_results
from cinnpy.evaluation.metrics import TELLING_METRICS
from cinnpy.evaluation.replay_result import Replay, with_interval
from cinnpy.evaluation.result import Evaluation
from cinnpy.evaluation.scorecard import RANDOM, Scorecard
from cinnpy.features.work import flops_and_bytes
from cinnpy.files import FileKind, start_of, write_files
from cinnpy.graphs.estimate import Estimate
from cinnpy.models import FeatureModel
from cinnpy.models.examples import relative_speed
from cinnpy.tuning.result import format_seconds, unit_for

__all__ = [
    "best_so_far",
    "calibration",
    "feature_against_speed",
    "feature_correlation",
    "feature_importance",
    "heat_map",
    "latency",
    "leads",
    "learning_curves",
    "predicted_against_measured",
    "predicted_seconds",
    "replay_curves",
    "roofline",
    "save",
    "top_k_curves",
    "transfer",
    "trials",
]

MOST_POINTS = 6000
LONGEST_LABEL = 56


def _axes(ax: Axes | None, size: tuple[float, float] = (5.6, 4.0)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _text(name: object) -> str:
    """Matplotlib reads $...$ as a formula, and hides a label that starts with an underscore."""
    return str(name).replace("$", r"\$").lstrip("_")


def _relative_speed(data: Dataset) -> np.ndarray:
    return relative_speed(data.seconds, data.tasks)


def _percentiles(values: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    return 100 * pd.Series(values).groupby(tasks).rank(pct=True).to_numpy()


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray, colour: np.ndarray | None = None) -> Any:
    some = np.random.default_rng(0).permutation(len(x))[:MOST_POINTS]
    return ax.scatter(
        x[some],
        y[some],
        c=None if colour is None else colour[some],
        s=7,
        alpha=max(0.35, min(0.8, 300 / max(len(some), 1))),
        linewidths=0,
        rasterized=True,
    )


def predicted_against_measured(
    evaluation: Evaluation, model: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each record's place in its workload, by the model's score and by its measured time.

    Places are used since scores compare within a workload only, and may be on any scale.
    """
    ax, name = _axes(ax), model or next(iter(evaluation.scores))
    data = evaluation.data
    predicted = _percentiles(evaluation.scores[name], data.tasks)
    measured = _percentiles(-data.seconds, data.tasks)
    _colour_by_speed(ax, _scatter(ax, measured, predicted, colour=_relative_speed(data)))
    ax.set(xlabel="percentile by measured speed", ylabel="percentile by score")
    ax.set_title(f"{_text(name)} on {len(set(evaluation.data.tasks))} held-out workloads")
    return ax


def predicted_seconds(
    evaluation: Evaluation, model: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each held-out record's estimated time against its measured one, on log scales."""
    if not isinstance(evaluation, Evaluation):
        raise InputError("this plot needs what evaluate returns; a saved result has no records")
    name = model or next(iter(evaluation.estimates), "")
    if name not in evaluation.estimates:
        raise InputError(f"choose a model that estimates seconds: {list(evaluation.estimates)}")
    ax, data, estimates = _axes(ax, (5.4, 4.4)), evaluation.data, evaluation.estimates[name]
    _colour_by_speed(ax, _scatter(ax, data.seconds, estimates, colour=_relative_speed(data)))
    ends = np.array([data.seconds.min(), data.seconds.max()])
    ax.plot(ends, ends, "k", linewidth=0.8, label="exact")
    ax.fill_between(ends, ends / 2, ends * 2, color="0.9", zorder=0, label="within a factor of 2")
    ax.set(xscale="log", yscale="log", xlabel="measured seconds", ylabel="estimated seconds")
    error = evaluation.means.loc[name, "seconds error"]
    ax.set_title(f"{_text(name)}: {error:.0%} off in a typical task")
    ax.legend(frameon=False)
    return ax


def _colour_by_speed(ax: Axes, points: Any) -> None:
    points.set_clim(0, 1)
    key = ScalarMappable(points.norm, points.cmap)
    ax.figure.colorbar(key, ax=ax, label="measured speed, over the workload's best")


def leads(
    result: Replay | Scorecard,
    baseline: str = RANDOM,
    at: int | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A forest plot: each row's lead over a baseline, with its 95% paired interval.

    It shows a replay's milestones, or an evaluation's main metrics. `at` picks one of them.
    """
    table = result.against(baseline).dropna(subset="lead")
    is_replay, known = isinstance(result, Replay), list(table.index.unique(level=1))
    if at is not None and at not in known:
        raise InputError(f"there are no leads at {at!r}; choose from {known}")
    usual = known if is_replay else [m for m in TELLING_METRICS if m != "seconds error"]
    shown, rows = usual if at is None else [at], list(table.index.unique(level=0))
    ax = _axes(ax, (5.6, 1.7 + 0.22 * len(rows) * (len(shown) + 1)))
    for number, each in enumerate(shown):
        some = table[table.index.get_level_values(1) == each].droplevel(1).reindex(rows)
        heights = np.arange(len(rows)) + (number - (len(shown) - 1) / 2) / (len(shown) + 1)
        label = f"after {each}" if is_replay else each
        (dots,) = ax.plot(some["lead"], heights, "os^Dv"[number % 5], markersize=5, label=label)
        ax.hlines(heights, some["low"], some["high"], color=dots.get_color())
    ax.axvline(0, color="k", linewidth=0.8)
    ax.set_yticks(range(len(rows)), [_text(row) for row in rows])
    ax.set(ylim=(len(rows) - 0.5, -0.5), title=f"Lead over {_text(baseline)}")
    ax.set_xlabel(f"lead{' in share of the optimum' * is_replay}, with its 95% interval")
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def calibration(
    model: Any, data: Dataset, told: Sequence[int] = (0, 32), ax: Axes | None = None
) -> Axes:
    """The share of the records that the model's intervals hold, against the share that they claim.

    Give data that it was not trained on. Each curve is after this many random results of each task.
    """
    ax, claimed = _axes(ax, (4.6, 4.4)), np.arange(1, 20) / 20
    table = after_results(model, data, told, claimed)
    ax.plot([0, 1], [0, 1], "k:")
    for count, tasks in table.groupby("told"):
        ax.plot(claimed, tasks[list(claimed)].mean(), ".-", label=f"after {count} results")
    ax.set(xlabel="coverage that is claimed", ylabel="share of records inside", title="Calibration")
    ax.legend(frameon=False)
    return ax


def top_k_curves(evaluation: Evaluation, most: int = 50, ax: Axes | None = None) -> Axes:
    """Each model's mean top-k. At k = 1 and 5, these are the figures of the evaluation's table."""
    ax = _axes(ax)
    for name, curve in evaluation.top_k(most).items():
        ax.plot(curve.index, curve, "k:" if name == RANDOM else "-", label=_text(name))
    ax.set(xscale="log", xlabel="k", ylabel="best time, over the best of the top k", title="Top-k")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(frameon=False)
    return ax


def learning_curves(
    evaluation: Evaluation, metric: str = "pairwise", ax: Axes | None = None
) -> Axes:
    """A metric against the number of training records, with bars of one standard error."""
    table = evaluation.learning_curve
    if metric not in table:
        raise InputError(f"there is no metric {metric!r}; choose from {', '.join(table)}")
    errors = evaluation.errors.loc[list(evaluation.sizes)].set_axis(table.index)
    ax = _axes(ax)
    for name in table.index.unique("model"):
        curve = table.loc[name, metric]
        ax.errorbar(curve.index, curve, errors.loc[name, metric], marker="o", label=_text(name))
    ax.axhline(evaluation.means.loc[RANDOM, metric], color="k", linestyle=":", label=RANDOM)
    ax.set(xscale="log", xlabel="training records", ylabel=metric, title="Learning curves")
    ax.legend(frameon=False)
    return ax


def best_so_far(
    curves: Mapping[str, Any], label: str = "best time so far (s)", ax: Axes | None = None
) -> Axes:
    """Searches' curves, by name.

    Each entry is one curve, or seeds x trials: a mean, in its 95% interval over the seeds.
    """
    ax = _axes(ax)
    for name, runs in curves.items():
        table = pd.DataFrame(
            [pd.Series(run) for run in (runs if np.ndim(runs[0]) else [runs])]
        ).ffill(axis=1)
        _draw_curve(ax, name, with_interval("mean", table.to_numpy(float)[None]))
    ax.set(xlabel="trials", ylabel=_text(label), title="Best so far")
    ax.legend(frameon=False)
    return ax


def trials(data: Dataset, ax: Axes | None = None) -> Axes:
    """One task's every trial, coloured by who proposed it, and the best so far.

    The manual schedule's and the vendor's times are lines.
    """
    ax, purposes = _axes(ax), data.column("purpose")
    is_trial = np.isin(purposes, (Purpose.TRIAL, Purpose.IMPORTED))
    seconds, origins = data.seconds[is_trial], data.column("origin")[is_trial]
    if len(set(data.tasks)) != 1 or not np.isfinite(seconds).any():
        raise InputError("this plot needs the records of one task, with a trial that worked")
    unit, scale = unit_for(np.nanmin(seconds))
    numbers = np.arange(1, len(seconds) + 1)
    for origin in sorted(set(origins)):
        own, colour = origins == origin, "0.55" if origin == RANDOM else None
        ax.plot(
            numbers[own], scale * seconds[own], ".", alpha=0.8, color=colour, label=_text(origin)
        )
    best = scale * np.fmin.accumulate(seconds)
    ax.step(numbers, best, "k", where="post", linewidth=1, label="best so far")
    if len(failed := numbers[np.isnan(seconds)]):  # Along the top edge, since they have no time.
        top = np.full(len(failed), 0.98)
        ax.plot(failed, top, "xC3", transform=ax.get_xaxis_transform(), label="failed")
    latest = {r.origin: r.measurement for r in data[purposes == Purpose.BASELINE]}
    for number, (origin, measured) in enumerate(latest.items(), 4):
        if measured.ok:
            ax.axhline(scale * measured.seconds, color=f"C{number}", ls="--", label=_text(origin))
    ax.set(yscale="log", xlabel="trial", ylabel=f"time ({unit})", title="Every trial")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1.5, 0.5)))
    ax.legend(frameon=False)
    return ax


def replay_curves(result: Replay, ax: Axes | None = None) -> Axes:
    """Each row's mean share of the optimum after each trial, in its 95% interval.

    Tasks differ more than rows do, so bands may overlap where `leads` shows a clear lead.
    """
    if not isinstance(result, Replay):
        raise InputError(f"this plot needs a Replay, and not a {type(result).__name__}")
    ax = _axes(ax)
    for row in result.shares:
        _draw_curve(ax, row, result.curve(row))
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlabel="trials", ylabel="share of the optimum's speed", ylim=(None, 1.005))
    ax.margins(x=0.01)
    ax.set_title(_text(result.title))
    ax.legend(frameon=False, loc="lower right")
    return ax


def _draw_curve(ax: Axes, name: str, curve: pd.DataFrame) -> None:
    mean, low, high = curve.to_numpy().T
    (line,) = ax.plot(curve.index, mean, "k:" if name == RANDOM else "-", label=_text(name))
    ax.fill_between(curve.index, low, high, color=line.get_color(), alpha=0.12, linewidth=0)


def feature_importance(model: FeatureModel, most: int = 15, ax: Axes | None = None) -> Axes:
    """The features that a fitted model leans on most."""
    ax, shares = _axes(ax), model.importances().head(most)[::-1]
    ax.barh([_text(name) for name in shares.index], shares.to_numpy())
    ax.set(xlabel="share of the model's gain", title="Feature importance")
    return ax


def feature_against_speed(
    frame: pd.DataFrame, data: Dataset, name: str, ax: Axes | None = None
) -> Axes:
    """One column of the data's features, against each record's speed within its workload."""
    ax, ok = _axes(ax), np.isfinite(data.seconds)
    values = frame[name].to_numpy()[ok]
    _scatter(ax, values, _relative_speed(data)[ok])
    wide = values.min() > 0 and values.max() > 50 * values.min()
    ax.set(
        xscale="log" if wide else "linear",
        xlabel=_text(name),
        ylabel="measured speed, over the workload's best",
    )
    return ax


def feature_correlation(
    frame: pd.DataFrame, data: Dataset, most: int = 15, ax: Axes | None = None
) -> Axes:
    """The features whose ranks follow speed most closely, within workloads."""
    ax, ok = _axes(ax), np.isfinite(data.seconds)
    tasks = data.tasks[ok]
    table = frame[ok].reset_index(drop=True).groupby(tasks).rank(pct=True)
    table = table - table.groupby(tasks).transform("mean")
    speed = pd.Series(-data.seconds[ok]).groupby(tasks).rank(pct=True)
    found = table.loc[:, table.std() > 1e-9].corrwith(speed).sort_values(key=abs).tail(most)
    ax.barh(
        [_text(name) for name in found.index],
        found.to_numpy(),
        color=["C0" if r > 0 else "C3" for r in found],
    )
    ax.set(xlabel="rank correlation with speed", title="Features and speed")
    return ax


def roofline(data: Dataset, ax: Axes | None = None) -> Axes:
    """Each workload's best measured rate, under the roof that the target's data give."""
    ax, data = _axes(ax), data.ok
    best = pd.Series(data.seconds).groupby(data.tasks).idxmin().to_numpy()
    sketches = [candidate.sketch for candidate in data.candidates[best]]
    if len({sketch.device for sketch in sketches}) != 1:
        raise InputError("a roofline needs ok records from exactly one device")
    flops, moved = np.array([flops_and_bytes(sketch.workload) for sketch in sketches]).T
    flops, target = np.maximum(flops, moved / 100), sketches[0].target  # A pure copy has no flops.
    operators = np.array([sketch.workload.operator for sketch in sketches])
    for number, name in enumerate(dict.fromkeys(operators)):
        rows = operators == name
        ax.scatter(
            (flops / moved)[rows],
            (flops / data.seconds[best] / 1e9)[rows],
            s=18,
            marker="os^"[number // 10 % 3],
            label=_text(name),
        )
    span = np.geomspace((flops / moved).min() / 2, (flops / moved).max() * 2, 200)
    ax.plot(span, np.minimum(span * target.gbps, target.gflops), "k", linewidth=1)
    ax.set(
        xscale="log",
        yscale="log",
        xlabel="flops for each byte of input and output",
        ylabel="GFLOP/s",
        title=_text(target.key),
    )
    ax.legend(frameon=False, fontsize="x-small", loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def heat_map(
    table: pd.DataFrame, labels: pd.DataFrame | None = None, ax: Axes | None = None
) -> Axes:
    """A table as coloured cells.

    Colours from `table`, and in each cell its number or its entry in `labels`.
    """
    ax = _axes(ax, (2.2 + 0.85 * table.shape[1], 1.6 + 0.45 * table.shape[0]))
    values = table.to_numpy(float)
    image = ax.imshow(values, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            text = f"{value:.2f}" if labels is None else _text(labels.iloc[row, column])
            ax.text(
                column,
                row,
                text,
                ha="center",
                va="center",
                fontsize="small",
                color="k" if np.asarray(image.norm(value)) > 0.6 else "w",
            )
    ax.set_xticks(range(table.shape[1]), [_text(name) for name in table.columns], fontsize="small")
    ax.set_yticks(range(table.shape[0]), [_text(name) for name in table.index], fontsize="small")
    ax.set(xlabel=_text(table.columns.name or ""), ylabel=_text(table.index.name or ""))
    return ax


def transfer(table: pd.DataFrame, metric: str = "pairwise", ax: Axes | None = None) -> Axes:
    """A metric across devices, as a heat map.

    `table` has a row for each device trained on, and a column for each device tested on.
    """
    ax = heat_map(table.rename_axis(index="trained on", columns="tested on"), ax=ax)
    ax.set_title(f"Transfer: {_text(metric)}")
    return ax


def latency(estimate: Estimate, most: int = 15, ax: Axes | None = None) -> Axes:
    """The layers that take most of an estimated latency, each with its interval."""
    frame, (unit, scale) = estimate.to_frame(), unit_for(estimate.seconds)
    times = frame[["seconds", "low", "high"]].mul(frame["count"] * scale, axis=0)
    shown, (usual, low, high) = frame[:most], times[:most].to_numpy().T
    names = [
        f"{count} x {_shortened(name)}" + " *" * bool(new)
        for name, count, new in zip(shown.index, shown["count"], shown.unfamiliar, strict=True)
    ]
    ax = _axes(ax, (8.5, 2 + 0.25 * len(shown)))
    kinds = (shown["dtype"] + np.where(shown.tensor_cores, ", tensor cores", "")).to_numpy()
    for kind in dict.fromkeys(kinds):
        rows = np.flatnonzero(kinds == kind)
        reach = [(usual - low)[rows], (high - usual)[rows]]
        ax.barh(rows, usual[rows], xerr=reach, label=kind, error_kw={"linewidth": 0.8})
    rest = {
        "all other layers": times.seconds[most:].sum(),
        "waiting for the host": estimate.waiting_seconds * scale,
    }
    for name, time in rest.items():
        if time:
            ax.barh(len(names), time, color="0.7")
            names.append(name)
    ax.set_yticks(range(len(names)), list(map(_text, names)), fontsize="small")
    ax.invert_yaxis()
    ax.set_xlabel(f"estimated {unit}, with 90% intervals; * is unlike the training data")
    ax.set_title(_text(f"an estimated {format_seconds(estimate.seconds)} on {estimate.target}"))
    ax.legend(frameon=False, loc="lower right")
    return ax


def _shortened(name: str) -> str:
    return name if len(name) <= LONGEST_LABEL else f"{name[:20]}...{name[23 - LONGEST_LABEL :]}"


def save(figure: Figure, path: str | Path) -> None:
    """Write a figure in the format that the path's suffix names, such as .png or .svg."""
    write_files(picture_kind(path), {path: _rendered(figure, path)})


def picture_kind(path: str | Path) -> FileKind:
    """Pictures in the path's format. They all begin with the same bytes as a blank one."""
    blank = Figure(figsize=(0.1, 0.1))
    if Path(path).suffix[1:].lower() not in blank.canvas.get_supported_filetypes():
        raise InputError(f"{path} must end in a picture's suffix, such as .png or .svg")
    signature = _rendered(blank, path)[:4]
    if Path(path).suffix.lower() == ".svgz":
        signature = b"<?xml"  # It is compressed, and `start_of` looks inside.
    return FileKind("picture", lambda file: start_of(file).startswith(signature))


def _rendered(figure: Figure, path: str | Path) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=Path(path).suffix[1:].lower(), dpi=130)
    return content.getvalue()

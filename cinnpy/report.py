"""One self-contained HTML page for a tuning run, an evaluation or a replay."""

import base64
import html
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cinnpy import plots
from cinnpy.data import Dataset, Record
from cinnpy.data.purpose import Purpose
from cinnpy.errors import InputError, ScheduleError
from cinnpy.evaluation.replay_result import Replay
from cinnpy.evaluation.result import Evaluation
from cinnpy.evaluation.scorecard import RANDOM, Scorecard, telling
from cinnpy.files import FileKind, start_of, write_files
from cinnpy.tuning.result import TuneResult, format_seconds

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h2 { overflow-wrap: anywhere; border-top: 1px solid #ddd; padding-top: 1rem }
table { border-collapse: collapse; display: block; overflow-x: auto; margin: 1rem 0 }
th, td { padding: .2rem .8rem; text-align: left; border-bottom: 1px solid #eee }
pre { background: #f6f6f6; padding: .8rem; overflow-x: auto; font-size: 13px }
td { white-space: nowrap }
img { width: 31rem; max-width: 100%; vertical-align: top }
summary { cursor: pointer }
"""
MOST_DETAILED = 40  # Tasks that get a section of their own.
OPENING = (
    '<!doctype html><html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width">'
)
TITLES = ("Evaluation", "Replayed searches", "Tuning report")


def _is_report(path: Path) -> bool:
    start = start_of(path)
    return any(start.startswith(f"{OPENING}<title>{title}<".encode()) for title in TITLES)


REPORT_FILE = FileKind("report", _is_report)


def write_report(subject: Dataset | TuneResult | Scorecard | Replay, path: str | Path) -> None:
    """Write an HTML page about a run, an evaluation or a replay. It loads nothing else."""
    if isinstance(subject, Replay):
        title = "Replayed searches"
        body = _replay(subject)
    elif isinstance(subject, Scorecard):
        title = "Evaluation"
        body = _evaluation(subject)
    else:
        title = "Tuning report"
        body = _run(subject.history if isinstance(subject, TuneResult) else subject)
    page = (
        f"{OPENING}<title>{title}</title><style>{STYLE}</style></head>"
        f"<body><h1>{title}</h1>{body}</body></html>"
    )
    write_files(REPORT_FILE, {path: page.encode()})


def _replay(result: Replay) -> str:
    first = next(iter(result.shares))
    by_task = result.by_task.rename(columns="after {}".format).rename_axis(columns=None)
    parts = [
        f"<p>{html.escape(result.caption)}</p>",
        _table(result.table, index=True),
        _picture(partial(plots.replay_curves, result)),
        _picture(partial(plots.leads, result, first)),
        _details(f"Leads over {first}", _table(result.against(first).reset_index())),
        _details("Each task", _table(by_task.swaplevel().loc[list(result.tasks)], index=True)),
    ]
    return "".join([*parts, _provenance(result)])


def _evaluation(evaluation: Scorecard) -> str:
    models, table = [name for name in evaluation.rows if name != RANDOM], evaluation.table
    parts = [f"<p>{html.escape(evaluation.caption)}</p>", _table(telling(table).reset_index())]
    parts.append(_picture(partial(plots.leads, evaluation, evaluation.rows[0])))
    if isinstance(evaluation, Evaluation):  # A saved one has no records to draw.
        parts += _scores(evaluation, models)
    parts.append(_details("All metrics", _table(table.reset_index())))
    for name in models:
        workloads = evaluation.by_task.xs(name).reset_index().drop(columns="task")
        title = f"{name}: each workload, worst first"
        parts.append(_details(title, _table(workloads.sort_values("pairwise"))))
    return "".join([*parts, _provenance(evaluation)])


def _scores(evaluation: Evaluation, models: list[str]) -> list[str]:
    parts = [_picture(partial(plots.top_k_curves, evaluation))]
    if evaluation.sizes:
        parts.append(_picture(partial(plots.learning_curves, evaluation)))
    for name in models:
        parts.append(_picture(partial(plots.predicted_against_measured, evaluation, name)))
        if name in evaluation.estimates:
            parts.append(_picture(partial(plots.predicted_seconds, evaluation, name)))
    return [*parts, _details("By operator", _table(evaluation.by("operator").reset_index()))]


def _provenance(result: Replay | Scorecard) -> str:
    """Return a column of facts for each file that the result is from."""
    columns = [
        {"file": each.get("file", ""), **each["data"], "held out": each["hold_out"]}
        | {"also trained on": (each.get("train") or {}).get("digest")}
        | each["versions"]
        for each in result.about.get("files", [result.about])
    ]
    table = pd.DataFrame(columns, dtype=object).fillna("").set_index("file").T
    return _details("Data and versions", _table(table.rename_axis(columns=None), index=True))


def _run(data: Dataset) -> str:
    if not len(data):
        raise InputError("there are no records to report on")
    summary, winners = data.summary(), data.best()
    summary["fastest"] = summary.pop("best_seconds").map(format_seconds)
    tasks = list(dict.fromkeys(data.own.tasks))
    parts = [_table(summary)]
    if len(tasks) > MOST_DETAILED:
        parts.append(f"<p>The first {MOST_DETAILED} of {len(tasks)} tasks follow.</p>")
    parts += [_task(data[data.tasks == task], winners[task]) for task in tasks[:MOST_DETAILED]]
    return "".join(parts)


def _task(data: Dataset, best: Record | None) -> str:
    template, frame = data.candidates[0].template, data.to_frame()
    counts = (
        frame.groupby(["purpose", "origin", "outcome"], observed=True, sort=False)["seconds"]
        .agg(records="size", best="min")
        .reset_index()
    )
    parts = [
        f"<h2>{html.escape(f'{template.name} on {template.device}')}</h2>",
        _table(counts.assign(best=counts["best"].map(format_seconds))),
    ]
    if frame[frame["purpose"].isin([Purpose.TRIAL, Purpose.IMPORTED])]["seconds"].count():
        parts.append(_picture(partial(plots.trials, data)))
    if best:
        parts.append(_winner(best))
    if len(failed := frame[frame["outcome"] != "ok"]):
        parts.append(_details("Failures", _table(failed[["trial", "outcome", "message"]].head(50))))
    return "".join(parts)


def _winner(best: Record) -> str:
    if best.line:
        where = f"{best.source}, line {best.line}"
    else:
        where = f"run {best.run}, {f'trial {best.trial}' if best.trial else best.purpose}"
    candidate, seconds = best.candidate, format_seconds(best.measurement.seconds)
    texts = {"Knobs": "\n".join(f"{name} = {value}" for name, value in candidate.knobs.items())}
    try:
        texts |= candidate.template.describe(candidate.values)
    except ScheduleError as error:  # Another tuner's schedule may break our target's limits.
        texts["Source"] = str(error)
    details = [_details(title, f"<pre>{html.escape(text)}</pre>") for title, text in texts.items()]
    return f"<p>Our fastest: {seconds}, from {html.escape(where)}.</p>{''.join(details)}"


def _details(title: str, inner: str) -> str:
    return f"<details><summary>{html.escape(title)}</summary>{inner}</details>"


def _table(frame: pd.DataFrame, index: bool = False) -> str:
    return frame.to_html(index=index, border=0, float_format="{:.3f}".format, na_rep="")


def _picture(draw: Callable[..., object]) -> str:
    figure, image = Figure(figsize=(5.6, 4), layout="constrained"), io.BytesIO()
    draw(ax=(ax := figure.subplots()))
    figure.savefig(image, format="png", dpi=130)
    return (
        f'<img alt="{html.escape(ax.get_title())}" '
        f'src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
    )

"""The commands that judge models on held-out data, and report on them."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import cinnpy
from cinnpy.cli.common import Json, ManyData, Output, Plugins, Seeds, load, note, show, writable

Folds = Annotated[
    str | None,
    typer.Option(help="Their number, 5 by default; a file of logs and folds; or roller."),
]
Models = Annotated[
    list[str] | None,
    typer.Option("--model", help="A model to compare; xgboost by default. Repeat it for more."),
]
FeatureSets = Annotated[
    list[str] | None,
    typer.Option(help="full (the default), cinn, knobs, or sets joined by +. Repeat it for more."),
]
ResultOutput = Annotated[
    Path | None, typer.Option("--output", "-o", help="Save the result as JSON, for cinnpy report.")
]


def _result_file() -> Any:
    from cinnpy.evaluation.result_files import RESULT_FILE

    return RESULT_FILE


def evaluate(
    data: ManyData = None,
    folds: Folds = None,
    model: Models = None,
    features: FeatureSets = None,
    seeds: Seeds = 1,
    hold_out: Annotated[
        str | None,
        typer.Option(help="What training and test never share: workload, family, kernel, device."),
    ] = None,
    test: Annotated[
        list[str] | None,
        typer.Option(help="Train on all of DATA, and score on this. Repeat it for more."),
    ] = None,
    frozen: Annotated[
        bool,
        typer.Option("--frozen", help="Score the models on DATA as they are, with no training."),
    ] = False,
    train_size: Annotated[
        list[int] | None,
        typer.Option(min=1, help="Train on this many records. Repeat it for a learning curve."),
    ] = None,
    by: Annotated[
        str | None, typer.Option(help="Add a table for each operator, device or family.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(help="Add every row's lead over this row, with a 95% paired interval."),
    ] = None,
    all_metrics: Annotated[
        bool, typer.Option("--all-metrics", help="Show top-5, the weighted ones and the rest too.")
    ] = False,
    output: ResultOutput = None,
    as_json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Compare models or feature sets on held-out workloads, beside the random baseline."""
    if output:
        inputs = [*(data or ()), *(test or ()), *(model or ()), *(plugin or ()), folds]
        writable(output, _result_file(), inputs)
    if frozen and data and test:
        raise cinnpy.InputError("frozen models are not trained: give DATA or --test, not both")
    evaluation = cinnpy.evaluate(
        None if frozen else load(data),
        model or ["xgboost"],
        features=features or None,
        folds=folds or 5,
        seeds=seeds,
        test=load(test or data) if test or frozen else None,
        hold_out=hold_out,
        train_sizes=train_size or (),
        report=note,
    )
    if output:
        evaluation.save(output)
    if as_json:
        print(json.dumps(_summary(evaluation, by, against)))
    else:
        _print_tables(evaluation, by, against, all_metrics)


def _print_tables(evaluation: Any, by: str | None, against: str | None, all_metrics: bool) -> None:
    from cinnpy.evaluation.metrics import TELLING_METRICS
    from cinnpy.evaluation.scorecard import as_text

    print(f"{evaluation.caption}\n{as_text(evaluation.table.rename_axis(None), all_metrics)}")
    if by:
        print(f"\nBy {by}\n{as_text(evaluation.by(by), all_metrics)}")
    if against:
        leads = evaluation.against(against).dropna(subset="lead")
        if not all_metrics:
            leads = leads[leads.index.isin(TELLING_METRICS, level="metric")]
        print(f"\nLead over {against}, with a 95% paired interval")
        print(leads.to_string(float_format="{:+.3f}".format, na_rep=""))


def _summary(evaluation: Any, by: str | None, against: str | None) -> dict[str, Any]:
    from cinnpy.evaluation.scorecard import as_data

    summary = evaluation.summary()
    if by:
        groups = evaluation.by(by).groupby(level=0)
        summary["by"] = {label: as_data(rows.droplevel(0)) for label, rows in groups}
    if against:
        rows = evaluation.against(against).groupby(level="model", sort=False)
        summary["differences"] = {name: as_data(leads.droplevel(0).T) for name, leads in rows}
    return summary


def replay(
    data: Annotated[
        list[str], typer.Argument(help="gpu-spaces, cpu-spaces, or any datasets, tables or logs.")
    ],
    trials: Annotated[
        int | None, typer.Option(min=1, help="Of each search: 100 for one task, 32 for several.")
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Searches of each task: 20 for one, 5 for several.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A name, a saved model, or a plugin's. Repeat it to compare."),
    ] = None,
    strategy: Annotated[
        list[str] | None,
        typer.Option(help="evolution, random, climb, anneal, or a plugin's. Repeat it to compare."),
    ] = None,
    hold_out: Annotated[
        str | None,
        typer.Option(help="Train each model without the task's device, kernel or workload."),
    ] = None,
    train: Annotated[
        list[str] | None, typer.Option(help="More data to train on. Repeat it for more.")
    ] = None,
    prior: Annotated[
        list[str] | None,
        typer.Option(help="The same kernel's data from another device. Repeat it for more."),
    ] = None,
    ray: Annotated[str | None, typer.Option(help="A Ray cluster's address.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the rows' curves in this .png, .svg or .pdf.")
    ] = None,
    output: ResultOutput = None,
    as_json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Run the search against measured spaces in place of a device. With -o, a rerun resumes."""
    from matplotlib.figure import Figure

    inputs = [*data, *(prior or ()), *(train or ()), *(model or ()), *(plugin or ())]
    if plot:
        writable(plot, cinnpy.plots.picture_kind(plot), [*inputs, output])
    if output:
        writable(output, _result_file(), inputs)
    result = cinnpy.replay(
        data,
        trials,
        seeds,
        prior or (),
        model[0] if model and len(model) == 1 else model or None,
        strategy=strategy or "evolution",
        hold_out=hold_out,
        train=train,
        ray=ray,
        checkpoint=output and _checkpoint(output, [*(plugin or ()), *(model or ())]),
    )
    if output:
        result.save(output)
    if plot:
        figure = Figure(figsize=(6.4, 4.4), layout="constrained")
        cinnpy.plots.replay_curves(result, figure.subplots())
        cinnpy.plots.save(figure, plot)
    show(result, as_json)
    if not as_json and len(result.rows) > 1:
        leads = result.against(result.rows[0]).to_string(float_format="{:+.3f}".format, na_rep="")
        print(f"\nLead over {result.rows[0]}, with a 95% paired interval\n{leads}")


def _checkpoint(output: Path, inputs: list[str | Path]) -> Path:
    """Return a file in the cache, which is another one if a plugin or a saved model has changed."""
    import numpy as np

    from cinnpy.cache import cache_folder, key_of

    contents = [np.fromfile(each, np.uint8) for each in inputs if Path(each).is_file()]
    (folder := cache_folder() / "checkpoints").mkdir(parents=True, exist_ok=True)
    return folder / f"{key_of(str(output.absolute()), *contents)}.json"


def report(
    output: Output,
    data: ManyData = None,
    evaluate: Annotated[
        bool, typer.Option("--evaluate", help="Report an evaluation on the data, and not its runs.")
    ] = False,
    folds: Folds = None,
    model: Models = None,
    features: FeatureSets = None,
    plugin: Plugins = None,
) -> None:
    """Write one HTML page for a run, for an evaluation, or for saved results side by side."""
    from cinnpy.report import REPORT_FILE

    writable(output, REPORT_FILE, [*(data or ()), *(model or ()), folds])
    asks_to_evaluate = evaluate or folds or model or features
    saved = [name for name in data or () if _result_file().recognises(Path(name))]
    if saved and asks_to_evaluate:
        raise cinnpy.InputError(f"{saved[0]} is a saved result, and cannot be evaluated again")
    subject: Any = cinnpy.load_result(*data) if data and saved else load(data)
    if asks_to_evaluate:
        subject = cinnpy.evaluate(
            subject,
            model or ["xgboost"],
            features=features or None,
            folds=folds or 5,
            report=note,
        )
    cinnpy.write_report(subject, output)
    print(output)

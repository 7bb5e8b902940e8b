"""The commands that judge models on held-out data, and report on them."""

import json
from typing import Annotated, Any

import typer

import cinnpy
from cinnpy.cli.common import Json, ManyData, Output, Plugins, Seeds, load, note, writable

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


def evaluate(
    data: ManyData = None,
    folds: Folds = None,
    model: Models = None,
    features: FeatureSets = None,
    seeds: Seeds = 1,
    hold_out: Annotated[
        str | None,
        typer.Option(
            help="What training and test never share: workload, family, operator, device."
        ),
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
    as_json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Compare models or feature sets on held-out workloads, beside the random baseline."""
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
    if as_json:
        print(json.dumps(_summary(evaluation, by, against)))
    else:
        _print_tables(evaluation, by, against)


def _print_tables(evaluation: Any, by: str | None, against: str | None) -> None:
    from cinnpy.evaluation.result import as_text

    print(evaluation)
    if by:
        print(f"\nBy {by}\n{as_text(evaluation.by(by))}")
    if against:
        leads = evaluation.against(against).dropna(subset="lead")
        print(f"\nLead over {against}, with a 95% paired interval")
        print(leads.to_string(float_format="{:+.3f}".format, na_rep=""))


def _summary(evaluation: Any, by: str | None, against: str | None) -> dict[str, Any]:
    from cinnpy.evaluation.result import as_data

    summary = evaluation.summary()
    if by:
        groups = evaluation.by(by).groupby(level=0)
        summary["by"] = {label: as_data(rows.droplevel(0)) for label, rows in groups}
    if against:
        rows = evaluation.against(against).groupby(level="model", sort=False)
        summary["differences"] = {name: as_data(leads.droplevel(0).T) for name, leads in rows}
    return summary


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
    """Write one self-contained HTML page for a run or for an evaluation."""
    from cinnpy.report import REPORT_FILE

    writable(output, REPORT_FILE, [*(data or ()), *(model or ()), folds])
    subject = load(data)
    if evaluate or folds or model or features:
        subject = cinnpy.evaluate(
            subject,
            model or ["xgboost"],
            features=features or None,
            folds=folds or 5,
            report=note,
        )
    cinnpy.write_report(subject, output)
    print(output)

"""The commands that train and use models."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import cinnpy
from cinnpy.cli.common import (
    CSV_FILE,
    DataArgument,
    FeaturesOption,
    ManyData,
    ModelOption,
    Output,
    Plugins,
    load,
    note,
    writable,
    write_csv,
)
from cinnpy.errors import InputError
from cinnpy.files import FileKind, start_of


def train(
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path(
        "model.ubj"
    ),
    data: ManyData = None,
    features: FeaturesOption = None,
    model: Annotated[
        str, typer.Option(help="xgboost, xgboost-ranking, forest, cinn, network, or a plugin's.")
    ] = "xgboost",
    fine_tune: Annotated[
        bool,
        typer.Option(
            "--fine-tune", help="Train on from --model, such as pretrained-gpu or a file."
        ),
    ] = False,
    plugin: Plugins = None,
) -> None:
    """Train a cost model and save it."""
    from cinnpy.models import get_model
    from cinnpy.models.feature_model import default_features

    dataset = load(data)
    fresh = get_model(model, features or default_features(dataset.candidates))
    method = "fine_tune" if fine_tune else "fit"
    if not (hasattr(fresh, method) and hasattr(fresh, "save")):
        raise cinnpy.InputError(
            f"the model {model} has no {method} and save, so it cannot be trained here"
        )
    writable(output, _kind_saved_by(fresh), [*(data or ()), *(plugin or ()), model])
    note(f"training on {dataset!r}")
    getattr(fresh, method)(dataset)
    fresh.save(output)
    print(f"{output}: {fresh!r}")


def _kind_saved_by(model: Any) -> FileKind:
    """A plugin's own `save` may write any format, so only stored measurements are told from it."""
    from cinnpy.data.database import SQLITE_SIGNATURE
    from cinnpy.data.dataset import PARQUET_SIGNATURE
    from cinnpy.models.storage import MODEL_FILE

    if model.save.__module__.startswith("cinnpy."):
        return MODEL_FILE
    measurements = (SQLITE_SIGNATURE, PARQUET_SIGNATURE)
    return FileKind(
        "model", lambda path: not start_of(path).startswith(measurements), is_packed=True
    )


def predict(
    model: Annotated[str, typer.Argument(help="A saved model, or a name.")],
    data: DataArgument,
    output: Output,
    plugin: Plugins = None,
) -> None:
    """Write a score for every ok record as CSV, and any estimate in seconds with its interval."""
    import pandas as pd

    from cinnpy.models import get_model
    from cinnpy.models.novelty import unfamiliar_warning
    from cinnpy.models.protocol import checked_scores

    writable(output, CSV_FILE, [model, data])
    loaded = get_model(model)
    if not (getattr(loaded, "fitted", True) or getattr(loaded, "histories", None)):
        raise cinnpy.InputError(f"{model} is not trained; give a file that cinnpy train wrote")
    ok = load([data]).ok
    columns: dict[str, Any] = {"score": checked_scores(loaded, ok.candidates) if len(ok) else []}
    if isinstance(loaded, cinnpy.FeatureModel):
        if new := loaded.unfamiliar(ok.candidates):
            note(f"warning: {unfamiliar_warning(new)}")
        with suppress(InputError):  # It has no estimate for these, such as a table's rows.
            columns["estimated_seconds"] = loaded.predict_seconds(ok.candidates)
            columns["low_seconds"], columns["high_seconds"] = loaded.predict_interval(ok.candidates)
    write_csv(ok, pd.DataFrame(columns), output)


def explain(
    data: DataArgument,
    a: Annotated[
        int | None,
        typer.Argument(help="A record's position, from 0; by default the fastest of b's task."),
    ] = None,
    b: Annotated[
        int | None, typer.Argument(help="Another; by default the median of a's task.")
    ] = None,
    model: ModelOption = None,
    plugin: Plugins = None,
) -> None:
    """Set two candidates side by side, with the features that moved the prediction."""
    import numpy as np
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from cinnpy.evaluation.explanation import side_by_side
    from cinnpy.tuning.result import format_seconds

    dataset = load([data])
    own = dataset.column("subject") != "vendor"
    if not all(0 <= n < len(dataset) and own[n] for n in (a or 0, b or 0)):
        raise cinnpy.InputError(
            f"{data} has {len(dataset)} records: give two of its programs, counted from 0"
        )
    rows = np.flatnonzero(
        (dataset.tasks == dataset.tasks[a or 0]) & own & np.isfinite(dataset.seconds)
    )
    if None in (a, b) and not len(rows):
        raise cinnpy.InputError("the task has no ok record to compare with; name two records")
    ranked = rows[np.argsort(dataset.seconds[rows])].tolist()
    pair = (ranked[0] if a is None else a, ranked[len(ranked) // 2] if b is None else b)
    explanation = cinnpy.explain(dataset.candidates[pair[0]], dataset.candidates[pair[1]], model)
    heads = [
        f"{name}: record {n}, {format_seconds(dataset.seconds[n])}"
        for name, n in zip("ab", pair, strict=True)
    ]
    console = Console(highlight=False, width=None if Console().is_terminal else 200)
    for title, texts in explanation.texts().items():
        grid = Table(
            *(Column(head, ratio=1, overflow="fold") for head in heads), title=title, expand=True
        )
        for left, right in side_by_side(*texts):
            mark = "  " if left == right else "* "  # It survives a pipe, as a style does not.
            grid.add_row(
                Text(mark + left), Text(mark + right), style="dim" if left == right else "bold"
            )
        console.print(grid)
    print(explanation)

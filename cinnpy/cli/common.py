"""What the commands share. Heavy imports stay inside functions, so that --help is quick."""

import importlib.util
import json
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from cinnpy.errors import InputError

DataArgument = Annotated[
    str, typer.Argument(help="A dataset's name or file, a database, a table, or logs.")
]
ManyData = Annotated[
    list[str] | None,
    typer.Argument(help="Datasets, databases, tables or logs; by default the shipped CPU runs."),
]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
TargetOption = Annotated[
    str, typer.Option(help="cpu, cpu:THREADS, cuda, a GPU such as cuda:h100, or a .toml file.")
]
ModelOption = Annotated[
    str | None, typer.Option(help="A saved model, or a name such as xgboost, analytical or random.")
]
FeaturesOption = Annotated[
    str | None, typer.Option(help="full (the default), cinn, knobs, or sets joined by +.")
]
Seed = Annotated[int, typer.Option(min=0, help="The seed of all sampling.")]
Seeds = Annotated[int, typer.Option(min=1, help="How many seeds to average over.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def load_plugins(paths: list[Path] | None) -> list[Path] | None:
    for path in paths or ():
        # Under the file's own name, so that its classes are called what they are in Python.
        name = path.stem if path.stem not in sys.modules else f"cinnpy_plugin_{path.stem}"
        spec = importlib.util.spec_from_file_location(name, path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise InputError(f"the plugin {path} is not a Python file")
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            lines = [
                f.lineno
                for f in traceback.extract_tb(error.__traceback__)
                if Path(f.filename).name == path.name
            ]
            raise InputError(
                f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"
            ) from None
    return paths


Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        callback=load_plugins,
        help="Run this Python file first, to register your own parts.",
    ),
]


def note(text: object) -> None:
    sys.stderr.write(f"{text}\n")  # In one piece, since threads may report at once.


def show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.summary()) if as_json else repr(result))


def load(data: Sequence[str] | None) -> Any:
    from cinnpy.data import load_dataset
    from cinnpy.data.named import DEFAULT_DATASET

    return load_dataset(data or [DEFAULT_DATASET])


def writable(output: Path, inputs: Sequence[str | Path] | None = None) -> Path:
    from cinnpy.files import check_writable

    if output.exists() and any(
        Path(each).exists() and output.samefile(each) for each in inputs or ()
    ):
        raise InputError(f"{output} is also an input, and would be lost; write to another file")
    return check_writable(output)


def write_csv(data: Any, numbers: Any, output: Path) -> None:
    """A row for each record: where it is from, its time, and then the columns of `numbers`."""
    import pandas as pd
    from pyarrow import Table, csv

    from cinnpy.files import replacing

    def inert(text: str) -> str:
        """A spreadsheet would run a cell that begins like a formula."""
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    head = data.to_frame()[["source", "line", "workload", "device", "seconds"]]
    for name in ("source", "workload", "device"):
        head[name] = head[name].map(inert).astype(str)
    names = [inert(f"knob {name}" if name in head else name) for name in numbers]
    with replacing(output) as draft:
        table = pd.concat([head, numbers.set_axis(names, axis=1)], axis=1)
        csv.write_csv(Table.from_pandas(table, preserve_index=False), draft)
    note(f"wrote {len(head)} rows to {output}")

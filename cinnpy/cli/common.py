"""What the commands share. Heavy imports stay inside functions, so that --help is quick."""

import importlib.util
import io
import json
import sys
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from cinnpy.errors import InputError
from cinnpy.files import FileKind, check_output, real_path, start_of, write_files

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

CSV_HEAD = ["source", "line", "workload", "device", "seconds"]
CSV_FILE = FileKind(
    "table of features or scores",
    lambda path: start_of(path).replace(b'"', b"").startswith(",".join(CSV_HEAD).encode()),
)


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


def writable(output: Path, kind: FileKind, inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before the command starts its work, an output that would cost the user a file."""
    refuse_inputs(output, inputs)
    check_output(output, kind)


def refuse_inputs(output: Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse an output that is one of the command's inputs, under whatever name."""
    for each in filter(None, inputs):
        if isinstance(each, str) and not Path(each).exists():
            continue  # The name of a dataset or a model, and not a path.
        # A new database does not exist yet, and a hard link has a path of its own.
        is_linked = output.is_file() and Path(each).exists() and output.samefile(each)
        if is_linked or real_path(output) == real_path(each):
            raise InputError(f"{output} is also an input, and would be lost; write to another file")


def write_csv(data: Any, numbers: Any, output: Path) -> None:
    """A row for each record: where it is from, its time, and then the columns of `numbers`."""
    import pandas as pd
    from pyarrow import Table, csv

    def inert(text: str) -> str:
        """A spreadsheet would run a cell that begins like a formula."""
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    head = data.to_frame()[CSV_HEAD]
    for name in ("source", "workload", "device"):
        head[name] = head[name].map(inert).astype(str)
    names = [inert(f"knob {name}" if name in head else name) for name in numbers]
    table = pd.concat([head, numbers.set_axis(names, axis=1)], axis=1)
    content = io.BytesIO()
    csv.write_csv(Table.from_pandas(table, preserve_index=False), content)
    write_files(CSV_FILE, {output: content.getvalue()})
    note(f"wrote {len(head)} rows to {output}")

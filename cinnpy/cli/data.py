"""The commands that bring data in and out."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

import cinnpy
from cinnpy.cli.common import (
    CSV_FILE,
    DataArgument,
    Output,
    Plugins,
    load,
    note,
    writable,
    write_csv,
)

importers = typer.Typer(help="Turn other tuners' files into a dataset.", no_args_is_help=True)


def _check_output(output: Path, inputs: list[Any]) -> None:
    from cinnpy.data.dataset import DATASET_FILE

    writable(output, DATASET_FILE, inputs)


def _finish(imported: "cinnpy.Imported", output: Path) -> None:
    """Report the skipped lines, and save the records."""
    # Consecutive lines keep one offset from their positions in the list, so they form one group.
    for (source, reason, _), group in groupby(
        enumerate(imported.skipped), lambda at: (at[1].source, at[1].reason, at[1].line - at[0])
    ):
        first, *others = (skipped.line for _, skipped in group)
        note(f"{source}:{first}{f'-{others[-1]}' if others else ''}: skipped: {reason}")
    if not len(imported.dataset):
        reasons = Counter(each.reason for each in imported.skipped).most_common(1)
        cause = (
            f"{len(imported.skipped)} were skipped, most often for: {reasons[0][0]}"
            if reasons
            else "there is none"
        )
        raise cinnpy.InputError(f"no record was imported; {cause}")
    imported.dataset.save(output)
    print(f"{output}: {imported.report()}")


@importers.command()
def ansor(
    paths: Annotated[
        list[Path], typer.Argument(help="Logs, plain or .gz or .xz, or folders of them.")
    ],
    device: Annotated[
        str, typer.Option(help="What measured them, such as v100, or a target's .toml file.")
    ],
    output: Output,
    plugin: Plugins = None,
) -> None:
    """Replay TVM Ansor or TenSet logs into our own IR."""
    from cinnpy.bridges.tvm.ansor import log_files

    _check_output(output, [*log_files(paths), device])
    _finish(cinnpy.import_ansor(paths, device), output)


@importers.command()
def metaschedule(
    folder: Annotated[Path, typer.Argument(help="A work_dir of TVM's, or a folder of several.")],
    output: Output,
    device: Annotated[
        str | None,
        typer.Option(help="What measured them; by default, a usual one of their architecture."),
    ] = None,
) -> None:
    """Replay the databases of TVM's MetaSchedule into our own IR. It needs no TVM."""
    from cinnpy.bridges.tvm.metaschedule.databases import database_files

    databases = database_files(folder)
    _check_output(output, [*databases, *databases.values(), device])
    _finish(cinnpy.import_metaschedule(folder, device), output)


@importers.command("kernel-tuner")
def kernel_tuner(
    file: Path,
    output: Output,
    device: Annotated[
        str | None, typer.Option(help="A label; by default, the cache's own or the file's name.")
    ] = None,
    unit: Annotated[
        str | None, typer.Option(help="s, ms, us or ns, for T4 results that state no unit.")
    ] = None,
) -> None:
    """Read a Kernel Tuner cache file, or results in the T4 format."""
    _check_output(output, [file])
    _finish(cinnpy.import_kernel_tuner(file, device, unit), output)


@importers.command()
def table(
    file: Path,
    output: Output,
    time: Annotated[
        str | None, typer.Option(help="The time column, if its name does not show it.")
    ] = None,
    unit: Annotated[
        str | None, typer.Option(help="s, ms, us or ns, if the column's name does not say.")
    ] = None,
    knob: Annotated[
        list[str] | None,
        typer.Option(help="A knob column; by default, all but time, status and labels."),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(help="A label; by default, the file's name. For matmul tiles, the GPU."),
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(help="The decimal mark, . or , if numbers such as 1.250 need it.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The kernel's. With --device, by default the file's name.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="A column to pass over, such as a measured one.")
    ] = None,
    ok: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=VALUE",
            help="A status that means success. The column's other values are then failures.",
        ),
    ] = None,
) -> None:
    """Read a CSV, JSON or Parquet table of knobs and times, and say how it was read."""
    successes: dict[str, list[str]] = {}
    for each in ok or []:
        column, sign, value = each.partition("=")
        if not sign:
            raise cinnpy.InputError(f"--ok takes COLUMN=VALUE, as in status=cached, not {each!r}")
        successes.setdefault(column, []).append(value)
    _check_output(output, [file])
    options = (time, unit, knob, device, decimal, name, ignore or (), successes)
    _finish(cinnpy.import_table(file, *options), output)


def datasets(
    fetch: Annotated[
        str | None, typer.Option(help="Download, import and cache this one first.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(help="A folder or a server that stands in for GitHub.")
    ] = None,
) -> None:
    """List the shipped and the public datasets."""
    if fetch:
        note(cinnpy.load_dataset(fetch, mirror=mirror))
    listed = cinnpy.list_datasets()
    listed["device"] = [
        text if text.count(",") < 2 else f"{text.count(',') + 1} devices" for text in listed.device
    ]
    print(listed.to_string(index=False))


def features(
    data: DataArgument,
    output: Output,
    feature_set: Annotated[
        str | None,
        typer.Option("--set", help="full (the default), cinn, knobs, or sets joined by +."),
    ] = None,
    plugin: Plugins = None,
) -> None:
    """Write the features of every ok record as CSV."""
    from cinnpy.models.feature_model import default_features

    writable(output, CSV_FILE, [data])
    ok = load([data]).ok
    write_csv(
        ok, cinnpy.extract_features(ok, feature_set or default_features(ok.candidates)), output
    )

"""One way in for whatever a command calls DATA."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from cinnpy.data.ansor import (
    LOG_SUFFIXES,
    OTHER_JSON,
    import_ansor,
    is_ansor_log,
    log_files,
    other_format,
)
from cinnpy.data.database import SQLITE_SIGNATURE, Database
from cinnpy.data.dataset import DATASET_FILE, Dataset, is_foreign_parquet
from cinnpy.data.downloads import KERNEL_TUNER, PUBLIC
from cinnpy.data.imported import Imported
from cinnpy.data.kernel_tuner import import_kernel_tuner, is_kernel_tuner_file
from cinnpy.data.metaschedule import database_files, import_metaschedule
from cinnpy.data.named import load_named
from cinnpy.data.tables import import_table
from cinnpy.data.tile_records import is_tile_store, load_tile_records
from cinnpy.errors import InputError
from cinnpy.files import format_suffix, start_of
from cinnpy.targets import GPUS

Data = Dataset | str | Path


def load_dataset(
    data: Data | Iterable[Data], device: str | None = None, mirror: str | Path | None = None
) -> Dataset:
    """The records of a named dataset, of a file of ours or of another tuner's, or of several.

    Ours are datasets, tuning databases and tile-config stores.
    Other tuners' files are CSV, JSON or Parquet tables, Kernel Tuner's files, MetaSchedule
    databases and Ansor logs. Logs need `device`, unless their folder's name holds a GPU's.
    `mirror` stands in for a download.
    """
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, str | Path):
        return Dataset.concat(load_dataset(each, device, mirror) for each in data)
    path = Path(data)
    if not path.exists():
        return load_named(str(data), mirror)
    if path.is_file() and not path.stat().st_size and not database_files(path):
        raise InputError(f"{path} is empty")
    if start_of(path).startswith(SQLITE_SIGNATURE):
        with Database(path) as database:
            return database.dataset()
    if DATASET_FILE.recognises(path):  # Whatever its name is.
        return Dataset.load(path)
    if is_tile_store(path):
        return load_tile_records(path)
    if is_kernel_tuner_file(path):
        return _accept(import_kernel_tuner(path, device))
    if path.is_file() and not database_files(path) and other_format(path) == OTHER_JSON:
        return _accept(import_table(path, device=device))
    if path.is_dir() or format_suffix(path) in LOG_SUFFIXES:
        return _load_tvm_files(path, device or _device_in(path))
    if format_suffix(path) in (".csv", ".tsv", ".txt") or is_foreign_parquet(path):
        return _accept(import_table(path, device=device))
    return Dataset.load(path)  # It says what is wrong with the file.


def _load_tvm_files(path: Path, device: str | None) -> Dataset:
    """A folder may hold MetaSchedule's databases, Ansor's logs, or both."""
    parts, logs = [], log_files(path)
    if database_files(path):
        parts.append(_accept(import_metaschedule(path, device)))
        # MetaSchedule keeps its progress reports beside a database, and calls them logs too.
        logs = list(filter(is_ansor_log, logs))
    if logs and device:
        parts.append(_accept(import_ansor(logs, device)))
    elif logs and all(map(other_format, logs)):  # Then a device would not help.
        raise InputError(f"{logs[0]}: {other_format(logs[0])}")
    elif logs:
        raise InputError(
            f"logs do not name their device: import {path} with --device, as in --device v100"
        )
    return Dataset.concat(parts)


def _device_in(path: Path) -> str | None:
    """The GPU that the name of the file, or of a folder just above it, holds."""
    for part in reversed(path.absolute().parts[-4:]):
        if part in PUBLIC and PUBLIC[part].publisher.format != KERNEL_TUNER:
            return PUBLIC[part].device
        named = [word for word in re.split(r"[\W_]+", part.lower()) if word in GPUS]
        if len(named) == 1:
            return named[0]
    return None


def _accept(imported: Imported) -> Dataset:
    if imported.skipped and not len(imported.dataset):
        raise InputError(
            f"no record could be read; the first of {len(imported.skipped)} "
            f"faults is {imported.skipped[0]}"
        )
    if imported.skipped:
        warnings.warn(
            f"{len(imported.skipped)} records were skipped; the first is {imported.skipped[0]}",
            stacklevel=3,
        )
    return imported.dataset

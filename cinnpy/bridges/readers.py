"""The readers that `load_dataset` tries in turn. Each returns None unless the format is its own."""

import re
import warnings
from pathlib import Path

from cinnpy.bridges.downloads import KERNEL_TUNER, PUBLIC, fetch
from cinnpy.bridges.imported import Imported
from cinnpy.bridges.tables.importer import import_table
from cinnpy.bridges.tables.kernel_tuner import import_kernel_tuner, is_kernel_tuner_file
from cinnpy.bridges.tvm.ansor import (
    LOG_SUFFIXES,
    OTHER_JSON,
    import_ansor,
    is_ansor_log,
    log_files,
    other_format,
)
from cinnpy.bridges.tvm.metaschedule.databases import database_files, import_metaschedule
from cinnpy.data.dataset import Dataset, is_foreign_parquet
from cinnpy.data.loading import Source
from cinnpy.data.named import shipped
from cinnpy.errors import InputError
from cinnpy.files import format_suffix
from cinnpy.tabular.reader import JSON_SUFFIXES
from cinnpy.targets import GPUS

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES)


def read_published(source: Source) -> Dataset | None:
    """Download a public dataset by its name. Refuse any other name that is not a path."""
    if source.path.exists():
        return None
    if source.name not in PUBLIC:
        known = ", ".join(shipped() | PUBLIC)
        raise InputError(f"{source.name} is neither a file nor a dataset's name ({known})")
    return fetch(source.name, source.mirror)


def read_kernel_tuner(source: Source) -> Dataset | None:
    """Read a Kernel Tuner cache, or results in the T4 format."""
    if not is_kernel_tuner_file(source.path):
        return None
    return _accept(import_kernel_tuner(source.path, source.device))


def read_tvm(source: Source) -> Dataset | None:
    """Read an Ansor log, a file of a MetaSchedule database, or a folder that holds either."""
    path = source.path
    if not path.is_dir() and format_suffix(path) not in LOG_SUFFIXES:
        return None
    is_lone_file = path.is_file() and not database_files(path)
    if is_lone_file and (source.is_empty or other_format(path) == OTHER_JSON):
        return None
    return _load_tvm_files(path, source.device or _device_in(path))


def read_knob_table(source: Source) -> Dataset | None:
    """Read a CSV, JSON or Parquet table of knobs and times."""
    is_table = format_suffix(source.path) in TABLE_SUFFIXES or is_foreign_parquet(source.path)
    if not is_table or source.is_empty:
        return None
    return _accept(import_table(source.path, device=source.device))


def _load_tvm_files(path: Path, device: str | None) -> Dataset:
    """Import the MetaSchedule databases and the Ansor logs at a path. A folder may hold both."""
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
    """Return the GPU named in the file's name, or in that of one of the three folders above."""
    for part in reversed(path.absolute().parts[-4:]):
        if part in PUBLIC and PUBLIC[part].publisher.format != KERNEL_TUNER:
            return PUBLIC[part].device
        named = [word for word in re.split(r"[\W_]+", part.lower()) if word in GPUS]
        if len(named) == 1:
            return named[0]
    return None


def _accept(imported: Imported) -> Dataset:
    """Return an import's dataset. Warn of skipped lines, and raise if all were skipped."""
    if imported.skipped and not len(imported.dataset):
        raise InputError(
            f"no record could be read; the first of {len(imported.skipped)} "
            f"faults is {imported.skipped[0]}"
        )
    if imported.skipped:
        warnings.warn(
            f"{len(imported.skipped)} records were skipped; the first is {imported.skipped[0]}",
            stacklevel=4,
        )
    return imported.dataset

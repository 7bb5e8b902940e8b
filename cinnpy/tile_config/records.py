"""The records in a tile-config store, which is a JSON file."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cinnpy.data.dataset import Dataset
from cinnpy.data.loading import Source
from cinnpy.data.record import Record
from cinnpy.errors import InputError
from cinnpy.files import JSON_COST, check_version, read_document, start_of
from cinnpy.measure.runner import reported
from cinnpy.space import Candidate
from cinnpy.space.table import tabulate

FORMAT = 2
FORMAT_KEY = "cinnpy_tile_configs"


def is_tile_store(path: str | Path) -> bool:
    """Return whether the file starts as a tile-config store does."""
    return f'"{FORMAT_KEY}":'.encode() in start_of(path)


def read_store(path: str | Path) -> dict[str, Any]:
    """Return a store's JSON data. Refuse a version that we do not know."""
    data = json.loads(read_document(path, JSON_COST))
    check_version(path, "tile-config store", data.get(FORMAT_KEY), FORMAT)
    return data


def read_tile_store(source: Source) -> Dataset | None:
    """Read a store for `load_dataset`, with a task for each bucket that was searched."""
    if not is_tile_store(path := source.path):
        return None
    try:
        return Dataset.of(records_in(read_store(path)))
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the records of {path} cannot be read: {error}") from None


def records_in(data: Mapping[str, Any]) -> list[Record]:
    """Return the records in a store's JSON data."""
    if data[FORMAT_KEY] == 1:
        return list(_format_1_records(data["trials"]))
    return [
        Record.from_row(_candidate(r["name"], r["device"], r["config"]), r) for r in data["records"]
    ]


def as_plain_data(record: Record) -> dict[str, Any]:
    """Return a record as the file holds it, with None for NaN, which JSON lacks."""
    template = record.candidate.template
    row = {
        k: None if isinstance(v, float) and math.isnan(v) else v for k, v in record.row().items()
    }
    return {
        "name": template.name,
        "device": template.device,
        "config": record.candidate.knobs,
        **row,
    }


def _format_1_records(trials: Mapping[str, Sequence[Any]]) -> Iterator[Record]:
    """Yield the records of format 1, which kept only a config and a score for each trial."""
    for search, pairs in trials.items():
        for config, seconds in pairs:
            measurement = reported(seconds, method="weighted over a bucket's shapes")
            candidate = _candidate(search, "unnamed", config)
            yield Record(candidate, measurement, "told", source=search)


def _candidate(name: str, device: str, config: Mapping[str, int]) -> Candidate:
    table, rows = tabulate(name, device, [dict(config)])
    return Candidate(table, tuple(rows[0].tolist()))

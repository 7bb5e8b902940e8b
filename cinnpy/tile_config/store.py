"""Winning configs by bucket, for any target's knobs, and the progress of searches."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from cinnpy.data import Record
from cinnpy.data.purpose import Purpose
from cinnpy.errors import InputError
from cinnpy.files import (
    FileKind,
    check_output,
    has_content,
    locked,
    write_files,
)
from cinnpy.targets import Target
from cinnpy.tile_config.buckets import AXES, Bucket, Dimension, holds
from cinnpy.tile_config.configs import Config
from cinnpy.tile_config.records import (
    FORMAT,
    FORMAT_KEY,
    as_plain_data,
    is_tile_store,
    read_store,
    records_in,
)

STORE_FILE = FileKind("tile-config store", is_tile_store)

Trial = tuple[Config, float | None]  # A config and its score in seconds; None if it failed.


@dataclass(frozen=True)
class Entry:
    """One bucket's config on one device."""

    device: str  # A target's key, or the name of one of Paddle's folders.
    bucket: Bucket
    config: Config
    priority: int = 0
    seconds: float | None = None  # Measured by the search; Paddle's files hold no time.
    search: str = ""  # The key of the trials that it won.

    def __post_init__(self) -> None:
        numbers = (self.priority, *self.config.values())
        if not (
            self.bucket
            and isinstance(self.device, str)
            and all(type(n) is int and abs(n) < 2**31 for n in numbers)
        ):
            raise InputError(
                "an entry needs a bucket, and 32-bit integers for its knobs and priority"
            )

    @property
    def dynamic(self) -> tuple[str, ...]:
        """The names of the dimensions that are dynamic."""
        return tuple(name for name, d in zip(AXES, self.bucket, strict=False) if d.dynamic)

    def is_for(self, target: Target) -> bool:
        """Return whether its device is this target's key, or a name such as NVGPU_Tesla_V100."""
        words = "_".join(re.split(r"[\W_]+", target.name.lower()))
        named = self.device.startswith("NVGPU_") and re.search(
            rf"_{words}(_|$)", re.sub(r"(?<=[rg]tx)_", "", self.device.lower())
        )
        return self.device == target.key or bool(named)


class Store:
    """The winning config of each bucket, and the records of the searches that found them.

    A record's `source` is the key of its search.
    """

    def __init__(self, entries: Iterable[Entry] = (), *, records: Iterable[Record] = ()) -> None:
        self.entries = list(entries)
        self.records = list(records)

    @property
    def trials(self) -> dict[str, list[Trial]]:
        """Each search's configs and their scores."""
        trials = defaultdict[str, list[Trial]](list)
        for record in self.records:
            if record.purpose == Purpose.TRIAL:
                seconds = record.measurement.seconds if record.measurement.ok else None
                trials[record.source].append((record.candidate.knobs, seconds))
        return dict(trials)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Store):
            return False
        return self.entries == other.entries and self.trials == other.trials

    def add(self, entries: Iterable[Entry]) -> None:
        """Add entries. Each replaces older ones with the same device, bucket and priority."""
        new = list(entries)
        places = {(entry.device, entry.bucket, entry.priority) for entry in new}
        self.entries = [
            e for e in self.entries if (e.device, e.bucket, e.priority) not in places
        ] + new

    def lookup(self, rows: int, cols: int) -> Entry | None:
        """Return the entry whose bucket holds the shape: the highest priority, then the newest."""
        found = [entry for entry in reversed(self.entries) if holds(entry.bucket, rows, cols)]
        return max(found, key=lambda entry: entry.priority, default=None)

    def to_frame(self) -> pd.DataFrame:
        """Return a data frame with a row for each entry."""
        return pd.DataFrame(
            {"device": e.device, "dynamic": "+".join(e.dynamic) or "none"}
            | dict(zip(AXES, map(str, e.bucket), strict=False))
            | {**e.config, "seconds": e.seconds}
            for e in self.entries
        )

    def save(self, path: str | Path) -> None:
        """Write it as JSON. It replaces an earlier store, and no other kind of file."""
        data = {
            FORMAT_KEY: FORMAT,
            "entries": [asdict(entry) for entry in self.entries],
            "records": list(map(as_plain_data, self.records)),
        }
        write_files(STORE_FILE, {path: (json.dumps(data) + "\n").encode()})

    @staticmethod
    def load(path: str | Path) -> Store:
        """Read a file that `save` wrote."""
        try:
            data = read_store(path)
            entries = [
                Entry(**e | {"bucket": tuple(Dimension(**d) for d in e["bucket"])})
                for e in data["entries"]
            ]
            return Store(entries, records=records_in(data))
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            if str(error).startswith(str(path)):
                raise
            raise InputError(f"{path} is not a cinnpy tile-config store: {error}") from None

    def __repr__(self) -> str:
        return self.to_frame().to_string(index=False) if self.entries else "<no tile configs>"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False)


def stored_at(path: str | Path) -> Store:
    """Return the store in a file that is about to be added to, or an empty one."""
    check_output(path, STORE_FILE)
    return Store.load(path) if has_content(path) else Store()


def add_to_file(path: str | Path, new: Store) -> Store:
    """Add entries and records to a store's file, and keep what others have added meanwhile."""
    check_output(path, STORE_FILE)
    with locked(path):
        store = stored_at(path)
        store.add(new.entries)
        store.records += new.records
        store.save(path)
    return store

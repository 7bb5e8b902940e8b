"""Winning configs by bucket, for any target's knobs, and the progress of searches."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pandas as pd

from cinnpy.errors import InputError
from cinnpy.files import (
    FileKind,
    check_output,
    check_version,
    has_content,
    locked,
    read_document,
    start_of,
    write_files,
)
from cinnpy.targets import Target
from cinnpy.tile_config.buckets import AXES, Bucket, Dimension, holds
from cinnpy.tile_config.configs import Config

FORMAT = 1
FORMAT_KEY = "cinnpy_tile_configs"
STORE_FILE = FileKind(
    "tile-config store", lambda path: f'"{FORMAT_KEY}":'.encode() in start_of(path)
)

Trial = tuple[Config, float | None]  # A config and its score in seconds; None if it failed.


@dataclass(frozen=True)
class Entry:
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
        return tuple(name for name, d in zip(AXES, self.bucket, strict=False) if d.dynamic)

    def is_for(self, target: Target) -> bool:
        """Paddle's folder names spell a GPU out, as in NVGPU_Tesla_V100_SXM2_32GB."""
        words = "_".join(re.split(r"[\W_]+", target.name.lower()))
        named = self.device.startswith("NVGPU_") and re.search(
            rf"_{words}(_|$)", re.sub(r"(?<=[rg]tx)_", "", self.device.lower())
        )
        return self.device == target.key or bool(named)


@dataclass
class Store:
    """The winning config of each bucket, and the trials of the searches that found them."""

    entries: list[Entry] = field(default_factory=list)
    trials: dict[str, list[Trial]] = field(default_factory=dict)  # By search, to resume it.

    def add(self, entries: Iterable[Entry]) -> None:
        """Each takes the place of older ones with its device, bucket and priority."""
        new = list(entries)
        places = {(entry.device, entry.bucket, entry.priority) for entry in new}
        self.entries = [
            e for e in self.entries if (e.device, e.bucket, e.priority) not in places
        ] + new

    def lookup(self, rows: int, cols: int) -> Entry | None:
        """Of the entries that hold the shape, the highest priority wins, and then the newest."""
        found = [entry for entry in reversed(self.entries) if holds(entry.bucket, rows, cols)]
        return max(found, key=lambda entry: entry.priority, default=None)

    def to_frame(self) -> pd.DataFrame:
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
            "trials": self.trials,
        }
        write_files(STORE_FILE, {path: (json.dumps(data) + "\n").encode()})

    @staticmethod
    def load(path: str | Path) -> Store:
        """Read a file that `save` wrote."""
        try:
            data = json.loads(read_document(path))
            check_version(path, "tile-config store", data.get(FORMAT_KEY), FORMAT)
            entries = [
                Entry(**e | {"bucket": tuple(Dimension(**d) for d in e["bucket"])})
                for e in data["entries"]
            ]
            return Store(
                entries,
                {key: [(dict(c), s) for c, s in trials] for key, trials in data["trials"].items()},
            )
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            if str(error).startswith(str(path)):
                raise
            raise InputError(f"{path} is not a cinnpy tile-config store: {error}") from None

    def __repr__(self) -> str:
        return self.to_frame().to_string(index=False) if self.entries else "<no tile configs>"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False)


def stored_at(path: str | Path) -> Store:
    """What a file that is about to be added to holds so far."""
    check_output(path, STORE_FILE)
    return Store.load(path) if has_content(path) else Store()


def add_to_file(path: str | Path, new: Store) -> Store:
    """Add entries and trials to a store's file, and keep what others have added meanwhile."""
    check_output(path, STORE_FILE)
    with locked(path):
        store = stored_at(path)
        store.add(new.entries)
        for search, trials in new.trials.items():
            known = store.trials.setdefault(search, [])
            tried = {frozenset(config.items()) for config, _ in known}
            known += [trial for trial in trials if frozenset(trial[0].items()) not in tried]
        store.save(path)
    return store

"""Paddle's files: ROOT/NVGPU_DEVICE/S_R_EREBE/Sdynamic_Rstatic.json, one object to a line."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cinnpy.errors import InputError
from cinnpy.files import (
    FileKind,
    has_content,
    locked,
    read_document,
    read_lines,
    start_of,
    write_files,
)
from cinnpy.ir.serial import to_json
from cinnpy.tile_config.buckets import Dimension
from cinnpy.tile_config.configs import GPU_KNOBS
from cinnpy.tile_config.records import FORMAT_KEY
from cinnpy.tile_config.store import Entry, Store

FIELDS = dict(zip(GPU_KNOBS, ("warpNum", "treeReduceNum", "spatialInnerNum"), strict=True))
SUFFIX = "_EREBE"
PADDLE_FILE = FileKind(
    "export for Paddle",
    lambda path: b'"tileConfig"' in start_of(path) or not start_of(path).strip(),
)


def load_configs(path: str | Path) -> Store:
    """Load a store of ours, one of Paddle's files, or a folder of those."""
    if not Path(path).is_dir() and FORMAT_KEY.encode() in read_document(path):
        return Store.load(path)
    return import_paddle(path)


def import_paddle(path: str | Path) -> Store:
    """Read Paddle's files. The search's constraints are not checked, since its files break them."""
    path = Path(path).absolute()
    files = (
        sorted(f for f in path.rglob("*.json") if f.parent.name.endswith(SUFFIX))
        if path.is_dir()
        else [path]
    )
    if not files:
        raise InputError(f"{path} holds no tile configs: no folder *{SUFFIX} with .json files")
    entries = [entry for file in files for entry, _ in _read(file)]
    if not entries:
        raise InputError(f"{path} holds no tile configs: it is empty")
    return Store(entries)


def _read(file: Path) -> Iterator[tuple[Entry, bytes]]:
    """Yield each entry of one file, with the line that states it."""
    device = file.parent.parent.name if file.parent.name.endswith(SUFFIX) else "NVGPU_unknown"
    for number, line in read_lines(file):
        try:
            if isinstance(line, InputError):
                raise line
            yield _entry(device, json.loads(line)), line
        except json.JSONDecodeError as error:
            raise InputError(
                f"{file}:{number}: each line must be one whole JSON object: {error.msg}"
            ) from None
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{file}:{number}: not a tile config: {cause}") from None


def _integer(value: Any) -> int:
    """Read an integer from a number or from text. Protobuf's JSON allows both."""
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and float(value).is_integer():
            return int(float(value))
    raise ValueError(f"{value!r} is not an integer")


def _entry(device: str, data: dict[str, Any]) -> Entry:
    where = tuple(
        Dimension(
            d["iterType"],
            _integer(d.get("lowerBound", 0)),
            _integer(d.get("upperBound", 0)),
            d.get("isDynamic", False),
        )
        for d in data["bucketInfo"]["dimension"]
    )
    config = {knob: _integer(data["tileConfig"][name]) for knob, name in FIELDS.items()}
    if min(config.values()) < 1:
        raise ValueError("its three values must be at least 1")
    return Entry(device, where, config, _integer(data.get("priority", 0)))


def export_paddle(store: Store, root: str | Path, device: str | None = None) -> list[Path]:
    """Write a store's GPU entries in Paddle's layout.

    `device` is the GPU's full name, as Paddle will look for it. Lines already there are kept.
    """
    lines = defaultdict(list)
    for entry in store.entries:
        if set(entry.config) != set(GPU_KNOBS):
            raise InputError(
                f"Paddle's format holds {', '.join(GPU_KNOBS)}, which {entry.device} does not have"
            )
        name = (device or entry.device.rpartition(":")[2]).removeprefix("NVGPU_")
        kinds = "_".join(d.kind for d in entry.bucket) + SUFFIX
        modes = "_".join(f"{d.kind}{'dynamic' if d.dynamic else 'static'}" for d in entry.bucket)
        lines[Path(root, "NVGPU_" + re.sub(r"\W", "_", name), kinds, f"{modes}.json")].append(
            _line(entry)
        )
    Path(root).mkdir(parents=True, exist_ok=True)
    with locked(root):
        for file in lines:
            file.parent.mkdir(parents=True, exist_ok=True)
        write_files(PADDLE_FILE, {file: _extended(file, new) for file, new in lines.items()})
    return list(lines)


def _extended(file: Path, new: list[str]) -> bytes:
    """Return the file's own lines, with any fields that we do not know, and then the new ones."""
    old = _read(file) if has_content(file) else ()
    kept = [line.strip() for entry, line in old if _line(entry) not in new]
    return b"".join(line + b"\n" for line in [*kept, *map(str.encode, new)])


def _line(entry: Entry) -> str:
    def set_only(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if value}

    dimensions = [
        set_only(
            {"lowerBound": d.low, "upperBound": d.high, "iterType": d.kind, "isDynamic": d.dynamic}
        )
        for d in entry.bucket
    ]
    config = {name: str(entry.config[knob]) for knob, name in FIELDS.items()}
    return to_json(
        set_only(
            {
                "priority": entry.priority,
                "bucketInfo": {"dimension": dimensions},
                "tileConfig": config,
            }
        )
    )

"""Paddle's files: ROOT/NVGPU_DEVICE/S_R_EREBE/Sdynamic_Rstatic.json, one object to a line."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from cinnpy.errors import InputError
from cinnpy.files import read_document, read_lines, replacing
from cinnpy.ir.serial import to_json
from cinnpy.tile_config.buckets import Dimension
from cinnpy.tile_config.configs import GPU_KNOBS
from cinnpy.tile_config.store import FORMAT_KEY, Entry, Store

FIELDS = dict(zip(GPU_KNOBS, ("warpNum", "treeReduceNum", "spatialInnerNum"), strict=True))
SUFFIX = "_EREBE"


def load_configs(path: str | Path) -> Store:
    """A store of ours, one of Paddle's files, or a folder of those."""
    if not Path(path).is_dir() and FORMAT_KEY.encode() in read_document(path):
        return Store.load(path)
    return import_paddle(path)


def import_paddle(path: str | Path) -> Store:
    """It does not hold entries to the search's constraints, which Paddle's own files break."""
    path = Path(path).absolute()
    files = (
        sorted(f for f in path.rglob("*.json") if f.parent.name.endswith(SUFFIX))
        if path.is_dir()
        else [path]
    )
    if not files:
        raise InputError(f"{path} holds no tile configs: no folder *{SUFFIX} with .json files")
    entries = []
    for file in files:
        device = file.parent.parent.name if file.parent.name.endswith(SUFFIX) else "NVGPU_unknown"
        for number, line in read_lines(file):
            try:
                if isinstance(line, InputError):
                    raise line
                entries.append(_entry(device, json.loads(line)))
            except json.JSONDecodeError as error:
                raise InputError(
                    f"{file}:{number}: each line must be one whole JSON object: {error.msg}"
                ) from None
            except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                raise InputError(f"{file}:{number}: not a tile config: {cause}") from None
    return Store(entries)


def _integer(value: Any) -> int:
    """Protobuf's JSON quotes 64-bit integers, and takes either spelling for any."""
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
    """`device` is the GPU's full name, as Paddle will look for it. Lines already there are kept."""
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
    for file, new in lines.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        old = [_line(entry) for entry in import_paddle(file).entries] if file.exists() else []
        with replacing(file) as draft:
            draft.write_text(
                "".join(line + "\n" for line in [*(x for x in old if x not in new), *new])
            )
    return list(lines)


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

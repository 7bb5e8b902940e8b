"""The file of a saved kernel or network: NumPy's zip of arrays, one of which is JSON text.

It holds definitions, traces and knobs, and no code. So opening one runs nothing of its author's
but a checked schedule, and it serves any machine, where it is compiled again.
"""

import io
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import (
    READ_ERRORS,
    FileKind,
    cause_of,
    check_version,
    open_bytes,
    start_of,
    write_files,
)
from cinnpy.space import Candidate, Sketch

FORMAT = 1
ABOUT = "cinnpy-saved"  # The name of the JSON text, which comes first.
SAVED_FILE = FileKind(
    "saved kernel or network", lambda path: ABOUT.encode() in start_of(path)[:64], is_packed=True
)
DAMAGE = (*READ_ERRORS, zipfile.BadZipFile, ValueError, LookupError, TypeError, RuntimeError)

T = TypeVar("T")


def write_saved(
    path: str | Path, kind: str, about: Mapping[str, Any], arrays: Mapping[str, Any] | None = None
) -> None:
    """`kind` is "kernel" or "network"."""
    text = json.dumps({"format": FORMAT, "kind": kind, **about})
    content = io.BytesIO()
    np.savez(content, **{ABOUT: np.frombuffer(text.encode(), np.uint8), **(arrays or {})})
    write_files(SAVED_FILE, {path: content.getvalue()})


def read_saved(path: str | Path, kind: str, make: Callable[[Any, Mapping[str, Any]], T]) -> T:
    """What `make(about, arrays)` gives for the file."""
    try:
        with open_bytes(path) as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            about = json.loads(arrays[ABOUT].tobytes())
            check_version(path, f"saved {kind}", about["format"], FORMAT)
            if about["kind"] != kind:
                raise InputError(f"{path} holds a {about['kind']}; use load_{about['kind']}")
            return make(about, arrays)
    except DAMAGE as error:
        if isinstance(error, InputError) and str(error).startswith(str(path)):
            raise
        raise InputError(f"cannot read {path} as a saved {kind}: {cause_of(error)}") from None


def candidate_as_data(candidate: Candidate) -> dict[str, Any]:
    """The texts that a record holds too."""
    workload, target, trace = candidate.sketch.texts
    return {"workload": workload, "target": target, "trace": trace, "values": candidate.values}


def candidate_from(data: Mapping[str, Any]) -> Candidate:
    """The reverse."""
    sketch = Sketch.from_json(data["workload"], data["target"], data["trace"])
    if not all(type(value) is int and 0 <= value < 2**31 for value in data["values"]):
        raise InputError("a knob's value is not a count")
    candidate = Candidate(sketch, tuple(data["values"]))
    candidate.schedule  # noqa: B018 (Filling in the knobs checks them.)
    return candidate

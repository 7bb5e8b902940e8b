"""The file of a saved kernel or network: NumPy's zip of arrays, one of which is JSON text.

It holds definitions, traces and knobs, and no code. So opening one runs nothing of its author's
but a checked schedule, and it serves any machine, where it is compiled again.

We write it without compression. But the zip, or the whole file, may come compressed, so nothing is
unpacked before its size is known to be within the limit.
"""

import io
import json
import shutil
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import (
    JSON_COST,
    PLAIN_COST,
    READ_ERRORS,
    FileKind,
    MemoryCost,
    cause_of,
    check_expansion,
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
# Opening a zip makes an object of each entry in its directory, and this is how each one starts.
ZIP_COST = MemoryCost(PLAIN_COST.each_byte, {b"PK\x01\x02": 1000})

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
        with open_bytes(path) as file, _zip_within_limit(path, file) as archive:
            arrays = {
                x.filename.removesuffix(".npy"): _array(archive, x) for x in archive.infolist()
            }
            text = arrays.pop(ABOUT).tobytes()
            check_expansion(path, JSON_COST.of(text) + sum(x.nbytes for x in arrays.values()))
            about = json.loads(text)
            check_version(path, f"saved {kind}", about["format"], FORMAT)
            if about["kind"] != kind:
                raise InputError(f"{path} holds a {about['kind']}; use load_{about['kind']}")
            return make(about, arrays)
    except (*DAMAGE, MemoryError) as error:
        if isinstance(error, InputError) and str(error).startswith(str(path)):
            raise
        raise InputError(f"cannot read {path} as a saved {kind}: {cause_of(error)}") from None


def _zip_within_limit(path: str | Path, file: IO[bytes]) -> zipfile.ZipFile:
    """Open the zip, unless unpacking it would take too much memory."""
    if not isinstance(file, io.BufferedReader):  # It is being decompressed as it is read.
        memory = 0
        while chunk := file.read(1 << 20):
            check_expansion(path, memory := memory + ZIP_COST.of(chunk))
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    # Python's other decompressors do not stop at the size that a member states.
    if any(x.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for x in members):
        raise InputError("its zip must be uncompressed or deflated, as NumPy writes it")
    text_bytes = archive.getinfo(f"{ABOUT}.npy").file_size
    all_bytes = sum(member.file_size for member in members)
    check_expansion(path, JSON_COST.each_byte * text_bytes + PLAIN_COST.each_byte * all_bytes)
    return archive


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """Read a member in small pieces, since one large read could unpack more than it states."""
    content = io.BytesIO()
    with archive.open(member) as packed:
        shutil.copyfileobj(packed, content)
    content.seek(0)
    return np.lib.format.read_array(content, allow_pickle=False)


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

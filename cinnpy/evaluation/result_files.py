"""The JSON file of a replay or of an evaluation."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import (
    JSON_COST,
    FileKind,
    cause_of,
    check_version,
    read_document,
    start_of,
    write_files,
)

FORMAT = 1
MARK = "cinnpy_result"
# A formatter may have added spaces, or sorted the keys, which puts `about` first.
START = re.compile(rb'"cinnpy_result"\s*:|^\W*about"\s*:\s*\{\s*"(caveat|data)"')
RESULT_FILE = FileKind("result", lambda path: bool(START.search(start_of(path))))


def write_result(path: str | Path, kind: str, content: Mapping[str, Any]) -> None:
    """Write a result. It holds no date and no path, so equal runs give equal files."""
    text = json.dumps(
        {MARK: FORMAT, "kind": kind, **content}, allow_nan=False, default=np.generic.item
    )
    write_files(RESULT_FILE, {path: f"{text}\n".encode()})


def read_result(path: str | Path) -> dict[str, Any]:
    """Return what `write_result` wrote, with its `kind`."""
    try:
        content = json.loads(read_document(path, JSON_COST))
    except InputError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as a result: {cause_of(error)}") from None
    check_version(path, "result", content.get(MARK) if isinstance(content, dict) else None, FORMAT)
    return content

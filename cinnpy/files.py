"""Reading users' files within limits, and writing files so that a failure loses nothing."""

import gzip
import lzma
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from cinnpy.errors import InputError, SetupError

MOST_LINE_BYTES = 1 << 20
MOST_FILE_BYTES = 4 << 30  # After decompression, for files that are read line by line.
MOST_DOCUMENT_BYTES = 512 << 20  # After decompression, for files that are read whole.
OPENERS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open}
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error)


def open_bytes(path: str | Path, mode: str = "rb") -> IO[bytes]:
    return OPENERS.get(Path(path).suffix, open)(path, mode)


def cause_of(error: BaseException) -> str:
    return (
        getattr(error, "strerror", None)
        or str(error).strip().partition("\n")[0]
        or type(error).__name__
    )


def read_document(path: str | Path) -> bytes:
    try:
        with open_bytes(path) as file:
            data = b"".join(_chunks(file, MOST_DOCUMENT_BYTES))
    except READ_ERRORS as error:
        raise InputError(f"{path}: {cause_of(error)}") from None
    if len(data) > MOST_DOCUMENT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MOST_DOCUMENT_BYTES >> 20} MB")
    return data


def _chunks(file: IO[bytes], most: int) -> Iterator[bytes]:
    while most >= 0 and (chunk := file.read(1 << 20)):
        most -= len(chunk)
        yield chunk


def read_lines(path: str | Path) -> Iterator[tuple[int, bytes | InputError]]:
    """Each line that is not blank, from 1; or what is wrong with it, or with all that follow."""
    number = size = 0
    try:
        with open_bytes(path) as file:
            while line := file.readline(MOST_LINE_BYTES):
                number, size, rest = number + 1, size + len(line), line
                # A line is skipped only so far: past that, the file is not a log at all.
                for _ in range(16):
                    if len(rest) < MOST_LINE_BYTES or rest.endswith(b"\n"):
                        break
                    rest = file.readline(MOST_LINE_BYTES)
                    size += len(rest)
                else:
                    raise OSError(
                        f"a line is far longer than the limit of {MOST_LINE_BYTES >> 20} MB"
                    )
                if size > MOST_FILE_BYTES:
                    raise OSError(f"larger than the limit of {MOST_FILE_BYTES >> 30} GB")
                if rest is not line:
                    yield (
                        number,
                        InputError(
                            f"the line is longer than the limit of {MOST_LINE_BYTES >> 20} MB"
                        ),
                    )
                elif line.strip():
                    yield number, line
    except READ_ERRORS as error:
        yield number + 1, InputError(f"the rest of the file cannot be read: {cause_of(error)}")


def check_writable(path: str | Path) -> Path:
    """Call it before long work, so that the work is not lost to a mistyped path."""
    path = Path(path)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(
            f"cannot write {path}: "
            + ("it is a folder" if path.is_dir() else f"no folder {path.parent}")
        )
    return path


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once it is whole."""
    path = check_writable(path)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        raise SetupError(f"cannot write {path}: {cause_of(error)}") from None
    finally:
        draft.unlink(missing_ok=True)


def check_version(path: object, kind: str, found: object, known: int) -> None:
    if type(found) is not int or found < 1:
        raise InputError(f"{path} is not a cinnpy {kind}")
    if found > known:
        raise InputError(
            f"{path} is a {kind} of format {found}, from a newer cinnpy; "
            f"this one reads up to {known}"
        )

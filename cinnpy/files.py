"""Reading users' files within limits, and writing files so that nothing is lost.

A small file can unpack to gigabytes, so every reader estimates the memory that it is about to
need and calls `check_expansion` first.

Every output goes through `write_files`. Code that loads a file, changes it and writes it back
does so inside `locked`.
"""

import bz2
import fcntl
import gzip
import io
import lzma
import os
import stat
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from cinnpy.errors import InputError, SetupError

MOST_MEMORY = 1 << 30  # That reading a small file may take, unless $CINNPY_READ_GB says more.
MOST_EXPANSION = 100  # A larger file may take this many times its size on disk.
MOST_LINE_BYTES = 1 << 20
MOST_FILE_BYTES = 4 << 30  # After decompression, for files that are read line by line.
MOST_DOCUMENT_BYTES = 512 << 20  # After decompression, for files that are read whole.
START_BYTES = 1 << 16  # Enough of a file to tell its format.
OPEN_FILES = "/proc/self/fd"
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error)

# The name says how to compress a file, and its first bytes say how it was compressed.
COMPRESSORS: dict[str, Any] = {".gz": gzip, ".xz": lzma, ".bz2": bz2}
DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"\xfd7zXZ": lzma, b"BZh": bz2}
OTHER_COMPRESSIONS = (".zip", ".zst", ".lz4", ".7z")


@dataclass(frozen=True)
class MemoryCost:
    """Roughly how many bytes of memory a reader needs for each part of a file's content.

    Parsing makes an object of each row and each value, which outweighs its text. So the marks
    that part them are counted too: "1,2\\n" as a table is 4 bytes, one comma and one line.
    """

    each_byte: int
    each_mark: Mapping[bytes, int] = field(default_factory=dict)

    def of(self, content: bytes) -> int:
        """Return the estimate for this content."""
        marks = sum(cost * content.count(mark) for mark, cost in self.each_mark.items())
        return self.each_byte * len(content) + marks


PLAIN_COST = MemoryCost(2)
JSON_COST = MemoryCost(4, {b",": 50, b"[": 100, b"{": 200})
LOG_COST = MemoryCost(1, {b"\n": 1000})  # Each line leaves a record or a fault behind.


def check_expansion(path: str | Path, memory: int) -> None:
    """Refuse a file whose reading would take `memory` bytes, if that is far beyond its size."""
    if memory <= MOST_MEMORY or memory <= MOST_EXPANSION * os.path.getsize(path):
        return
    allowed = os.environ.get("CINNPY_READ_GB", "")
    if not (allowed.isdecimal() and memory <= int(allowed) << 30):
        raise InputError(
            f"{path}: reading it would take more than the limit of {allowed or MOST_MEMORY >> 30} "
            f"GB of memory, which is over {MOST_EXPANSION} times its size. If you trust the file, "
            "set CINNPY_READ_GB to a larger whole number"
        )


@contextmanager
def open_bytes(path: str | Path) -> Iterator[IO[bytes]]:
    """Open a file for reading, and decompress it if it is compressed."""
    with open(path, "rb") as file:
        for signature, library in DECOMPRESSORS.items():
            if file.peek().startswith(signature):
                with library.open(file) as plain:
                    yield plain
                return
        yield file


def format_suffix(path: str | Path) -> str:
    """The suffix that tells the format, in lower case: .csv for Runs.CSV.gz."""
    name = Path(Path(path).name.lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSORS else name.suffix


def start_of(path: str | Path) -> bytes:
    """A file's first bytes. A pipe gives none, since looking would use them up."""
    if not Path(path).is_file():
        return b""
    try:
        with open_bytes(path) as file:
            return file.read(START_BYTES)
    except READ_ERRORS:
        return b""  # Whoever reads the whole file will say what is wrong with it.


def cause_of(error: BaseException) -> str:
    """One line that says what went wrong."""
    return (
        getattr(error, "strerror", None)
        or str(error).strip().partition("\n")[0]
        or type(error).__name__
    )


def read_document(path: str | Path, cost: MemoryCost = PLAIN_COST) -> bytes:
    """Return the whole of a file, decompressed. `cost` is that of what the caller will parse."""
    content = io.BytesIO()
    try:
        content.writelines(_chunks(path, cost, MOST_DOCUMENT_BYTES))
    except READ_ERRORS as error:
        raise InputError(f"{path}: {cause_of(error)}") from None
    return content.getvalue()


def _chunks(path: str | Path, cost: MemoryCost, most_bytes: int) -> Iterator[bytes]:
    """Yield a file's decompressed content piece by piece, until it passes a limit."""
    size = memory = 0
    with open_bytes(path) as file:
        while chunk := file.read(1 << 20):
            size, memory = size + len(chunk), memory + cost.of(chunk)
            check_expansion(path, memory)
            if size > most_bytes:
                raise InputError(f"{path}: larger than the limit of {most_bytes >> 20:,} MB")
            yield chunk


def read_lines(
    path: str | Path, cost: MemoryCost = LOG_COST
) -> Iterator[tuple[int, bytes | InputError]]:
    """Each line that is not blank, from 1; or what is wrong with it, or with all that follow."""
    # Parsing up to the limit would take minutes, and decompressing alone takes seconds.
    if Path(path).is_file():
        with suppress(*READ_ERRORS):  # The lines before the damage are still read, below.
            for _ in _chunks(path, cost, MOST_FILE_BYTES):
                pass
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


def check_version(path: object, kind: str, found: object, known: int) -> None:
    """Refuse a file that states no version of our format, or a newer one than we know."""
    if type(found) is not int or found < 1:
        raise InputError(f"{path} is not a cinnpy {kind}")
    if found > known:
        raise InputError(
            f"{path} is a {kind} of format {found}, from a newer cinnpy; "
            f"this one reads up to {known}"
        )


@dataclass(frozen=True)
class FileKind:
    """A kind of output. It may replace an empty file or one of its own kind, and no other."""

    name: str  # As in "runs.db is not a cinnpy dataset".
    recognises: Callable[[Path], bool]
    is_packed: bool = False  # Its format compresses, so a name such as m.zip can be the truth.


def write_files(kind: FileKind, contents: Mapping[Any, bytes]) -> None:
    """Give each path its content. If one cannot be written whole, all stay as they were.

    A link is followed, an existing file keeps its mode, a pipe or a device is written into, and
    a name that ends in .gz, .xz or .bz2 is compressed.
    """
    paths = [check_output(path, kind) for path in contents]
    with ExitStack() as drafts:  # They take their places only when this block ends.
        for path, data in zip(paths, contents.values(), strict=True):
            if library := COMPRESSORS.get(path.suffix.lower()):
                data = library.compress(data)
            if is_stream(path):
                with _explained(path):
                    path.write_bytes(data)
                continue
            file = drafts.enter_context(replacing(path))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could leave the new name on no data.


def check_output(path: str | Path, kind: FileKind) -> Path:
    """Refuse what `write_files` would. Call it before long work, so that none is wasted."""
    path = check_writable(path)
    if path.suffix.lower() in OTHER_COMPRESSIONS and not kind.is_packed:
        known = ", ".join(COMPRESSORS)
        raise InputError(f"cannot write {path}: cinnpy compresses to {known}, not {path.suffix}")
    if has_content(path) and not kind.recognises(path):
        raise InputError(
            f"{path} is not a cinnpy {kind.name}, and would be lost; "
            "write to another file, or remove this one first"
        )
    return path


def check_writable(path: str | Path) -> Path:
    """Refuse a path at which no file can be written."""
    path = Path(path)
    folder = real_path(path).parent if path.is_symlink() else path.parent
    if is_stream(path):
        return path
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if real_path(path).is_symlink():
        raise InputError(f"cannot write {path}: its links go round in a loop")
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: no folder {folder}")
    if is_read_only(path):
        raise InputError(f"cannot write {path}: it or its folder is read-only")
    return path


def real_path(path: str | Path) -> Path:
    """Where a path leads once its links are followed. Nothing need be there yet."""
    return Path(os.path.realpath(path))


def has_content(path: str | Path) -> bool:
    """Whether there is an ordinary file at `path`, and it is not empty."""
    return Path(path).is_file() and Path(path).stat().st_size > 0


def is_stream(path: str | Path) -> bool:
    """Whether it is a pipe or a device, such as /dev/stdout, which cannot be read back."""
    path = Path(path)
    return path.exists() and not path.is_file() and not path.is_dir()


def is_read_only(path: str | Path) -> bool:
    """Whether the file is protected, or the folder in which its draft or journal would go."""
    file = real_path(path)
    if not os.access(file.parent, os.W_OK, effective_ids=True):
        return True
    if not file.exists():
        return False
    # The system lets root write anything, but a file with no write bit was protected on purpose.
    return not os.access(file, os.W_OK, effective_ids=True) or not file.stat().st_mode & 0o222


@contextmanager
def replacing(path: str | Path) -> Iterator[IO[bytes]]:
    """Open a draft, which takes the place of the file at `path` only once it is whole.

    On Linux the draft has no name until then, so a killed process leaves nothing behind.
    """
    file = real_path(path)
    draft = file.with_name(f".{uuid.uuid4().hex}{file.suffix}")
    with _explained(path):
        try:
            unnamed = _open_unnamed(file.parent)
            with open(draft if unnamed is None else unnamed, "wb") as stream:
                if file.exists():  # First, so that private data is never exposed.
                    os.fchmod(stream.fileno(), stat.S_IMODE(file.stat().st_mode))
                yield stream
                stream.flush()
                if unnamed is not None:
                    # Only with a dir_fd does Python follow the link. An absolute path ignores it.
                    os.link(f"{OPEN_FILES}/{unnamed}", draft, src_dir_fd=unnamed)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def _open_unnamed(folder: Path) -> int | None:
    """Open a file with no name in a folder. Return None on macOS and NFS, which have none."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(OPEN_FILES):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


@contextmanager
def locked(path: str | Path) -> Iterator[None]:
    """Wait until no other thread or process is changing `path`, and keep them waiting.

    The lock is on the folder, because the file is replaced and a lock on it would go with it.
    So hold it briefly, and do not take another inside it.
    """
    folder = os.open(real_path(path).parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


@contextmanager
def _explained(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot write {path}: {cause_of(error)}") from None

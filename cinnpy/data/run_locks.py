"""Tells which runs of a database are alive.

Each run locks one byte of an empty file beside the database. The system frees a process's locks
when it dies, however it dies. So the answer is right at once, across containers too, and does not
depend on host names, process ids, clocks, or how long a trial takes.

Call these functions inside a transaction of the database, so that no two processes do so at once.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cinnpy.errors import SetupError
from cinnpy.files import cause_of
from cinnpy.ir.serial import digest


@dataclass
class _LockFile:
    descriptor: int
    own_runs: set[str] = field(default_factory=set)  # A process cannot see its own locks.


# Closing any descriptor of a file frees all of the process's locks on it, so there is only one.
_open_files: dict[Path, _LockFile] = {}
os.register_at_fork(after_in_child=_open_files.clear)  # A child inherits no locks.


def hold(database: Path, run: str) -> None:
    """Mark the run as alive, until `release` or the end of this process."""
    with _opened(database) as file:
        fcntl.lockf(file.descriptor, fcntl.LOCK_EX, 1, _byte_of(run))
        file.own_runs.add(run)


def release(database: Path, run: str) -> None:
    """Mark the run as ended."""
    with _opened(database) as file:
        fcntl.lockf(file.descriptor, fcntl.LOCK_UN, 1, _byte_of(run))
        file.own_runs.discard(run)


def is_held(database: Path, run: str) -> bool:
    """Return whether the run is alive, in this process or in another."""
    with _opened(database) as file:
        return run in file.own_runs or not _is_free(file.descriptor, 1, _byte_of(run))


@contextmanager
def _opened(database: Path) -> Iterator[_LockFile]:
    """Keep the lock file open while this process has a run. The last process removes it."""
    path = database.with_name(f"{database.name}-lock")
    try:
        if path not in _open_files:
            _open_files[path] = _LockFile(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
            with suppress(OSError):  # Only the file's owner can, and has already done it.
                shutil.copymode(database, path)
        file = _open_files[path]
        yield file
        if not file.own_runs:
            if _is_free(file.descriptor, 0, 0) and not os.fstat(file.descriptor).st_size:
                path.unlink(missing_ok=True)
            os.close(_open_files.pop(path).descriptor)
    except OSError as error:
        raise SetupError(f"cannot use the lock file {path}: {cause_of(error)}") from None


def _is_free(descriptor: int, length: int, start: int) -> bool:
    """Return whether no other process has locked these bytes. A length of 0 means all."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
    except (BlockingIOError, PermissionError):
        return False
    fcntl.lockf(descriptor, fcntl.LOCK_UN, length, start)
    return True


def _byte_of(run: str) -> int:
    return int(digest(run)[:12], 16)

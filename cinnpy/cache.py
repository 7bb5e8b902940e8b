"""Results that are slow to compute, kept on disk under a digest of all that they depend on.

Nothing is ever invalidated: other inputs or other code give another key. Only cinnpy's own code
is described in keys, so callers must not cache what a user's code computes.
"""

import hashlib
import inspect
import os
import sys
import uuid
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from types import ModuleType

import numpy as np
import platformdirs

from cinnpy import IMPORTED_AT
from cinnpy.errors import CinnpyError
from cinnpy.files import replacing

MOST_CACHED_BYTES = 2 << 30
# Their versions describe them. A function from any other package is taken for a user's.
LIBRARIES = ("numpy", "pandas", "scipy", "sklearn", "threadpoolctl", "xgboost")


def cache_folder() -> Path:
    """Return the folder where downloads and results are kept. Deleting it costs only time."""
    return Path(os.environ.get("CINNPY_CACHE") or platformdirs.user_cache_dir("cinnpy"))


def remembered(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return what `compute()` gives, or gave under this key. A cache that fails only costs time."""
    if (values := recall(key)) is None:
        keep(key, values := compute())
    return values


def recall(key: str) -> np.ndarray | None:
    """Return the array that was kept under this key, if it still is."""
    file = _file_of(key)
    with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        with file.open("rb") as stream:
            found = np.load(stream)["values"]
        file.touch()
        return found
    return None


def keep(key: str, values: np.ndarray) -> None:
    """Keep an array under a key, if the disk allows."""
    file = _file_of(key)
    with suppress(OSError, CinnpyError):
        file.parent.mkdir(parents=True, exist_ok=True)
        _make_room(file.parent)
        with replacing(file) as draft:
            np.savez(draft, values=values)


def _file_of(key: str) -> Path:
    return cache_folder() / "results" / f"{key}.npz"


@cache  # Once in a process is enough.
def _make_room(folder: Path) -> None:
    """Delete the results that were used longest ago, down to the limit."""
    total = 0
    for file in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
        total += file.stat().st_size
        if total > MOST_CACHED_BYTES:
            file.unlink(missing_ok=True)


def key_of(*parts: str | np.ndarray) -> str:
    """Return a digest of texts and of arrays of numbers."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            hasher.update(repr(part).encode())
        else:
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(part.tobytes())
    return hasher.hexdigest()[:32]


def code_digest(*packages: str) -> str:
    """Return a digest of these packages of cinnpy: their source files, and their constants.

    It is unique, and so matches no key, if the running code may differ from the files: once a file
    has been edited since cinnpy was imported, or a user's function stands in for one of ours.
    """
    texts = [sys.version, np.__version__]
    for package in (import_module(f"cinnpy.{name}") for name in packages):
        for found in walk_packages(package.__path__, f"{package.__name__}."):
            module = import_module(found.name)
            file = Path(inspect.getfile(module))
            if file.stat().st_mtime > IMPORTED_AT or _is_patched(module):
                return uuid.uuid4().hex
            # A notebook may assign to a constant, to see what that changes.
            constants = {name: x for name, x in vars(module).items() if name.isupper()}
            texts += [file.read_text("utf-8"), repr([x for x in constants.items() if _is_plain(x)])]
    return key_of(*texts)


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float)


def _is_patched(module: ModuleType) -> bool:
    """Return whether the module, or one of its classes, holds a function of the user's."""
    members = list(vars(module).values())
    classes = [x for x in members if isinstance(x, type) and x.__module__ == module.__name__]
    members += [member for each in classes for member in vars(each).values()]
    functions = [getattr(x, "fget", getattr(x, "__func__", x)) for x in members]  # Properties too.
    # A function's own __module__ would not do, since a decorator copies that of what it wraps.
    homes = {
        x.__globals__["__name__"].partition(".")[0] for x in filter(inspect.isfunction, functions)
    }
    others = homes - {"cinnpy", *LIBRARIES, *sys.stdlib_module_names}
    return any(not home.startswith("namedtuple_") for home in others)

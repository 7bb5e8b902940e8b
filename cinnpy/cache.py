"""Results that are slow to compute, kept on disk under a digest of all that they depend on.

Nothing is ever invalidated: other inputs or other code give another key. Only cinnpy's own code
is described in keys, so callers must not cache what a user's code computes.
"""

import hashlib
import os
import sys
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from types import CodeType, FunctionType

import numpy as np
import platformdirs

from cinnpy.errors import CinnpyError
from cinnpy.files import replacing

MOST_CACHED_BYTES = 2 << 30
# Their versions describe them. A function from any other package is taken for a user's.
LIBRARIES = ("numpy", "pandas", "scipy", "sklearn", "threadpoolctl", "xgboost")
# These modules import an extra, which may not be installed. Nothing cached is computed by them.
NEEDING_EXTRAS = ("cinnpy.models.networks",)


def cache_folder() -> Path:
    """Where downloads and results are kept. Deleting it costs only time."""
    return Path(os.environ.get("CINNPY_CACHE") or platformdirs.user_cache_dir("cinnpy"))


def remembered(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """What `compute()` gives, or gave under this key. A cache that fails only costs time."""
    file = cache_folder() / "results" / f"{key}.npz"
    with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        with file.open("rb") as stream:
            found = np.load(stream)["values"]
        file.touch()
        return found
    values = compute()
    with suppress(OSError, CinnpyError):
        file.parent.mkdir(parents=True, exist_ok=True)
        _make_room(file.parent)
        with replacing(file) as draft:
            np.savez(draft, values=values)
    return values


@cache  # Once in a process is enough.
def _make_room(folder: Path) -> None:
    """Delete the results that were used longest ago, down to the limit."""
    total = 0
    for file in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
        total += file.stat().st_size
        if total > MOST_CACHED_BYTES:
            file.unlink(missing_ok=True)


def key_of(*parts: str | np.ndarray) -> str:
    """A digest of texts and of arrays of numbers."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            hasher.update(repr(part).encode())
        else:
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(part.tobytes())
    return hasher.hexdigest()[:32]


def code_digest(*packages: str) -> str:
    """A digest of the functions and constants in these packages of cinnpy, as they are running.

    The files on disk would not do: one may be edited after its import, and a notebook may reload
    a module or assign to one of its names.
    """
    texts = [sys.version, np.__version__]
    for package in packages:
        # Every module, so that the digest does not depend on what has been imported so far.
        for found in iter_modules(import_module(f"cinnpy.{package}").__path__):
            module = f"cinnpy.{package}.{found.name}"
            if module not in NEEDING_EXTRAS:
                for attribute, value in sorted(vars(import_module(module)).items()):
                    texts += _describe(attribute, value, module)
    return key_of(*texts)


def _describe(name: str, value: object, module: str) -> Iterator[str]:
    if isinstance(value, type):
        if value.__module__ == module:
            for attribute, member in sorted(vars(value).items()):
                yield from _describe(f"{name}.{attribute}", member, module)
    elif function := _function_behind(value):
        package = str(function.__module__).partition(".")[0]
        is_generated = package.startswith("namedtuple_")  # A named tuple's constructor.
        if package == "cinnpy" or is_generated:
            defaults = (function.__defaults__, function.__kwdefaults__)
            yield f"{name} {_text(function.__code__)} {_text(defaults)}"
        elif package not in (*LIBRARIES, *sys.stdlib_module_names):
            # A user's function stands in for ours, and may depend on anything: match no key.
            yield uuid.uuid4().hex
    elif name.isupper():
        yield f"{name} {_text(value)}"


def _function_behind(value: object) -> FunctionType | None:
    if isinstance(value, property):
        value = value.fget
    elif isinstance(value, cached_property):
        value = value.func
    value = getattr(value, "__wrapped__", value)  # A static method, or a function with a cache.
    return value if isinstance(value, FunctionType) else None


def _text(value: object) -> str:
    """Code and data, written alike in every process.

    What users add to registries is left out, so that loading a plugin changes no key.
    """
    if isinstance(value, CodeType):
        return _text((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, FunctionType):
        return _text(value.__code__) if str(value.__module__).startswith("cinnpy.") else ""
    if isinstance(value, tuple | list):
        return ", ".join(filter(None, map(_text, value))) + ";"
    if isinstance(value, set | frozenset):
        return _text(sorted(map(_text, value)))
    if isinstance(value, dict):
        return "".join(f"{key!r}: {text}," for key in value if (text := _text(value[key])))
    text = repr(value)
    return "" if isinstance(value, type) or " at 0x" in text else text

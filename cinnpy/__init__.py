"""Learned cost models for tensor programs. Names load on first use, so importing is quick."""

import ast
import time
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.1.0"
IMPORTED_AT = time.time()  # A source file that is newer may differ from the code that runs.

_STUB = ast.parse(Path(__file__).with_suffix(".pyi").read_text())
_HOME_OF = {
    alias.name: line.module
    for line in _STUB.body
    if isinstance(line, ast.ImportFrom)
    for alias in line.names
}
__all__ = sorted(name for name, home in _HOME_OF.items() if home != __name__)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'cinnpy' has no attribute {name!r}")
    if _HOME_OF[name] == __name__:
        return import_module(f"cinnpy.{name}")
    return getattr(import_module(_HOME_OF[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOME_OF)

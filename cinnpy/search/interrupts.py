"""Keeps a Ctrl-C that Python would drop.

Ctrl-C raises `KeyboardInterrupt` in whatever code is running. If that is an object's finalizer,
Python prints it and goes on. A search frees expressions and trees all the time, so now and then it
would run on to the end of its budget.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def keeping_interrupts() -> Iterator[Callable[[], None]]:
    """Note any dropped Ctrl-C, and give a function that raises it again."""
    usual_hook, dropped = sys.unraisablehook, []

    def note(error: Any) -> None:
        if error.exc_type is KeyboardInterrupt:
            dropped.append(error)
        else:
            usual_hook(error)

    def raise_dropped() -> None:
        if dropped:
            raise KeyboardInterrupt

    sys.unraisablehook = note
    try:
        yield raise_dropped
    finally:
        if sys.unraisablehook is note:  # A search in another thread may have set its own since.
            sys.unraisablehook = usual_hook

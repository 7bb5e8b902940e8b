"""Hash-consing: building an expression that exists already returns the one that exists.

So two expressions have the same structure exactly when they are the same object. Comparing and
hashing take constant time, and what an expression uses twice is stored once.
"""

import os
import threading
from typing import Any
from weakref import WeakValueDictionary

_nodes: WeakValueDictionary[tuple, Any] = WeakValueDictionary()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit the lock from another thread.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Interned(type):
    """The metaclass of nodes that have `identity()`, and `summarise()` to finish a new one."""

    def __call__(cls, *fields: Any, **named_fields: Any) -> Any:
        # Most classes' identity is just their fields, so the node need not be made to be found.
        if not named_fields and (known := _nodes.get((cls, *fields))) is not None:
            return known
        node = super().__call__(*fields, **named_fields)
        key = (cls, *node.identity())
        if (known := _nodes.get(key)) is not None:
            return known
        node.summarise()
        with _lock:
            return _nodes.setdefault(key, node)

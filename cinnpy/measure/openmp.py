"""Threads: how many a saved kernel may start, and what becomes of them at a fork.

A forked child inherits its parent's memory, but only the thread that forked. So it must inherit
neither a lock that another thread holds, nor GNU OpenMP's list of the threads that wait between
parallel loops. It would wait for either of them for ever.
"""

import os
import threading
from dataclasses import replace
from functools import cache
from weakref import WeakSet

from threadpoolctl import ThreadpoolController

from cinnpy.targets import Target
from cinnpy.targets.host import host_cpu

SOFT_PAUSE = 1  # omp_pause_soft: end the threads, but keep settings such as their number.

_locks: "WeakSet[threading.RLock]" = WeakSet()
_locks_guard = threading.RLock()
_held_over_fork: "list[threading.RLock]" = []


def within_thread_limits(target: Target) -> Target:
    """Return the target with no more threads than this process's cores and OpenMP's variables."""
    return target if target.is_gpu else replace(target, cores=min(target.cores, host_cpu().cores))


def end_waiting_threads() -> None:
    """Call this before a fork. Parent and child each start new threads at their next loop."""
    # Our kernels use the compiler's copy of the runtime, and XGBoost brings its own.
    # LLVM's runtime, which Clang uses, looks after a fork itself.
    for runtime in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        # Some other package may have brought a copy from before OpenMP 5, which has no such call.
        if pause := getattr(runtime.dynlib, "omp_pause_resource_all", None):
            pause(SOFT_PAUSE)


def lock_that_forks_wait_for() -> "threading.RLock":
    """Return a new lock. A child then finds it free, and finds no work under it half done."""
    with _locks_guard:
        _register_with_fork()
        _locks.add(lock := threading.RLock())
    return lock


@cache
def _register_with_fork() -> None:
    """Python runs the newest handler first, so this is not done on import. Other modules take
    their own locks for a fork, and the work that we wait for must still be able to get those."""
    os.register_at_fork(
        before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )


def _take_locks() -> None:
    _locks_guard.acquire()
    for lock in list(_locks):
        lock.acquire()
        _held_over_fork.append(lock)


def _release_locks() -> None:
    while _held_over_fork:
        _held_over_fork.pop().release()
    _locks_guard.release()

"""Processes that may die. One call runs in each at a time, so a death has one culprit."""

import faulthandler
import multiprocessing
import os
import re
import resource
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import TimeoutError as CallTimeout
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import loky

from cinnpy.errors import CinnpyError, SetupError
from cinnpy.files import cause_of
from cinnpy.targets import Target
from cinnpy.targets.host import usable_cores

# Each worker joins the process group of a watcher, which waits for the end of a pipe from the
# parent. If the parent dies, the watcher ends the group and removes the temporary files. A thread
# in the worker could not: it never runs while a call holds the GIL.
WATCHER = 'trap "" TERM HUP; read _; kill -s TERM -- -$$; rm -rf "$0"; kill -s KILL -- -$$'

_daemon_flag_lock = threading.Lock()  # Several threads start their workers at once.
# A fork waits for it, or the child would inherit a lock that no thread of its own can release.
os.register_at_fork(
    before=_daemon_flag_lock.acquire,
    after_in_parent=_daemon_flag_lock.release,
    after_in_child=_daemon_flag_lock.release,
)


class WorkerLost(CinnpyError):
    """The call killed its worker or ran past its limit. The next call gets a new worker."""

    def __init__(self, outcome: str, message: str, certain: bool = True) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.certain = certain  # False if something outside may have killed the worker.


class DeviceLost(SetupError):
    """The worker's machine has left the cluster, and there is none to take its place."""


class Worker(Protocol):
    """Another process, here or on a cluster, that runs one function at a time."""

    def call(
        self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None
    ) -> Any: ...
    def stop(self) -> None: ...


def call_surely(
    worker: Worker, function: Callable[..., Any], *arguments: Any, timeout: float | None
) -> Any:
    """A call is blamed for a death that may have come from outside only if that happens twice."""
    try:
        return worker.call(function, *arguments, timeout=timeout)
    except WorkerLost as lost:
        if lost.certain:
            raise
    return worker.call(function, *arguments, timeout=timeout)


class Pool(Protocol):
    """Workers that build, and workers that each have a device to themselves."""

    target: Target

    @property
    def builders(self) -> list[Any]: ...
    @property
    def timers(self) -> list[Any]: ...
    def close(self) -> None: ...


class LocalPool:
    """A builder for each of this machine's cores, and one worker that times."""

    def __init__(self, target: Target) -> None:
        # Workers make their temporary files here, so that a killed one leaves none behind.
        try:
            self._scratch = tempfile.TemporaryDirectory(None, "cinnpy-", ignore_cleanup_errors=True)
        except OSError as error:
            raise SetupError(
                f"cannot write to the temporary folder ({cause_of(error)}); "
                "free some space there, or name another in $TMPDIR"
            ) from None
        self.target = target
        self.builders = [LocalWorker(self._scratch.name) for _ in range(usable_cores())]
        self.timers = [LocalWorker(self._scratch.name)]

    def close(self) -> None:
        for worker in (*self.builders, *self.timers):
            worker.retired = True
            worker.stop()
        self._scratch.cleanup()


class LocalWorker:
    """A process on this machine, started at the first call."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._executor: Any = None
        self._watcher: subprocess.Popen | None = None
        self.retired = False  # A job that was under way at the close must not start a new process.

    def call(
        self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None
    ) -> Any:
        if self.retired:
            raise SetupError("the measurer is closed")
        if timeout is not None and timeout >= threading.TIMEOUT_MAX:
            timeout = None
        try:
            if self._executor is None:
                self._start()
            return self._executor.submit(function, *arguments).result(timeout)
        except CallTimeout:
            self.stop()
            raise WorkerLost("timeout", f"still running after {timeout:.3g} s") from None
        except loky.BrokenProcessPool as error:
            self.stop()
            cause = re.search(r"\{(.*)\}", str(error))
            raise WorkerLost(
                "crash",
                f"the worker died: {cause[1] if cause else error}",
                certain="SIGKILL" not in str(error),
            ) from None

    def _start(self) -> None:
        """Start the process and wait for it, so that no call's time limit pays for that."""
        try:
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", WATCHER, self._scratch],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
            # Unlike multiprocessing, loky does not run the user's script again in the child.
            self._executor = loky.ProcessPoolExecutor(
                1,
                initializer=_begin,
                initargs=(os.getpid(), self._watcher.pid),
                # loky would take a workload's arrays for a leak, and restart the worker.
                env={"TMPDIR": self._scratch, "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"},
            )
            with _children_allowed():
                started = self._executor.submit(os.getpid)  # The first job starts the process.
        except OSError as error:
            self.stop()
            raise SetupError(f"cannot start a worker process: {cause_of(error)}") from None
        started.result()

    def stop(self) -> None:
        """End the process and all that it started, whatever it is doing. A call starts another."""
        executor, self._executor = self._executor, None
        watcher, self._watcher = self._watcher, None
        if executor is not None:
            executor.shutdown(kill_workers=True)
        if watcher is not None:
            with suppress(ProcessLookupError):
                os.killpg(watcher.pid, signal.SIGKILL)
            watcher.communicate()


@contextmanager
def _children_allowed() -> Iterator[None]:
    """Let a daemon, such as a worker of a multiprocessing.Pool, start processes.

    Python forbids that because a daemon is ended without warning, and would leave orphans. Our
    workers have a watcher, and end when their parent does.
    """
    process = multiprocessing.current_process()
    with _daemon_flag_lock:
        was_daemon = process.daemon
        process.daemon = False
        try:
            yield
        finally:
            process.daemon = was_daemon


def _begin(parent: int, watcher: int) -> None:
    """The first thing that a new worker runs."""
    os.setpgid(0, watcher)
    if os.getppid() != parent:  # It died while this process was starting.
        os._exit(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    # A crash is an outcome to record, not a traceback to print. The variable tells loky so.
    faulthandler.disable()
    os.environ["PYTHONFAULTHANDLER"] = ""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(2, 1)  # The parent's stdout is for results.

"""Workers that share out jobs, on this machine or on a Ray cluster."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from cinnpy.errors import SetupError
from cinnpy.measure.workers import DeviceLost, LocalPool, Pool, Worker
from cinnpy.targets import Target, get_target


class Crew:
    """Hands each job to whichever worker is free. If its device goes, another takes the job."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._process = os.getpid()
        self._threads = ThreadPoolExecutor(len(workers))
        self._lock = threading.Lock()
        self._left = len(workers)
        self._free: SimpleQueue[Worker] = SimpleQueue()
        for worker in workers:
            self._free.put(worker)

    def submit(self, job: Callable[[Worker], Any]) -> Future:
        """The future of `job(worker)`."""
        if os.getpid() != self._process:  # A fork copies no threads, so the job would never start.
            raise SetupError("this Measurer was opened before a fork; open one in this process")
        return self._threads.submit(self._run, job)

    def close(self) -> None:
        """Drop the jobs that have not started."""
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _run(self, job: Callable[[Worker], Any]) -> Any:
        while True:
            worker, stays = self._free.get(), True
            try:
                return job(worker)
            except DeviceLost:
                with self._lock:
                    stays = self._left == 1  # The last one stays, to tell every job of the loss.
                    if stays:
                        raise
                    self._left -= 1
            finally:
                if stays:
                    self._free.put(worker)


def open_pool(target: Target | str, ray: str | None) -> Pool:
    """Workers for the target: on the Ray cluster at that address, or else here."""
    if ray is not None:
        from cinnpy.measure.cluster import RayPool

        return RayPool(target, ray)
    wanted = get_target(target)
    if wanted.kind == "hip":
        raise SetupError("cinnpy generates and exports HIP source, but cannot run it")
    here = get_target("cuda" if wanted.is_gpu else "cpu")
    if wanted.name != here.name:
        raise SetupError(
            f"the target is {wanted.name}, but this machine has {here.name}; "
            f"the target {here.kind} means whichever it has"
        )
    return LocalPool(wanted)

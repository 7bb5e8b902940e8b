"""A user's own function as a runner: here, in a process that may die, or on a Ray cluster."""

from __future__ import annotations

import pickle
import platform
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from cinnpy.errors import InputError
from cinnpy.measure.build import MESSAGE_LENGTH
from cinnpy.measure.crew import Crew, open_pool
from cinnpy.measure.outcome import NO_TIME, Measurement
from cinnpy.measure.runner import Runner, reported
from cinnpy.measure.workers import Worker, WorkerLost, call_surely
from cinnpy.space import Candidate

Function = Callable[[dict[str, Any]], Any]


class CannotSend(InputError):
    """The function cannot be pickled, or cannot be unpickled in another process."""


class FunctionRunner(Runner):
    """Calls `function(config)` in this process."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def measure(self, candidates: Sequence[Candidate]) -> Generator[Measurement]:
        for candidate in candidates:
            yield _call(self.function, candidate.knobs)


class IsolatedRunner(FunctionRunner):
    """Calls it in a worker for each device, and replaces a worker that hangs or dies."""

    def __init__(
        self, function: Function, timeout: float | None, ray: str | None, target: str
    ) -> None:
        super().__init__(function)
        self.timeout = timeout
        self._pool = open_pool(target if ray else "cpu", ray)
        self._crew = Crew(self._pool.timers)
        self.devices = len(self._pool.timers)
        self._has_failed: dict[Worker, bool] = {}  # For each worker that holds the function.

    def __exit__(self, *_: object) -> None:
        self._crew.close()
        self._pool.close()

    def measure(self, candidates: Sequence[Candidate]) -> Generator[Measurement]:
        futures = [self._crew.submit(partial(self._try, each.knobs)) for each in candidates]
        try:
            for future in futures:
                yield future.result()
        finally:
            for future in futures:
                future.cancel()

    def _try(self, config: dict[str, Any], worker: Worker) -> Measurement:
        had_failed = self._has_failed.get(worker, False)
        result = self._attempt(config, worker)
        if result.outcome == "run_error" and had_failed:
            # After some errors, such as a GPU's illegal access, every later call fails too.
            worker.stop()
            del self._has_failed[worker]
            return self._attempt(config, worker)
        return result

    def _attempt(self, config: dict[str, Any], worker: Worker) -> Measurement:
        if worker not in self._has_failed:
            self._send_function(worker)
        try:
            result = call_surely(worker, _call_apart, self.function, config, timeout=self.timeout)
        except WorkerLost as lost:
            self._has_failed.pop(worker, None)
            return Measurement(lost.outcome, message=str(lost))
        self._has_failed[worker] = not result.ok
        return result

    def _send_function(self, worker: Worker) -> None:
        """Unpickling imports the function's modules, which no config's time limit pays for."""
        try:
            worker.call(callable, self.function)
        except (pickle.PicklingError, TypeError, WorkerLost) as error:
            cause = str(error.__cause__ or error).strip('"\n').rpartition("\n")[2]
            raise CannotSend(
                f"the function cannot be sent to another process ({cause}); "
                "let it make what it needs when it is called"
            ) from None


def _call(function: Function, config: dict[str, Any]) -> Measurement:
    try:
        returned = function(config)
        result = reported(returned, method="timed by the caller's function")
        if result.outcome == "unknown" and result is not returned:
            result = replace(result, message=f"{NO_TIME}, but {returned}")
    except Exception as error:
        message = f"{type(error).__name__}: {error}"[:MESSAGE_LENGTH]
        result = Measurement("run_error", message=message)
    return replace(result, machine=result.machine or platform.node())


def _call_apart(function: Function, config: dict[str, Any]) -> Measurement:
    """Call it in a worker, which would otherwise raise the function's `sys.exit` in its parent."""
    try:
        return _call(function, config)
    except BaseException as error:
        message = f"the function ended its process with {error!r}"[:MESSAGE_LENGTH]
        return Measurement("crash", message=message, machine=platform.node())

"""A compiled network beside ONNX Runtime: its outputs, and its time."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.graphs.network import Network
from cinnpy.graphs.onnx_file import Port
from cinnpy.graphs.tolerance import TOLERANCE, judged, relative_error
from cinnpy.ir.dtypes import is_float, numpy_dtype
from cinnpy.tuning.result import format_seconds

__all__ = ["Comparison", "compare", "in_turns", "made_up_inputs", "relative_error"]

ROUNDS, TURN_SECONDS, FEWEST_CALLS = 7, 0.15, 3
REST_SECONDS = 0.2  # The other side's idle threads spin for a while, and would take a core.


@dataclass(frozen=True, repr=False)
class Comparison:
    """Measured times. Without the peer, `error` is None and `unchecked` says why."""

    seconds: float
    onnxruntime_seconds: float | None = None
    speed_ratio: float | None = None  # The median over the rounds of its time over ours.
    error: float | None = None
    tolerance: float = TOLERANCE
    unchecked: str | None = None
    is_mean: bool = False  # The error is the mean over an output's cells, and not the largest.

    @property
    def is_wrong(self) -> bool:
        """Whether it was checked, and failed."""
        return self.error is not None and not self.error <= self.tolerance

    def summary(self) -> dict[str, Any]:
        """As plain data, for JSON."""
        return asdict(self)

    def __repr__(self) -> str:
        ours = f"cinnpy        {format_seconds(self.seconds):>10}"
        if self.unchecked:
            return f"{ours}\nthe outputs were not checked: {self.unchecked}"
        verdict = "differ from" if self.is_wrong else "match"
        return (
            f"{ours}  ({self.speed_ratio:.2f} times ONNX Runtime's speed)\n"
            f"ONNX Runtime  {format_seconds(self.onnxruntime_seconds):>10}  (on the CPU)\n"
            f"the outputs {verdict} ONNX Runtime's: off by {self.error:.1e} of the largest cell"
            f"{' on average' if self.is_mean else ''}, where {self.tolerance:.1e} is allowed"
        )


def compare(network: Network, path: str | Path, threads: int) -> Comparison:
    """Run both on the same made-up inputs. ONNX Runtime has its defaults, and `threads` threads.

    If it can load the file and yet cannot run it, that is an error, and not a missing check.
    """
    try:
        session = onnxruntime_session(path, threads)
    except Exception as error:  # It is not installed, or refuses. Its errors have no common base.
        inputs, _ = _first_run([network], network.inputs)
        (seconds,) = in_turns([lambda: network(inputs)], ROUNDS)
        return Comparison(statistics.median(seconds), unchecked=f"onnxruntime: {cause_of(error)}")

    def peer(inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        try:
            return session.run(None, inputs)
        except Exception as error:
            raise InputError(f"ONNX Runtime reports: {cause_of(error)}") from None

    inputs, (outputs, right) = _first_run([network, peer], network.inputs)
    verdict = judged(outputs, right, Path(path), inputs)
    ours, theirs = in_turns([lambda: network(inputs), lambda: peer(inputs)], ROUNDS)
    return Comparison(
        statistics.median(ours),
        statistics.median(theirs),
        statistics.median(b / a for a, b in zip(ours, theirs, strict=True)),
        verdict.error,
        verdict.tolerance,
        is_mean=verdict.is_mean,
    )


def onnxruntime_session(path: str | Path, threads: int) -> Any:
    """On the CPU, with all of its optimisations."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Its errors are raised too, and we report them once.
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _first_run(
    networks: Sequence[Callable[[Any], Any]], ports: Sequence[Port]
) -> tuple[Mapping[str, np.ndarray], list[Any]]:
    """Return the first made-up inputs that all the networks take, and each one's outputs."""
    causes = []
    for inputs in _inputs_to_try(ports):
        try:
            return inputs, [network(inputs) for network in networks]
        except InputError as error:
            causes.append(error)
    raise InputError(f"the network fails on made-up inputs, whose integers are 0 or 1: {causes[0]}")


def _inputs_to_try(ports: Sequence[Port]) -> Iterator[Mapping[str, np.ndarray]]:
    """Yield the usual inputs, and then others, with one integer input or all of them constant.

    A table of one row, as RoBERTa's of token types, takes only 0. A length or a divisor needs 1.
    """
    yield (usual := made_up_inputs(ports))
    integers = [port.name for port in ports if "int" in port.dtype]
    for names in dict.fromkeys([*((name,) for name in integers), tuple(integers)]):
        for number in (0, 1) if names else ():
            yield {**usual, **{name: np.full_like(usual[name], number) for name in names}}


def made_up_inputs(ports: Sequence[Port]) -> Mapping[str, np.ndarray]:
    """Integers are 0 or 1, which suits a token's number, its type and a mask alike."""
    rng, inputs = np.random.default_rng(0), {}
    for port in ports:
        if is_float(port.dtype):
            values = np.asarray(rng.standard_normal(port.shape))
        else:
            values = np.atleast_1d(rng.integers(0, 2, port.shape))
            values[..., :1] = 1  # A mask must not hide all that a token can see.
        inputs[port.name] = values.astype(numpy_dtype(port.dtype)).reshape(port.shape)
    return inputs


def in_turns(functions: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """For each function, the median seconds of a call in each round."""
    seconds: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds):
        for function, own in zip(functions, seconds, strict=True):
            time.sleep(REST_SECONDS)
            function()  # It wakes the threads, and fills the caches.
            calls: list[float] = []
            while len(calls) < FEWEST_CALLS or sum(calls) < TURN_SECONDS:
                start = time.perf_counter()
                function()
                calls.append(time.perf_counter() - start)
            own.append(statistics.median(calls))
    return seconds

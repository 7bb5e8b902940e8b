"""A compiled network beside ONNX Runtime: its outputs, and its time."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.files import cause_of
from cinnpy.graphs.network import Network
from cinnpy.graphs.onnx_file import Port
from cinnpy.ir.dtypes import is_float, is_half, numpy_dtype
from cinnpy.search.result import format_seconds

TOLERANCE, HALF_TOLERANCE = 1e-4, 1e-2  # As shares of an output's largest cell.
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
            f"the outputs {verdict} ONNX Runtime's: off by {self.error:.1e} of the largest cell, "
            f"where {self.tolerance:.0e} is allowed"
        )


def compare(network: Network, path: str | Path, threads: int) -> Comparison:
    """Run both on the same made-up inputs. ONNX Runtime has its defaults, and `threads` threads."""
    inputs = made_up_inputs(network.inputs)
    outputs = network(inputs)
    try:
        session = onnxruntime_session(path, threads)
        right = session.run(None, inputs)
    except Exception as error:  # It is not installed, or refuses. Its errors have no common base.
        (seconds,) = in_turns([lambda: network(inputs)], ROUNDS)
        return Comparison(statistics.median(seconds), unchecked=f"onnxruntime: {cause_of(error)}")
    ours, theirs = in_turns([lambda: network(inputs), lambda: session.run(None, inputs)], ROUNDS)
    has_halves = any(is_half(port.dtype) for port in (*network.inputs, *network.outputs))
    return Comparison(
        statistics.median(ours),
        statistics.median(theirs),
        statistics.median(b / a for a, b in zip(ours, theirs, strict=True)),
        max(map(relative_error, outputs, right)),
        HALF_TOLERANCE if has_halves else TOLERANCE,
    )


def onnxruntime_session(path: str | Path, threads: int) -> Any:
    """On the CPU, with all of its optimisations."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def made_up_inputs(ports: Sequence[Port]) -> Mapping[str, np.ndarray]:
    """Integers are 0 or 1, which suits a token's number, its type and a mask alike."""
    rng, inputs = np.random.default_rng(0), {}
    for port in ports:
        if is_float(port.dtype):
            values = np.asarray(rng.standard_normal(port.shape))
        else:
            values = np.atleast_1d(rng.integers(0, 2, port.shape))
            values[..., 0] = 1  # A mask must not hide all that a token can see.
        inputs[port.name] = values.astype(numpy_dtype(port.dtype)).reshape(port.shape)
    return inputs


def relative_error(ours: np.ndarray, right: np.ndarray) -> float:
    """The largest difference over the largest right cell. Equal infinities and NaNs differ by 0."""
    if ours.shape != right.shape:
        return np.inf
    a, b = ours.astype(float), right.astype(float)
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    worst = np.nan_to_num(np.abs(a[differs] - b[differs]), nan=np.inf, posinf=np.inf).max(initial=0)
    return float(worst / (np.abs(b[np.isfinite(b)]).max(initial=0) or 1))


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

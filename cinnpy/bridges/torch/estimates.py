"""A PyTorch module's latency on a GPU, as the sum of its operators' learned times."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.graphs.estimate import Estimate, LayerEstimate
from cinnpy.graphs.torch_export import call_arguments
from cinnpy.models import FeatureModel
from cinnpy.models.library_times import LibraryTimes, Time
from cinnpy.targets import Target, get_target

if TYPE_CHECKING:
    from cinnpy.bridges.torch.tracing import Launch

# What Python and PyTorch take to launch one operator. The smallest that NeuSight timed alone took
# 12 to 40 microseconds, by the host, and its linear layers twice that.
HOST_SECONDS, LEAST_HOST_SECONDS, MOST_HOST_SECONDS = 20e-6, 8e-6, 40e-6
UNKNOWN_FACTOR = 4  # How much slower than its bytes an unknown operator may be.


def estimate_torch(
    module: Any,
    inputs: Any,
    target: Target | str | Path,
    *,
    autocast: Any = None,
    model: FeatureModel | str | Path | None = None,
) -> Estimate:
    """Estimate the latency of a module's inference in eager PyTorch, on any GPU.

    Nothing is computed, so the module and its inputs may be on the meta device.

    inputs: the arguments of a call, as a tuple, or as a dict by name.
    autocast: torch.float16 or torch.bfloat16, to estimate a call under `torch.autocast`.
    model: a model of libraries' times; by default "pretrained-library".
    """
    if not hasattr(module, "named_modules"):
        raise InputError(f"estimate_torch takes a torch.nn.Module, not a {type(module).__name__}")
    import torch

    from cinnpy.bridges.torch.tracing import trace

    if not (gpu := get_target(target)).is_gpu:
        raise InputError(f"estimate_torch needs a GPU, such as cuda:h100, and not {gpu.key}")
    if autocast is None and torch.is_autocast_enabled("cuda"):
        autocast = torch.get_autocast_dtype("cuda")
    if autocast not in (None, torch.float16, torch.bfloat16):
        raise InputError(f"autocast is torch.float16 or torch.bfloat16, not {autocast!r}")
    tracer = trace(module, *call_arguments(inputs), autocast)
    notes = [
        f"{_role_of(layer) or 'the module'} tests a value that only a real run has; "
        "it was taken to be false"
        for layer in tracer.guesses
    ]
    return estimate_launches(tracer.launches, gpu, model, tuple(dict.fromkeys(notes)))


def estimate_launches(
    launches: Sequence[Launch],
    gpu: Target,
    model: FeatureModel | str | Path | None = None,
    notes: tuple[str, ...] = (),
) -> Estimate:
    """Return the estimate for these operators, launched one after another."""
    if not launches:
        raise InputError("the module runs no operator on these inputs")
    every_call = [call for launch in launches for call in launch.calls]
    times = LibraryTimes(every_call, gpu, model)
    time_of = {calls: times.of(calls) for calls in {launch.calls for launch in launches}}
    alike: dict[Launch, list[Launch]] = defaultdict(list)
    for launch in launches:
        alike[replace(launch, layer=_role_of(launch.layer))].append(launch)
    rows = tuple(_row(some, time_of[some[0].calls]) for some in alike.values())

    seconds = np.array([time_of[launch.calls].seconds for launch in launches])
    unknown = seconds * [not launch.is_known for launch in launches]
    low, high = np.divide(times.of(every_call).interval, seconds.sum())
    interval = (
        _last_finish(seconds * low, LEAST_HOST_SECONDS),
        _last_finish((seconds + (UNKNOWN_FACTOR - 1) * unknown) * high, MOST_HOST_SECONDS),
    )
    waiting = _last_finish(seconds, HOST_SECONDS) - float(seconds.sum())
    return Estimate(gpu.key, rows, interval, "eager PyTorch", waiting, notes)


def _row(alike: Sequence[Launch], time: Time) -> LayerEstimate:
    launch, (low, high), new = alike[0], time.interval, time.unfamiliar
    is_repeated = any(other.layer != launch.layer for other in alike)
    layer = _role_of(launch.layer) if is_repeated else launch.layer
    if not launch.is_known:
        high, new = high * UNKNOWN_FACTOR, (*new, f"{launch.operator} (priced by its bytes)")
    return LayerEstimate(
        " + ".join(dict.fromkeys(map(str, launch.calls))), len(alike), time.seconds, (low, high),
        new, launch.dtype, time.uses_tensor_cores, f"{layer}: {launch.operator}".removeprefix(": "),
    )  # fmt: skip


def _role_of(path: str) -> str:
    """Return a layer's path with * for its numbers, so that repeated blocks share their rows."""
    return re.sub(r"(?<![^.])[0-9]+(?![^.])", "*", path)


def _last_finish(seconds: np.ndarray, host_seconds: float) -> float:
    """Return when the GPU finishes operators of these times, which the host launches one by one.

    The host runs ahead while the GPU is busy. At 20 us a launch, operators of 5, 100 and 5 us
    arrive at 20, 40 and 60 us, and finish at 25, 140 and 145 us.
    """
    finish = 0.0
    for number, duration in enumerate(seconds.tolist(), start=1):
        finish = max(finish, number * host_seconds) + duration
    return finish

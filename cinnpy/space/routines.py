"""Calls of a vendor's library, such as cuBLAS or cuDNN, in a form that models can learn from.

A library chooses its own kernels, so a call has no schedule. It is a routine and some sizes:

    product:m=4096,n=1024,k=1024,dtype=bfloat16

The sizes stand where a candidate of ours has its knobs. So datasets, models and evaluations take
calls as they take candidates. A task is the calls of one routine, type and scale on one GPU.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cinnpy.errors import InputError
from cinnpy.ir.serial import digest, to_json
from cinnpy.space.candidates import Candidate, Candidates
from cinnpy.space.template import Subject, row_keys
from cinnpy.targets import Target

ROUTINE_FIELD = "routine"
LIBRARY = "library"  # The feature set of calls.
# Each routine's sizes, with the default of each that has one. docs/pytorch.md says what they mean.
SIZES: dict[str, dict[str, int | None]] = {
    "product": {"batch": 1, "m": None, "n": None, "k": None},
    "convolution": dict.fromkeys(("n", "c", "h", "w", "f", "kh", "kw"))
    | {"stride": 1, "groups": 1, "channels_last": 0},
    "depthwise": dict.fromkeys(("n", "c", "h", "w", "f", "kh", "kw")) | {"stride": 1},
    "attention": dict.fromkeys(("batch", "heads", "kv_heads", "queries", "keys", "depth"))
    | {"causal": 0},
    "softmax": {"rows": None, "cols": None},
    "norm": {"rows": None, "cols": None},
    "elementwise": {"cells": None},
}
# tfloat32 is float32 that may be rounded to 10 bits of fraction, so that tensor cores can take it.
CELL_BYTES = {"float32": 4, "tfloat32": 4, "float16": 2, "bfloat16": 2}
FLAGS = ("channels_last", "causal")
UNSCALED = (*FLAGS, "stride", "groups", "kv_heads")  # The sizes that add no work.


@dataclass(frozen=True)
class Routine:
    """The template of a library's calls of one routine, type and scale, on one GPU."""

    operator: str
    dtype: str
    target: Target
    scale: int  # The power of ten nearest to the product of a call's sizes.
    # What a clock that waits for each call adds to its time: mostly the host's work to launch it.
    overhead_seconds: float = 0.0

    subject = Subject.CANDIDATE
    features = LIBRARY

    def __post_init__(self) -> None:
        _check_routine(self.operator, self.dtype)
        if not self.target.is_gpu:
            raise InputError(f"libraries' times are known for GPUs only, not for {self.target.key}")
        if not 0 <= self.overhead_seconds < math.inf:
            raise InputError(f"a call's overhead cannot be {self.overhead_seconds} seconds")

    @staticmethod
    def from_json(routine: str, target: str) -> Routine:
        """Return the template that has these `texts`."""
        given = json.loads(routine)
        operator, dtype, scale = given[ROUTINE_FIELD], given["dtype"], given["scale"]
        return Routine(operator, dtype, Target.from_json(target), scale, given["overhead_seconds"])

    @cached_property
    def texts(self) -> tuple[str, str, str]:
        given = {ROUTINE_FIELD: self.operator, "dtype": self.dtype, "scale": self.scale}
        return to_json(given | {"overhead_seconds": self.overhead_seconds}), self.target.json, "[]"

    @property
    def name(self) -> str:
        return f"{self.operator}:dtype={self.dtype},scale=1e{self.scale}"

    @property
    def device(self) -> str:
        return self.target.key

    @cached_property
    def workload_key(self) -> str:
        return digest(self.name)

    @cached_property
    def key(self) -> str:
        return digest(f"{self.name} {self.device}")

    @property
    def knobs(self) -> tuple[str, ...]:
        return tuple(SIZES[self.operator])

    def settings(self, values: Sequence[int]) -> dict[str, int]:
        return dict(zip(self.knobs, values, strict=True))

    def describe(self, values: Sequence[int]) -> dict[str, str]:
        return {"Call": str(Call(self.operator, self.dtype, tuple(values)))}

    def keys(self, values: np.ndarray) -> np.ndarray:
        return row_keys(values) + np.uint64(int(self.key, 16))

    def knob_columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.knobs, values.T, strict=True))


@dataclass(frozen=True)
class Call:
    """One call of a routine, on no GPU in particular."""

    operator: str
    dtype: str
    sizes: tuple[int, ...]  # In the order of SIZES.

    @staticmethod
    def of(operator: str, dtype: str, /, **sizes: int) -> Call:
        """Check a call's sizes. Those that have defaults may be left out."""
        _check_routine(operator, dtype)
        defaults, values = SIZES[operator], []
        for name, size in (defaults | sizes).items():
            if name not in defaults or size is None:
                cause = f"needs {name}" if name in defaults else f"has no size {name!r}"
                raise InputError(f"{operator} {cause}; it takes {', '.join(defaults)} and dtype")
            if not (size in (0, 1) if name in FLAGS else 1 <= size < 2**62):
                allowed = "0 or 1" if name in FLAGS else "from 1 to 2^62"
                raise InputError(f"{operator}: {name} must be {allowed}, not {size}")
            values.append(int(size))
        return Call(operator, dtype, tuple(values))

    @staticmethod
    def convolution(dtype: str, groups: int, channels_last: bool, **sizes: int) -> Call:
        """Return a convolution's call. One whose groups are single channels is depthwise."""
        if groups == sizes["c"] > 1:
            return Call.of("depthwise", dtype, **sizes)
        return Call.of("convolution", dtype, **sizes, groups=groups, channels_last=channels_last)

    @staticmethod
    def streaming(moved_bytes: float, dtype: str) -> Call:
        """Return the elementwise call that reads and writes this many bytes in all."""
        dtype = dtype if dtype in CELL_BYTES else "float32"
        return Call.of("elementwise", dtype, cells=math.ceil(moved_bytes / CELL_BYTES[dtype]))

    @staticmethod
    def parse(text: str) -> Call:
        """Return the call that is written like "softmax:rows=8,cols=512,dtype=float32"."""
        operator, _, items = (part.strip() for part in text.partition(":"))
        _check_routine(operator)
        given: dict[str, str] = {}
        for item in items.split(","):
            name, _, value = (part.strip() for part in item.partition("="))
            if name in given or not (name == "dtype" or re.fullmatch("[0-9]{1,19}", value)):
                raise InputError(f"{operator}: write each size once as name=number, not {item!r}")
            given[name] = value
        # It has no default, since the type changes a product's time up to sixteen times.
        if (dtype := given.pop("dtype", None)) is None:
            raise InputError(f"{operator} needs its type, as in dtype=float32")
        return Call.of(operator, dtype, **{name: int(size) for name, size in given.items()})

    def on(self, target: Target, overhead_seconds: float = 0.0) -> Candidate:
        """Return the call on a GPU, as a candidate that a model or a record takes."""
        named = zip(SIZES[self.operator], self.sizes, strict=True)
        scale = round(sum(math.log10(size) for name, size in named if name not in UNSCALED))
        routine = Routine(self.operator, self.dtype, target, scale, overhead_seconds)
        return Candidate(routine, self.sizes)

    def __str__(self) -> str:
        named = zip(SIZES[self.operator].items(), self.sizes, strict=True)
        sizes = [f"{name}={size}" for (name, default), size in named if size != default]
        return f"{self.operator}:{','.join(sizes)},dtype={self.dtype}"


def are_calls(candidates: Candidates) -> bool:
    """Return whether these are a library's calls. They cannot share a model with kernels."""
    is_call = [isinstance(template, Routine) for template in candidates.templates]
    if not any(is_call):
        return False
    in_use = np.array(is_call)[candidates.which]
    if in_use.any() and not in_use.all():
        raise InputError("a library's calls and kernels need a model each; give them apart")
    return bool(in_use.any())


def routines_of(calls: Candidates) -> Iterator[tuple[Routine, np.ndarray, np.ndarray]]:
    """Yield each routine in use, the positions of its calls, and their sizes."""
    for template, rows, values in calls.groups():
        if isinstance(template, Routine):
            yield template, rows, values


def _check_routine(operator: str, dtype: str = "float32") -> None:
    if operator not in SIZES:
        raise InputError(f"unknown routine {operator!r}; choose from {', '.join(SIZES)}")
    if dtype not in CELL_BYTES:
        raise InputError(f"a call's dtype is one of {', '.join(CELL_BYTES)}, not {dtype!r}")

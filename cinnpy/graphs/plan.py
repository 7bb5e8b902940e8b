"""What a network runs, and where its tensors lie while it does."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cinnpy.errors import InputError
from cinnpy.graphs.index_checks import IndexCheck
from cinnpy.graphs.onnx_file import Port
from cinnpy.ir.dtypes import BYTES
from cinnpy.ir.nodes import Buffer, Program
from cinnpy.space import Candidate
from cinnpy.targets import Target
from cinnpy.workloads import static_shape

ALIGNMENT = 256  # Bytes. Enough for a cache line, and for a GPU's widest load.


@dataclass(frozen=True)
class Call:
    """A kernel, with the names of the tensors that it is called on."""

    candidate: Candidate
    reads: tuple[str, ...]
    writes: str


@dataclass(frozen=True, eq=False)
class Plan:
    """A network as plain data. Each of its inputs and outputs comes with its tensor's name."""

    inputs: tuple[tuple[Port, str], ...]
    outputs: tuple[tuple[Port, str], ...]
    calls: tuple[Call, ...]
    constants: Mapping[str, np.ndarray]
    checks: tuple[IndexCheck, ...]  # They are made after the last call.

    def __post_init__(self) -> None:
        """Kernels trust their arguments, so a plan from a file must not hand them wrong ones."""
        held = {name: (math.prod(port.shape), port.dtype) for port, name in self.inputs}
        held |= {name: (array.size, array.dtype.name) for name, array in self.constants.items()}
        for call in self.calls:
            work = call.candidate.sketch.workload
            wanted = [(math.prod(static_shape(b)), b.dtype) for b in (*work.inputs, *work.outputs)]
            is_new = call.writes not in held and "." not in call.writes
            held[call.writes] = wanted[-1]
            fits = [held.get(name) for name in (*call.reads, call.writes)] == wanted
            # By its key, since a stored kernel may hold an earlier description of the device.
            is_for_device = call.candidate.sketch.target.key == self.target.key
            if not (is_new and fits and is_for_device and not work.sizes):
                raise InputError(f"the layer {work.name} does not fit its tensors")
        written = {call.writes for call in self.calls}
        for port, name in self.outputs:
            if name not in written or held[name] != (math.prod(port.shape), port.dtype):
                raise InputError(f"no layer writes the output {port}")
        for check in self.checks:
            is_whole = check.extents and check.cells % len(check.extents) == 0
            if not (is_whole and held.get(check.tensor) == (check.cells, check.dtype)):
                raise InputError(f"the check of {check.node} does not fit its tensor")

    @property
    def target(self) -> Target:
        """The device that its kernels are for."""
        return self.calls[0].candidate.sketch.target

    @cached_property
    def programs(self) -> dict[Candidate, Program]:
        """Those of its distinct kernels."""
        return {each: each.program for each in dict.fromkeys(c.candidate for c in self.calls)}

    def arguments(self, call: Call) -> list[tuple[str, Buffer]]:
        """The tensor for each of the kernel's buffers. Its temporaries are tensors too."""
        program = self.programs[call.candidate]
        scratch = [f"{call.writes}.{buffer.name}" for buffer in program.temporaries]
        return list(zip((*call.reads, call.writes, *scratch), program.buffers, strict=True))

    @cached_property
    def workspace(self) -> tuple[dict[str, int], int]:
        """The offset of each tensor that lies between the layers, and the bytes of them all."""
        elsewhere = {*self.constants, *(name for _, name in (*self.inputs, *self.outputs))}
        sizes: dict[str, int] = {}
        lives: dict[str, range] = {}  # From the call that writes it to the last that reads it.
        for number, call in enumerate(self.calls):
            for name, buffer in self.arguments(call):
                if name not in elsewhere:
                    sizes[name] = bytes_of(buffer)
                    lives[name] = range(lives[name].start if name in lives else number, number + 1)
        for name in {check.tensor for check in self.checks} - elsewhere:
            lives[name] = range(lives[name].start, len(self.calls))
        return offsets_for(sizes, lives)


def bytes_of(buffer: Buffer) -> int:
    """Its size, when its shape is fixed."""
    return math.prod(static_shape(buffer)) * BYTES[buffer.dtype]


def offsets_for(sizes: Mapping[str, int], lives: Mapping[str, range]) -> tuple[dict[str, int], int]:
    """Each tensor takes the lowest place that is free for all of its life, so caches stay warm.

    A chain a -> b -> c needs only two places, since c may overwrite a:

    >>> offsets_for(dict(a=256, b=256, c=256), dict(a=range(0, 2), b=range(1, 3), c=range(2, 4)))
    ({'a': 0, 'b': 256, 'c': 0}, 512)
    """
    offsets: dict[str, int] = {}
    alive: list[str] = []
    for name in sorted(sizes, key=lambda each: lives[each].start):
        start = 0
        alive = [other for other in alive if lives[name].start in lives[other]]
        for other in sorted(alive, key=offsets.__getitem__):
            if start + sizes[name] <= offsets[other]:
                break
            start = math.ceil((offsets[other] + sizes[other]) / ALIGNMENT) * ALIGNMENT
        offsets[name] = start
        alive.append(name)
    return offsets, max((offsets[name] + sizes[name] for name in sizes), default=0)

"""A sketch: a schedule with knobs, for one target, and the limits that its knobs must keep."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from cinnpy.codegen import generate
from cinnpy.codegen.limits import check_target, requirements
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import structural_key
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.serial import digest
from cinnpy.ir.visitor import Node, find, specialise
from cinnpy.schedule import Schedule
from cinnpy.space.template import Subject, row_keys
from cinnpy.targets import Target
from cinnpy.workloads import Workload


@dataclass(frozen=True, eq=False, repr=False)
class Sketch:
    """A schedule whose tile sizes and the like are knobs, for one target."""

    schedule: Schedule
    target: Target

    subject = Subject.CANDIDATE
    features = "full"

    @classmethod
    @lru_cache(maxsize=4096)
    def from_json(cls, workload: str, target: str, trace: str) -> Sketch:
        """The sketch that has these `texts`."""
        return cls(
            Schedule.from_json(Workload.from_json(workload), trace), Target.from_json(target)
        )

    @cached_property
    def texts(self) -> tuple[str, str, str]:
        """The workload, the target and the trace as JSON."""
        return self.workload.json, self.target.json, self.schedule.json

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sketch) and (self.subject, self.texts) == (
            other.subject,
            other.texts,
        )

    def __hash__(self) -> int:
        return hash(self.texts)

    @property
    def workload(self) -> Workload:
        """What it computes."""
        return self.schedule.workload

    @property
    def name(self) -> str:
        """The workload's name."""
        return self.workload.name

    @property
    def device(self) -> str:
        """The target's key."""
        return self.target.key

    @property
    def workload_key(self) -> str:
        """Equal for sketches that compute the same thing."""
        return self.workload.key

    @property
    def knobs(self) -> tuple[str, ...]:
        """Their names, in the order of a candidate's values."""
        return self.schedule.knobs

    def settings(self, values: Sequence[int]) -> dict[str, int]:
        """Each knob's value, by name."""
        return dict(zip(self.knobs, values, strict=True))

    def describe(self, values: Sequence[int]) -> dict[str, str]:
        """A candidate's schedule and source, by title."""
        knobs = self.settings(values)
        source = generate(specialise(self.program, knobs), self.target).source
        return {"Schedule": repr(self.schedule.with_values(knobs)), "Source": source}

    def keys(self, values: np.ndarray) -> np.ndarray:
        """A 64-bit identity for each row of values."""
        return row_keys(values) + np.uint64(int(self.key, 16))

    def knob_columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """A matrix of values as columns, by name."""
        return dict(zip(self.knobs, values.T, strict=True))

    @cached_property
    def program(self) -> ir.Program:
        """The loop IR, with the knobs still in it."""
        check_target(self.schedule.program, self.target)
        return self.schedule.program

    @cached_property
    def key(self) -> str:
        """Equal for equal programs on one device, whatever their tensors are called."""
        program = self.program
        nodes: list[Node] = [*map(ir.Knob, self.knobs), *program.buffers, *program.kernels]
        return digest(self.device + structural_key(nodes))

    def evaluator(self, values: np.ndarray) -> Evaluator:
        """Binds each knob to its column of a population."""
        return Evaluator(dict(zip(self.knobs, np.ascontiguousarray(values.T), strict=True)))

    @cached_property
    def requirements(self) -> tuple[ir.Requirement, ...]:
        """What the knobs must satisfy."""
        return requirements(self.program, self.target)

    def fits(self, values: np.ndarray, target: Target) -> np.ndarray:
        """Whether each row keeps the limits of a target, which may be lower than its own."""
        needs = self.requirements if target == self.target else requirements(self.program, target)
        evaluate, fits = self.evaluator(values), np.ones(len(values), bool)
        for need in needs:
            fits &= evaluate(need.holds)
        return fits

    def has_loops(self, values: np.ndarray) -> np.ndarray:
        """Whether each row gives every loop an iteration, as a tile of 0 cells would not."""
        evaluate, found = self.evaluator(values), np.ones(len(values), bool)
        with np.errstate(all="ignore"):
            for extent in self._static_extents:
                found &= evaluate(extent) >= 1
        return found

    @cached_property
    def _static_extents(self) -> set[ir.Expr]:
        loops = (loop for kernel in self.program.kernels for loop in find(kernel, ir.For))
        return {loop.extent for loop in loops if loop.extent.is_static}

    def __reduce__(self) -> tuple[Callable[..., Sketch], tuple[type, str, str, str]]:
        """As JSON, since pickle would recurse through a long expression."""
        return _unpickled, (type(self), *self.texts)

    def __repr__(self) -> str:
        return f"sketch of {self.name} on {self.device}\n{self.schedule!r}"


def _unpickled(kind: type[Sketch], *texts: str) -> Sketch:
    """Rebuild a pickled sketch. Ray cannot pickle the cached `from_json` itself."""
    return kind.from_json(*texts)


class LibraryCall(Sketch):
    """Stands for the vendor's library in a record. Its program only says what is computed."""

    subject = Subject.VENDOR

    @cached_property
    def key(self) -> str:
        return digest(f"{self.subject} {self.workload_key} {self.device}")

    def describe(self, values: Sequence[int]) -> dict[str, str]:
        return {}

    def fits(self, values: np.ndarray, target: Target) -> np.ndarray:
        return np.ones(len(values), bool)

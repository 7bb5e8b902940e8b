"""A sketch: a schedule with knobs, for one target, and the limits that its knobs must keep."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from cinnpy.codegen.limits import check_target, requirements
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import structural_key
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.serial import digest
from cinnpy.ir.visitor import Node
from cinnpy.schedule import Schedule
from cinnpy.targets import Target
from cinnpy.workloads import Workload


@dataclass(frozen=True, eq=False, repr=False)
class Sketch:
    schedule: Schedule
    target: Target

    @staticmethod
    @lru_cache(maxsize=4096)
    def from_json(workload: str, target: str, trace: str) -> Sketch:
        return Sketch(
            Schedule.from_json(Workload.from_json(workload), trace), Target.from_json(target)
        )

    @property
    def workload(self) -> Workload:
        return self.schedule.workload

    @property
    def name(self) -> str:
        return self.workload.name

    @property
    def device(self) -> str:
        return self.target.key

    @property
    def workload_key(self) -> str:
        return self.workload.key

    @property
    def knobs(self) -> tuple[str, ...]:
        return self.schedule.knobs

    def settings(self, values: Sequence[int]) -> dict[str, int]:
        return dict(zip(self.knobs, values, strict=True))

    @cached_property
    def program(self) -> ir.Program:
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
        return requirements(self.program, self.target)

    def __reduce__(self) -> tuple[Callable[..., Sketch], tuple[str, str, str]]:
        """As JSON, since pickle would recurse through a long expression."""
        return Sketch.from_json, (self.workload.json, self.target.json, self.schedule.json)

    def __repr__(self) -> str:
        return f"sketch of {self.name} on {self.device}\n{self.schedule!r}"

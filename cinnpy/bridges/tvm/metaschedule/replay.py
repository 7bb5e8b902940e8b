"""The interpreter of a trace's instructions. It runs once for each sketch.

TVM's postprocessors leave a step out where its number would be 0 or 1: an unroll limit, or the
lanes of a copy. Here those steps are always taken, so that such traces still share one sketch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from cinnpy.bridges.tvm.metaschedule.nest import Leaf, Nest
from cinnpy.bridges.tvm.metaschedule.tir import Function
from cinnpy.bridges.tvm.metaschedule.traces import TILE_SAMPLERS, UNROLL_LIMIT, Instruction
from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.schedule import Schedule
from cinnpy.schedule.bounds import infer_bounds

ROOT = "the root block"
AT_ROOT, INLINED = -1, -2  # What SampleComputeLocation may decide, in place of a loop's depth.
NO_EFFECT = ("Unannotate", "SampleCategorical")
NO_FIT = (AttributeError, LookupError, StopIteration, TypeError, ValueError)


@dataclass(frozen=True)
class Replay:
    """A sketch's schedule, and what each record's knobs must satisfy."""

    schedule: Schedule
    sources: Mapping[str, str | int]  # For each of our knobs, the trace's knob or a number.
    factors: frozenset[str]  # The trace's knobs that split a loop.
    tilings: tuple[tuple[list[str], int], ...]  # Those whose product is a loop's extent, and that.

    def values(self, knobs: Mapping[str, int]) -> tuple[int, ...]:
        """Return the values of our knobs. Refuse decisions that cannot be for this workload."""
        if not all(knobs[name] for name in self.factors):
            raise InputError("the trace splits a loop by 0")
        if any(prod(knobs[name] for name in names) != extent for names, extent in self.tilings):
            raise InputError("the trace's tiles do not multiply to the workload's extents")
        sources = (self.sources[name] for name in self.schedule.knobs)
        return tuple(knobs[source] if isinstance(source, str) else source for source in sources)


def replay(function: Function, instructions: Sequence[Instruction]) -> Replay:
    """Take the steps of a trace. An error names the kind of instruction that failed."""
    interpreter = _Interpreter(function, instructions)
    for instruction in instructions:
        try:
            interpreter.run(instruction)
        except NO_FIT as error:
            cause = error if isinstance(error, InputError) else "it does not fit the workload"
            raise InputError(f"{str(instruction.kind)[:40]}: {cause}") from None
    schedule = interpreter.finished()
    factors, tilings = frozenset(interpreter.factors), tuple(interpreter.tilings)
    return Replay(schedule, interpreter.sources, factors, tilings)


class _Interpreter:
    def __init__(self, function: Function, instructions: Sequence[Instruction]) -> None:
        self.nest = Nest(function)
        self.variables: dict[str, Any] = {}  # A Leaf, or a loop's name.
        self.sources: dict[str, str | int] = {}
        self.factors: dict[str, ir.Knob] = {}  # Our knob for each of the trace's.
        self.tiles: dict[str, list[str]] = {}  # The trace's knobs that were sampled for a loop.
        self.tilings: list[tuple[list[str], int]] = []
        self.unroll_limits: dict[Leaf, str] = {}
        self.copies: list[Leaf] = []  # That a postprocessor will share out between the threads.
        self.is_postprocessing = False
        self.vectorized = {step.inputs[0] for step in instructions if step.kind == "Vectorize"}

    def finished(self) -> Schedule:
        self.note_tilings()
        limits = {self.nest.kernel_of(leaf): knob for leaf, knob in self.unroll_limits.items()}
        for kernel in dict.fromkeys(map(self.nest.kernel_of, self.nest.leaves)):
            limit = self.knob(f"{kernel}.unroll", limits.get(kernel, 0))
            self.nest.schedule = self.nest.schedule.auto_unroll(kernel, limit)
        return self.nest.finished()

    def note_tilings(self) -> None:
        """Look up the extents of the loops that were sampled so far, all at once."""
        extents = infer_bounds(self.nest.schedule.state).extents
        for loop, names in self.tiles.items():
            if isinstance(extent := extents.get(loop), ir.Const):
                self.tilings.append((names, int(extent.value)))
        self.tiles = {}

    def knob(self, name: str, source: str | int) -> ir.Knob:
        self.sources[name] = source
        return ir.Knob(name)

    def run(self, instruction: Instruction) -> None:
        kind, inputs, attributes, outputs = instruction
        if kind in TILE_SAMPLERS:
            self.tiles[self.variables[inputs[0]]] = outputs
        elif kind == "EnterPostproc":
            self.is_postprocessing = True
        elif kind not in NO_EFFECT:
            results = self.results(kind, list(map(self.value, inputs)), attributes, outputs)
            if len(results) != len(outputs):
                raise InputError(f"it gives {len(results)} results here, and {len(outputs)} in TVM")
            self.variables |= zip(outputs, results, strict=True)

    def value(self, given: Any) -> Any:
        if isinstance(given, list):
            return list(map(self.value, given))
        if isinstance(given, str) and given[0] in "bl":
            return self.variables[given]
        return None if given == "None" else given  # A literal, or the name of a knob.

    def results(
        self, kind: str, inputs: list[Any], attributes: list[Any], outputs: list[str]
    ) -> Sequence[Any]:
        """Run an instruction and return its outputs."""
        nest = self.nest
        match kind, inputs, attributes:
            case "GetBlock" | "GetSBlock", [], [name, *_]:
                return [ROOT if name == "root" else nest.block(name)]
            case "GetLoops", [Leaf() as block], _:
                return list(block.loops)
            case "GetChildBlocks", [str(parent)], _:
                return list(nest.leaves) if parent == ROOT else nest.inside(parent)
            case "GetOutputBlocks", [_], _:
                return [b for b in nest.leaves if b.stage in nest.schedule.workload.output_names]
            case "GetProducers", [Leaf() as block], _:
                return nest.producers(block)
            case "GetConsumers", [Leaf() as block], _:
                return nest.consumers(block)
            case "SampleComputeLocation", [Leaf() as block], [int(depth)]:
                return [depth if depth < 0 else nest.consumers(block)[0].loops[depth]]
            case "Split", [str(loop), *factors], _:
                return self.split(loop, factors, ends_in_lanes=outputs[-1] in self.vectorized)
            case "Fuse", loops, _:
                return [nest.fuse(loops)]
            case "AddUnitLoop", [inner], _:
                return [nest.add_unit_loop(inner)]
            case "CacheRead", [Leaf() as block, *rest], [int(number), str(scope)]:
                return [nest.cache_read(block.reads[number], scope, rest[0] if rest else [])]
            case "CacheWrite", [Leaf() as block, *_], [0, str(scope)]:
                return [nest.cache_write(block, scope)]
            case "RFactor", [str(loop)], [int(axis)]:
                self.note_tilings()  # The loop that was split is about to go.
                return [nest.rfactor(loop, axis)]
            case "DecomposeReduction", [Leaf() as block, _], _:
                nest.decompose_reduction(block)
                return [None]
        self.change(kind, inputs, attributes)
        return []

    def change(self, kind: str, inputs: list[Any], attributes: list[Any]) -> None:
        """Run an instruction that has no outputs."""
        nest = self.nest
        match kind, inputs, attributes:
            case "Reorder", loops, _:
                nest.reorder(loops)
            case "Parallel" | "Vectorize" | "Unroll", [str(loop)], _:
                nest.kinds[loop] = kind.lower()
            case "Bind", [str(loop)], [str(axis)]:
                nest.kinds[loop] = axis
            case "ComputeInline", [Leaf() as block], _:
                nest.inline(block)
            case "ReverseComputeInline", [Leaf() as block], _:
                nest.reverse_inline(block)
            case "ComputeAt", [Leaf() as block, int(place)], _ if place in (AT_ROOT, INLINED):
                if place == INLINED:
                    nest.inline(block)
            case "ComputeAt" | "ReverseComputeAt", [Leaf() as block, str(loop)], [keeps_units, *_]:
                if not keeps_units:
                    raise InputError("without preserve_unit_loops, its loops vary with the knobs")
                (nest.compute_at if kind == "ComputeAt" else nest.reverse_compute_at)(block, loop)
            case "SetScope", [Leaf() as block], [0, str(scope)]:
                nest.set_scope(block, scope)
            case "TransformLayout", [Leaf() as block], [number, is_written, list(order)]:
                tensor = block.stage if is_written else block.reads[number]
                nest.schedule = nest.schedule.layout(tensor, order)
            case "Annotate", [annotated, value], [key]:
                self.annotate(annotated, key, value)
            case _:
                raise InputError("cinnpy has no such primitive, or not in this form")

    def split(self, loop: str, sources: list[str | None], ends_in_lanes: bool) -> list[str]:
        """Split a loop by knobs. Each is named after the first loop whose extent it is."""
        for number, source in enumerate(sources):
            if source is not None and source not in self.factors:
                self.factors[source] = self.knob(f"{loop}.{number}", source)
        factors = [None if source is None else self.factors[source] for source in sources]
        is_copy = self.is_postprocessing and any(loop == leaf.loops[-1] for leaf in self.copies)
        if not is_copy or ends_in_lanes:
            return self.nest.split(loop, factors)
        *pieces, lanes = self.nest.split(loop, [*factors, self.knob(f"{loop}.{len(factors)}", 1)])
        self.nest.hide(lanes)
        self.nest.kinds[lanes] = "vectorize"
        return pieces

    def annotate(self, annotated: Any, key: str, value: Any) -> None:
        """Note the annotations that we need. The others only lead to steps that the trace has."""
        if key == UNROLL_LIMIT:
            self.unroll_limits[self.nest.inside(annotated)[0]] = value
        elif key == "meta_schedule.cooperative_fetch":
            self.copies.append(annotated)
        elif key == "software_pipeline_stage":  # Of each statement, the step at which it runs.
            self.nest.depths[annotated] = max(value) - min(value) + 1

"""A schedule as TVM sees it, kept in step with one of ours.

TVM has a tree of loops with blocks as its leaves, and a trace finds things by their place in that
tree. Ours has stages, each with loops of its own. So each block here lists all the loops around it:

    for i.0:                 a: [y.i.0, a.d]
        for d: a
        for i.1: y           y: [y.i.0, y.i.1]

and the list of blocks is in the order of the leaves. A loop has the name that it has in our
schedule. Where TVM keeps a loop of one iteration that we lack, the name is in no stage. We call
such a loop a *phantom*.

Kinds of loop are only noted, and set at the end. TVM may still fuse a loop that has a kind, or bind
threads before it sets the scope that allows them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cinnpy.bridges.tvm.metaschedule.tir import STACKED_AXIS, Function
from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.schedule import Schedule
from cinnpy.schedule.bounds import infer_bounds

# A stage of ours that stays at the root is in global memory, whatever its scope.
SCOPES = {"global": "local", "local": "local", "shared": "shared", "shared.dyn": "shared"}


@dataclass(eq=False)
class Leaf:
    """A block, wherever the trace has put it. See `tir.Block` for the fields."""

    name: str
    stage: str
    axes: list[str]
    loops: list[str]
    reads: list[str]


class Nest:
    """The tree of loops. A method named after one of TVM's primitives does what that one does."""

    def __init__(self, function: Function) -> None:
        self.schedule = Schedule.of(function.workload)
        self.leaves = [
            Leaf(b.name, b.stage, list(b.axes), list(b.loops), list(b.reads))
            for b in function.blocks
        ]
        self.buffer_names = dict(function.buffer_names)
        self.kinds: dict[str, str] = {}  # By loop: parallel, vectorize, unroll, or a GPU's axis.
        self.depths: dict[str, int] = {}  # By pipelined loop.
        self._phantoms = 0

    def block(self, name: str) -> Leaf:
        for leaf in self.leaves:
            if leaf.name == name:
                return leaf
        raise InputError(f"the workload has no block {str(name)[:60]}")

    def producers(self, leaf: Leaf) -> list[Leaf]:
        writers = {other.stage: other for other in self.leaves if other is not leaf}
        return [writers[tensor] for tensor in dict.fromkeys(leaf.reads) if tensor in writers]

    def consumers(self, leaf: Leaf) -> list[Leaf]:
        return [other for other in self.leaves if other is not leaf and leaf.stage in other.reads]

    def inside(self, loop: str) -> list[Leaf]:
        return [leaf for leaf in self.leaves if loop in leaf.loops]

    def split(self, loop: str, factors: Sequence[ir.Expr | None]) -> list[str]:
        """Split a loop. One factor may be None, and is then inferred from the others."""
        if not self._real([loop]):
            return self._replace([loop], [self._phantom() for _ in factors])
        given = [factor for factor in factors if factor is not None]
        inner = given[len(given) - len(factors) + 1 :]
        if None in factors[1:]:
            rest = ir.ceil_div(infer_bounds(self.schedule.state).extents[loop], ir.product(given))
            inner = [rest if factor is None else factor for factor in factors[1:]]
        self.schedule = self.schedule.split(loop, inner)
        return self._replace([loop], [f"{loop}.{number}" for number in range(len(factors))])

    def fuse(self, loops: list[str]) -> str:
        fused, *others = self._real(loops) or loops[:1]
        if others:
            self._sink_stacked_axes()
            stage, depth = self.schedule.state.locate(fused)
            self.schedule = self.schedule.fuse([fused, *others])
            fused = self.schedule.loops(stage.name)[depth]
        return self._replace(loops, [fused])[0]

    def hide(self, loop: str) -> None:
        """Keep a loop of ours from TVM's view."""
        self._replace([loop], [])

    def reorder(self, loops: list[str]) -> None:
        if len(real := self._real(loops)) > 1:
            self.schedule = self.schedule.reorder(real)
        for leaf in self.inside(loops[0]):
            if not set(loops) <= set(leaf.loops):
                raise InputError("the loops are not all around the same blocks")
            in_turn = iter(loops)
            leaf.loops = [next(in_turn) if loop in loops else loop for loop in leaf.loops]

    def add_unit_loop(self, inner: Leaf | str) -> str:
        loop = self._phantom()
        if isinstance(inner, Leaf):
            inner.loops.append(loop)
        else:
            self._replace([inner], [loop, inner])
        return loop

    def cache_read(self, tensor: str, scope: str, readers: list[Leaf]) -> Leaf:
        """Add a cached copy of a tensor. With no `readers`, every reader uses the copy."""
        readers = readers or [leaf for leaf in self.leaves if tensor in leaf.reads]
        stages = [reader.stage for reader in readers]
        copy = self._added(self.schedule.cache_read(tensor, _scope(scope), stages))
        self.buffer_names[copy] = f"{self.buffer_names[tensor]}_{scope}"
        for reader in readers:
            reader.reads = [copy if read == tensor else read for read in reader.reads]
        leaf = self._plain_leaf(self.buffer_names[copy], copy, [tensor])
        first = min(self.leaves.index(self._branch(reader, 0)[0]) for reader in readers)
        self.leaves.insert(first, leaf)
        return leaf

    def cache_write(self, writer: Leaf, scope: str) -> Leaf:
        tensor = writer.stage
        writer.stage = self._added(self.schedule.cache_write(tensor, _scope(scope)))
        # A stage that had not been touched has got new names for its loops.
        if not set(writer.loops) & set(self.schedule.loops(writer.stage)):
            self._rename_axes(writer, tensor)
        self.buffer_names[writer.stage] = f"{self.buffer_names[tensor]}_{scope}"
        leaf = self._plain_leaf(self.buffer_names[writer.stage], tensor, [writer.stage])
        self.leaves.insert(self.leaves.index(self._branch(writer, 0)[-1]) + 1, leaf)
        return leaf

    def set_scope(self, leaf: Leaf, scope: str) -> None:
        self.schedule = self.schedule.set_scope(leaf.stage, _scope(scope))

    def inline(self, leaf: Leaf) -> None:
        self.schedule = self.schedule.inline(leaf.stage)
        for consumer in self.consumers(leaf):
            consumer.reads = _with_inlined(consumer.reads, leaf)
        self.leaves.remove(leaf)

    def reverse_inline(self, leaf: Leaf) -> None:
        """Inline a block into a producer. TVM takes the one that it reads cell for cell."""
        cells = self._cells(leaf.stage)
        alike = [each for each in self.producers(leaf) if self._cells(each.stage) == cells]
        if not alike:
            raise InputError(f"{leaf.name} has no producer of its own size")
        producer = max(alike, key=self.leaves.index)
        self.schedule = self.schedule.reverse_inline(leaf.stage, producer.stage)
        producer.stage, producer.reads = leaf.stage, _with_inlined(leaf.reads, producer)
        self.leaves.remove(leaf)

    def compute_at(self, leaf: Leaf, loop: str) -> None:
        """Move a block into a loop. TVM gives it new loops, one for each of its axes."""
        if self.schedule.state.stage(leaf.stage).relations and self._real(leaf.axes) != leaf.axes:
            raise InputError(f"{leaf.name} is moved after its loops were split or fused")
        if self._real(leaf.axes) != self._real(leaf.loops)[-len(leaf.axes) :]:
            self.schedule = self.schedule.reorder(self._real(leaf.axes))
        around = self._down_to(loop)
        self.schedule = self.schedule.compute_at(leaf.stage, self._real(around)[-1])
        self._move(leaf, around)

    def reverse_compute_at(self, leaf: Leaf, loop: str) -> None:
        around = self._down_to(loop)
        self.schedule = self.schedule.reverse_compute_at(leaf.stage, self._real(around)[-1])
        self._move(leaf, around)

    def rfactor(self, loop: str, axis: int) -> Leaf:
        """Add a block of partial results, with the old block's loops.

        Of its reduction loops, the old block keeps only `loop`.
        """
        (leaf,) = self.inside(loop)
        old = self.schedule.state.stage(leaf.stage)
        reducing = [each.name for each in old.loops if each.reduces]
        spatial = old.roots[: len(old.definition.axes)]
        rank = len(spatial) - (STACKED_AXIS in old.definition.axes)
        if axis not in (0, rank, -1) or self._real(spatial) != list(spatial):
            raise InputError("its new axis is in the middle, or the result's axes have been split")
        parts_first = axis == 0 and rank > 0
        partial = self._added(self.schedule.rfactor(loop, parts_first))
        self.buffer_names[partial] = f"{self.buffer_names[leaf.stage]}_rf"

        others = [each for each in reducing if each != loop]
        results = [loop, *spatial] if parts_first else [*spatial, loop]
        twin = dict(zip([*results, *others], self.schedule.loops(partial), strict=False))
        own_axes = [each for each in leaf.axes if each in spatial]
        axes = [twin[each] for each in (loop, *own_axes, *others)]
        loops = [twin.get(each) or self._phantom() for each in leaf.loops]
        new = Leaf(f"{leaf.name}_rf", partial, axes, loops, leaf.reads)
        self.leaves.insert(self.leaves.index(leaf), new)
        self.reorder(loops)
        leaf.axes, leaf.reads = [loop, *own_axes], [partial]
        leaf.loops = [each for each in leaf.loops if each not in others]
        return new

    def decompose_reduction(self, leaf: Leaf) -> None:
        """Rename the block and let it read itself. Our lowering always separates the init."""
        leaf.name, leaf.reads = f"{leaf.name}_update", [leaf.stage, *leaf.reads]

    def finished(self) -> Schedule:
        """Return the schedule, with the kinds of its loops applied."""
        self._sink_stacked_axes()
        steps: list[tuple] = []
        for loop in (loop.name for stage in self.schedule.state.stages for loop in stage.loops):
            if loop in self.depths:
                steps.append(("pipeline", loop, ir.Const(self.depths[loop])))
            if (kind := self.kinds.get(loop)) in ("parallel", "vectorize", "unroll"):
                steps.append((kind, loop))
            elif kind:
                steps.append(("bind", loop, "vthread" if kind.startswith("vthread") else kind))
        return self.schedule._steps(steps)

    def kernel_of(self, leaf: Leaf) -> str:
        """Return the stage at the root that holds this block, which may be the block's own."""
        state = self.schedule.state
        stage = state.stage(leaf.stage)
        return [stage, *(host for host, _ in state.hosts(stage))][-1].name

    def _sink_stacked_axes(self) -> None:
        """Move stacked axes inwards: TVM does a block's reductions in turn, inside its loops."""
        for stage in self.schedule.state.stages:
            if STACKED_AXIS in stage.definition.axes:
                stacked = stage.roots[stage.definition.axes.index(STACKED_AXIS)]
                loops = [loop.name for loop in stage.loops if loop.name != stacked]
                vectors = [loop for loop in loops if self.kinds.get(loop) == "vectorize"]
                order = [*(loop for loop in loops if loop not in vectors), stacked, *vectors]
                self.schedule = self.schedule.reorder(order)
                self.kinds[stacked] = "unroll"

    def _real(self, loops: Iterable[str]) -> list[str]:
        """Return the loops that exist in our schedule, and so are not phantoms."""
        ours = {loop.name for stage in self.schedule.state.stages for loop in stage.loops}
        return [loop for loop in loops if loop in ours]

    def _phantom(self) -> str:
        self._phantoms += 1
        return f"phantom {self._phantoms}"

    def _cells(self, stage: str) -> ir.Expr:
        return ir.product(self.schedule.state.buffer(stage).shape)

    def _added(self, schedule: Schedule) -> str:
        """Go on with this schedule, and return the name of its new stage."""
        (name,) = schedule.state.names - self.schedule.state.names
        self.schedule = schedule
        return name

    def _plain_leaf(self, name: str, stage: str, reads: list[str]) -> Leaf:
        loops = self.schedule.loops(stage)
        return Leaf(name, stage, loops, list(loops), reads)

    def _rename_axes(self, leaf: Leaf, old_stage: str) -> None:
        def renamed(loop: str) -> str:
            return leaf.stage + loop.removeprefix(old_stage)

        leaf.axes, leaf.loops = list(map(renamed, leaf.axes)), list(map(renamed, leaf.loops))

    def _replace(self, old: Sequence[str], new: list[str]) -> list[str]:
        """Put new loops in the place of some neighbouring ones, around every block."""
        for leaf in self.inside(old[0]):
            first = leaf.loops.index(old[0])
            if leaf.loops[first : first + len(old)] != list(old):
                raise InputError("the loops are not directly inside one another")
            leaf.loops[first : first + len(old)] = new
        for loop in set(old) - set(new):
            self.kinds.pop(loop, None)
        return new

    def _down_to(self, loop: str) -> list[str]:
        """Return the loops around a loop, outermost first, and then the loop itself."""
        loops = self.inside(loop)[0].loops
        return loops[: loops.index(loop) + 1]

    def _branch(self, leaf: Leaf, depth: int) -> list[Leaf]:
        """Return the blocks that share this block's loop at this depth."""
        return self.inside(leaf.loops[depth]) if depth < len(leaf.loops) else [leaf]

    def _move(self, leaf: Leaf, around: list[str]) -> None:
        """Move a block into the last of these loops, as late as its consumers allow."""
        self.leaves.remove(leaf)
        there = self.inside(around[-1])
        if consumers := [other for other in there if leaf.stage in other.reads]:
            place = self.leaves.index(self._branch(consumers[0], len(around))[0])
        else:
            place = self.leaves.index(there[-1]) + 1
        self.leaves.insert(place, leaf)
        leaf.loops = [*around, *leaf.axes]


def _scope(scope: str) -> str:
    if scope not in SCOPES:
        raise InputError(f"cinnpy has no scope {str(scope)[:40]}")
    return SCOPES[scope]


def _with_inlined(reads: list[str], inlined: Leaf) -> list[str]:
    expanded = (inlined.reads if read == inlined.stage else [read] for read in reads)
    return list(dict.fromkeys(tensor for tensors in expanded for tensor in tensors))

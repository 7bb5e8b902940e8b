"""Lowering: from a schedule's state to loops.

A stage that is computed at another's loop is that loop's *guest*, and the other its *host*. For
y[i] = 2 * x[9 - i] over 10 cells, split by 4, with x cached in shared memory at the outer loop:

    for i0 in range(3):
        allocate x_shared[4]
        barrier                        so that the last round has finished reading
        for d in range(4):
            x_shared[d] = x[6 - 4 * i0 + d], or 0 outside x
        barrier
        for i1 in range(4):
            if 4 * i0 + i1 < 10:
                y[4 * i0 + i1] = 2 * x_shared[3 - i1]

`bounds` found the 3 and the 4s, and `storage` the indices. Here a stage's one store is wrapped in
its loops, and each loop is given its guests. A guard is written around the store alone, never
around a barrier; the simplifier moves it out. A vthread loop sinks to just around each store,
which interleaves its iterations.

A reduction has up to three phases, inside the loops that come before its first reduction loop:

    for i in range(8):
        acc = 0                        start
        for k in range(4):
            acc += x[i, k]             update
        y[i] = acc                     finish; without it, the result is its own accumulator
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import rebuild
from cinnpy.ir.serial import unique_name
from cinnpy.ir.visitor import specialise
from cinnpy.schedule.bounds import infer_bounds
from cinnpy.schedule.legality import requirements
from cinnpy.schedule.state import Loop, Stage, State
from cinnpy.schedule.storage import Storage

Open = frozenset[str]  # The loops around the statement being built.
Body = Callable[[Open], ir.Stmt]  # Builds a statement, once it is known which loops are around it.

# The axes along which all threads see the same buffer.
COMMON_AXES = {
    "global": ir.GPU_AXES,
    "shared": ir.THREAD_AXES,
    "warp": ("threadIdx.x",),
    "local": (),
}
KIND_IN_IR = {"pipelined": "serial", "tensorized": "unroll"}


def lower(state: State) -> ir.Program:
    """The program, with a kernel for each stage that is no guest."""
    lowering, work = _Lowering(state), state.workload
    roots = [stage for stage in state.stages if stage.at is None]
    temporaries = [lowering.storage.buffer(s) for s in roots if s.name not in work.output_names]
    needs = tuple(requirements(state, lowering.bounds))
    program = ir.Program(work.operator, work.inputs, work.outputs, tuple(temporaries), (), needs)
    return specialise(rebuild(program, map(lowering.kernel, roots)), {})


class _Lowering:
    def __init__(self, state: State) -> None:
        self.state = state
        self.bounds = infer_bounds(state)
        self.storage = Storage(state, self.bounds)
        self.launch: dict[str, ir.Expr] = {}  # The extent of each axis of the kernel being built.

    def kernel(self, root: Stage) -> ir.Kernel:
        family = self.state.family(root)[::-1]
        bound = [loop for stage in family for loop in stage.loops if loop.kind in ir.GPU_AXES]
        self.launch = {loop.kind: self.bounds.extents[loop.name] for loop in reversed(bound)}
        limit = next((s.unroll_limit for s in family if s.unroll_limit != ir.ZERO), ir.ZERO)
        blocks = next((s.min_blocks for s in family if s.min_blocks != ir.ZERO), ir.ZERO)
        return ir.Kernel(root.name, self.produce(root, frozenset()), limit, blocks)

    def produce(self, stage: Stage, around: Open) -> ir.Stmt:
        """All the code of a stage and its guests."""
        if stage.intrinsic:
            return self.tensorized(stage, around)
        # Along an axis that the stage does not use, all threads would write the same cells.
        used = [loop.kind for loop in stage.loops]
        idle = {
            unique_name(f"{stage.name}.idle_{axis}", self.bounds.extents): axis
            for axis in COMMON_AXES[stage.scope]
            if axis in self.launch and axis not in used
        }
        guards = [*self.bounds.stages[stage.name].spatial_guards, *map(_is_first, idle)]
        if isinstance(stage.definition.body, ir.Reduce):
            body = self.reduction(stage, stage.definition.body, guards, around)
        else:
            body = self.elementwise(stage, guards, around)
        for name, axis in idle.items():
            body = ir.For(name, self.launch[axis], axis, body)
        return body

    def elementwise(self, stage: Stage, guards: list[ir.Expr], around: Open) -> ir.Stmt:
        target = self.storage.target(stage)
        value = ir.cast(self.storage.in_loops(stage, stage.definition.body), target.dtype)
        if (inside := self.storage.edge_guard(stage)) != ir.TRUE:
            value = ir.Select(inside, value, ir.Const(0, value.dtype))
        store = _guarded(guards, ir.Store(target, value))
        return self.nest(stage, stage.loops, store, around, hosting=True)

    def reduction(
        self, stage: Stage, body: ir.Reduce, guards: list[ir.Expr], around: Open
    ) -> ir.Stmt:
        outer, inner = _parted_at_reduction(stage.loops)
        # Lanes and threads each need a partial result, and a 16-bit result needs a wider one.
        spread = [loop for loop in inner if loop.reduces and loop.kind in ("vector", "threadIdx.x")]
        cells = [loop for loop in inner if not loop.reduces or loop in spread]
        total = self.storage.target(stage)
        accumulator = None
        if spread or total.dtype != body.dtype:
            own = [loop for loop in cells if loop.kind not in (*ir.GPU_AXES, "vthread")]
            loops = [*self.vthreads(stage), *own]
            accumulator, total = self.local_cell(f"{stage.name}_acc", loops, body.dtype)

        start = ir.Store(total, ir.identity(body.op, body.dtype))
        term = self.storage.in_loops(stage, body.value)
        update = ir.Store(total, ir.Binary(ir.REDUCTIONS[body.op], total, term))
        is_live = [
            *guards,
            self.storage.edge_guard(stage),
            *self.bounds.stages[stage.name].reduce_guards,
            self.storage.in_loops(stage, body.where),
        ]

        def phases(opened: Open) -> ir.Stmt:
            steps = [
                self.nest(stage, cells, start if accumulator else _guarded(guards, start), opened),
                self.nest(stage, inner, _guarded(is_live, update), opened, hosting=True),
            ]
            if accumulator is None:
                return ir.seq(steps)
            steps.append(self.finish(stage, body.op, cells, total, guards, opened))
            return ir.Allocate(accumulator, ir.seq(steps))

        return self.descend(outer, phases, around, hosting=True)

    def finish(
        self,
        stage: Stage,
        op: str,
        cells: list[Loop],
        total: ir.Load,
        guards: list[ir.Expr],
        around: Open,
    ) -> ir.Stmt:
        """Combine the lanes' partial results, then the threads', and store what comes out."""
        steps: list[ir.Stmt] = []
        buffers = []
        if cells and cells[-1].reduces and cells[-1].kind == "vector":
            *cells, lanes = cells
            buffer, folded = self.local_cell(f"{stage.name}_total", [], total.dtype)
            fold = ir.Store(folded, ir.Binary(ir.REDUCTIONS[op], folded, total))
            steps.append(ir.Store(folded, ir.identity(op, total.dtype)))
            steps.append(ir.For(lanes.name, self.bounds.extents[lanes.name], "vector", fold))
            buffers.append(buffer)
            total = folded
        for threads in [loop for loop in cells if loop.reduces]:
            count = ir.product(self.launch.get(axis, 1) for axis in ir.THREAD_AXES)
            scratch = unique_name(f"{stage.name}_scratch", self.state.names)
            buffers.append(ir.Buffer(scratch, (count,), total.dtype, "shared"))
            steps.append(ir.AllReduce(op, total, scratch))
            if stage.scope != "local":
                guards = [*guards, _is_first(threads.name)]
            cells = [replace(x, kind="unroll") if x.kind == "vector" else x for x in cells]
        result = self.storage.target(stage)
        body = ir.seq([*steps, _guarded(guards, ir.Store(result, ir.cast(total, result.dtype)))])
        return self.nest(stage, cells, _allocating(buffers[::-1], body), around)

    def tensorized(self, stage: Stage, around: Open) -> ir.Stmt:
        """A stage that ends in an intrinsic. That takes whole tiles, so there are no guards."""
        body, target = stage.definition.body, self.storage.target(stage)

        def nest(name: str, loops: Sequence[Loop], value: ir.Expr, opened: Open) -> ir.Stmt:
            inner = [loop for loop in loops if loop.kind == "tensorized"]

            def intrinsic(now: Open) -> ir.Stmt:
                return ir.Intrinsic(name, self.nest(stage, inner, ir.Store(target, value), now))

            outer = [loop for loop in loops if loop not in inner]
            return self.descend(outer, intrinsic, opened, hosting=name != "fill")

        if not isinstance(body, ir.Reduce):
            return nest(stage.intrinsic, stage.loops, self.storage.in_loops(stage, body), around)
        outer, inner = _parted_at_reduction(stage.loops, or_kind="tensorized")
        cells = [loop for loop in inner if not loop.reduces]
        update = ir.Binary("+", target, self.storage.in_loops(stage, body.value))

        def phases(opened: Open) -> ir.Stmt:
            start = nest("fill", cells, ir.identity(body.op, body.dtype), opened)
            return ir.seq([start, nest(stage.intrinsic, inner, update, opened)])

        return self.descend(outer, phases, around, hosting=True)

    def local_cell(self, name: str, loops: list[Loop], dtype: str) -> tuple[ir.Buffer, ir.Load]:
        """A new buffer with a cell for each iteration of these loops, and the present cell."""
        name = unique_name(name, self.state.names)
        shape = tuple(self.bounds.extents[loop.name] for loop in loops)
        cell = ir.Load(name, tuple(ir.Var(loop.name) for loop in loops), dtype)
        return ir.Buffer(name, shape, dtype, "local"), cell

    def vthreads(self, stage: Stage) -> list[Loop]:
        """The vthread loops that must be written around each of a stage's stores."""
        own = [loop for loop in stage.loops if loop.kind == "vthread"]
        return [*self.bounds.stages[stage.name].vthreads, *own]

    def nest(
        self,
        stage: Stage,
        loops: Sequence[Loop],
        body: ir.Stmt,
        around: Open,
        hosting: bool = False,
    ) -> ir.Stmt:
        """These loops around a store, with the vthread and vector loops innermost."""
        innermost = [*self.vthreads(stage), *(loop for loop in loops if loop.kind == "vector")]

        def core(opened: Open, left: Sequence[Loop] = innermost) -> ir.Stmt:
            return self.open(left[0], lambda now: core(now, left[1:]), opened) if left else body

        others = [loop for loop in loops if loop.kind != "vector"]
        return self.descend(others, core, around, hosting)

    def descend(self, loops: Sequence[Loop], body: Body, around: Open, hosting: bool) -> ir.Stmt:
        """These loops, but for vthreads, around a body. With `hosting`, each gets its guests."""
        if not loops:
            return body(around)
        loop, *inner = loops

        def inside(opened: Open) -> ir.Stmt:
            rest = self.descend(inner, body, opened, hosting)
            return self.host(loop, rest, opened) if hosting else rest

        return inside(around) if loop.kind == "vthread" else self.open(loop, inside, around)

    def open(self, loop: Loop, inside: Body, around: Open) -> ir.Stmt:
        """One loop, and in it the members of fused loops that can now be worked out."""
        opened = around | {loop.name}
        body = inside(opened)
        for name, value in reversed(self.bounds.lets.items()):
            if loop.name in self.bounds.leaves[name] and self.bounds.leaves[name] <= opened:
                body = ir.Let(name, value, body)
        kind = KIND_IN_IR.get(loop.kind, loop.kind)
        return ir.For(loop.name, self.bounds.extents[loop.name], kind, body)

    def host(self, loop: Loop, rest: ir.Stmt, around: Open) -> ir.Stmt:
        """A loop's guests, and then the rest of its body."""
        guests = self.state.attached(loop.name)
        shared = [guest for guest in guests if guest.scope == "shared"]
        if loop.kind != "pipelined" or not shared:
            return self.in_turn(guests, rest, around)
        fill = ir.seq(self.produce(guest, around) for guest in shared)
        use = self.in_turn([guest for guest in guests if guest.scope != "shared"], rest, around)
        buffers = [replace(self.storage.buffer(guest), slots=loop.depth) for guest in shared]
        return _allocating(buffers, ir.Pipeline(loop.depth, fill, use))

    def in_turn(self, guests: list[Stage], rest: ir.Stmt, around: Open) -> ir.Stmt:
        """One after another, with a barrier before anything reads a shared one."""
        # The first barrier keeps this round from overwriting what the last one still reads.
        steps: list[ir.Stmt] = [ir.Barrier()] if any(g.scope == "shared" for g in guests) else []
        unsynced: set[str] = set()
        for guest in guests:
            if any(unsynced.intersection(s.definition.reads) for s in self.state.family(guest)):
                steps.append(ir.Barrier())
                unsynced = set()
            steps.append(self.produce(guest, around))
            if guest.scope == "shared":
                unsynced.add(guest.name)
        if unsynced:
            steps.append(ir.Barrier())
        return _allocating(list(map(self.storage.buffer, guests)), ir.seq([*steps, rest]))


def _parted_at_reduction(
    loops: Sequence[Loop], or_kind: str = ""
) -> tuple[Sequence[Loop], Sequence[Loop]]:
    """The loops before the first that reduces, or that is of this kind; and the others."""
    first = next(n for n, loop in enumerate(loops) if loop.reduces or loop.kind == or_kind)
    return loops[:first], loops[first:]


def _allocating(buffers: Sequence[ir.Buffer], body: ir.Stmt) -> ir.Stmt:
    for buffer in reversed(buffers):
        body = ir.Allocate(buffer, body)
    return body


def _is_first(loop: str) -> ir.Expr:
    return ir.Var(loop) < 1


def _guarded(guards: Sequence[ir.Expr], body: ir.Stmt) -> ir.Stmt:
    condition = ir.all_of(guards)
    return body if condition == ir.TRUE else ir.If(condition, body)

"""From a schedule's state to loops.

Each guard is written around the store alone, never around a barrier; the simplifier moves it
out. A vthread loop sinks to just around each store, which interleaves its iterations.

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
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import rebuild
from cinnpy.ir.linear import linear
from cinnpy.ir.serial import unique_name
from cinnpy.ir.visitor import rewrite, specialise, substitute
from cinnpy.schedule.bounds import Window, infer_bounds
from cinnpy.schedule.legality import requirements
from cinnpy.schedule.state import Loop, Stage, State

Open = frozenset[str]  # The loops around the statement being built.
Body = Callable[[Open], ir.Stmt]


def lower(state: State) -> ir.Program:
    lowering, work = _Lowering(state), state.workload
    results = [replace(s.definition.buffer, scope="global") for s in state.stages]
    others = tuple(buffer for buffer in results if buffer.name not in work.output_names)
    needs = tuple(requirements(state, lowering.bounds))
    program = ir.Program(work.operator, work.inputs, work.outputs, others, (), needs)
    kernels = [lowering.kernel(stage) for stage in state.stages if stage.at is None]
    return specialise(rebuild(program, kernels), {})


class _Lowering:
    def __init__(self, state: State) -> None:
        self.state, self.bounds = state, infer_bounds(state)
        self.launch: dict[str, ir.Expr] = {}

    def kernel(self, root: Stage) -> ir.Kernel:
        family = self.state.family(root)[::-1]
        bound = [loop for stage in family for loop in stage.loops if loop.kind in ir.GPU_AXES]
        self.launch = {loop.kind: self.bounds.extents[loop.name] for loop in reversed(bound)}
        limit = next((s.unroll_limit for s in family if s.unroll_limit != ir.ZERO), ir.ZERO)
        blocks = next((s.min_blocks for s in family if s.min_blocks != ir.ZERO), ir.ZERO)
        return ir.Kernel(root.name, self.produce(root, frozenset()), limit, blocks)

    def produce(self, stage: Stage, around: Open) -> ir.Stmt:
        # Along an axis that the stage does not use, all threads would write the same cells.
        axes = {"global": ir.GPU_AXES, "shared": ir.THREAD_AXES, "local": ()}[stage.scope]
        idle = [a for a in axes if a in self.launch and a not in [x.kind for x in stage.loops]]
        names = [unique_name(f"{stage.name}.idle_{a}", self.bounds.extents) for a in idle]
        guards = [*self.bounds.stages[stage.name].spatial_guards, *map(_is_first, names)]
        if isinstance(stage.definition.body, ir.Reduce):
            body = self.reduction(stage, stage.definition.body, guards, around)
        else:
            value = ir.cast(
                self.localise(stage, stage.definition.body), stage.definition.buffer.dtype
            )
            if (inside := self.edge_guard(stage)) != ir.TRUE:
                value = ir.Select(inside, value, ir.Const(0, value.dtype))
            store = _guarded(guards, ir.Store(self.cell(stage), value))
            body = self.nest(stage, stage.loops, store, around, hosting=True)
        for name, axis in zip(names, idle, strict=True):
            body = ir.For(name, self.launch[axis], axis, body)
        return body

    def reduction(
        self, stage: Stage, body: ir.Reduce, guards: list[ir.Expr], around: Open
    ) -> ir.Stmt:
        first = next(depth for depth, loop in enumerate(stage.loops) if loop.reduces)
        inner, layout, result = (
            stage.loops[first:],
            self.bounds.stages[stage.name],
            self.cell(stage),
        )
        spread = [loop for loop in inner if loop.reduces and loop.kind in ("vector", "threadIdx.x")]
        cells = [loop for loop in inner if not loop.reduces or loop in spread]
        # Lanes and threads each need a partial result, and a 16-bit result needs a wider one.
        private = bool(spread) or result.dtype != body.dtype
        own = [loop for loop in cells if loop.kind not in (*ir.GPU_AXES, "vthread")]
        buffer, total = self.accumulator(stage, "acc", [*self.vthreads(stage), *own], body.dtype)
        total = total if private else result
        term = ir.Binary(ir.REDUCTIONS[body.op], total, self.localise(stage, body.value))
        live = [
            *guards,
            self.edge_guard(stage),
            *layout.reduce_guards,
            self.localise(stage, body.where),
        ]
        start = _guarded(
            [] if private else guards, ir.Store(total, ir.identity(body.op, body.dtype))
        )

        def phases(loops: Open) -> ir.Stmt:
            steps = [
                self.nest(stage, cells, start, loops),
                self.nest(stage, inner, _guarded(live, ir.Store(total, term)), loops, hosting=True),
            ]
            if not private:
                return ir.seq(steps)
            return ir.Allocate(
                buffer, ir.seq([*steps, self.finish(stage, body.op, cells, total, guards, loops)])
            )

        return self.descend(stage.loops[:first], phases, around, hosting=True)

    def finish(
        self,
        stage: Stage,
        op: str,
        cells: list[Loop],
        total: ir.Load,
        guards: list[ir.Expr],
        around: Open,
    ) -> ir.Stmt:
        """Combine the lanes, then the threads, and store the result."""
        steps: list[ir.Stmt] = []
        buffers = []
        if cells and cells[-1].reduces and cells[-1].kind == "vector":
            *cells, lanes = cells
            buffer, folded = self.accumulator(stage, "total", [], total.dtype)
            fold = ir.Store(folded, ir.Binary(ir.REDUCTIONS[op], folded, total))
            steps += [
                ir.Store(folded, ir.identity(op, total.dtype)),
                ir.For(lanes.name, self.bounds.extents[lanes.name], "vector", fold),
            ]
            buffers, total = [buffer], folded
        for threads in [loop for loop in cells if loop.reduces]:
            count = ir.product(self.launch.get(axis, 1) for axis in ir.THREAD_AXES)
            name = unique_name(f"{stage.name}_scratch", self.state.names)
            buffers.append(ir.Buffer(name, (count,), total.dtype, "shared"))
            steps.append(ir.AllReduce(op, total, name))
            guards = guards if stage.scope == "local" else [*guards, _is_first(threads.name)]
            cells = [replace(x, kind="unroll") if x.kind == "vector" else x for x in cells]
        result = self.cell(stage)
        body = ir.seq([*steps, _guarded(guards, ir.Store(result, ir.cast(total, result.dtype)))])
        for buffer in buffers:
            body = ir.Allocate(buffer, body)
        return self.nest(stage, cells, body, around)

    def accumulator(
        self, stage: Stage, role: str, loops: list[Loop], dtype: str
    ) -> tuple[ir.Buffer, ir.Load]:
        name = unique_name(f"{stage.name}_{role}", self.state.names)
        shape = tuple(self.bounds.extents[loop.name] for loop in loops)
        cell = ir.Load(name, tuple(ir.Var(loop.name) for loop in loops), dtype)
        return ir.Buffer(name, shape, dtype, "local"), cell

    def vthreads(self, stage: Stage) -> list[Loop]:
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
        innermost = [*self.vthreads(stage), *(loop for loop in loops if loop.kind == "vector")]

        def core(opened: Open, left: Sequence[Loop] = innermost) -> ir.Stmt:
            return self.open(left[0], lambda now: core(now, left[1:]), opened) if left else body

        return self.descend(
            [loop for loop in loops if loop.kind != "vector"], core, around, hosting
        )

    def descend(self, loops: Sequence[Loop], body: Body, around: Open, hosting: bool) -> ir.Stmt:
        if not loops:
            return body(around)

        def inside(opened: Open) -> ir.Stmt:
            rest = self.descend(loops[1:], body, opened, hosting)
            return self.host(self.state.attached(loops[0].name), rest, opened) if hosting else rest

        return inside(around) if loops[0].kind == "vthread" else self.open(loops[0], inside, around)

    def open(self, loop: Loop, inside: Body, around: Open) -> ir.Stmt:
        """The loop, then the members of fused loops that can now be worked out."""
        opened = around | {loop.name}
        body = inside(opened)
        for name, value in reversed(self.bounds.lets.items()):
            if loop.name in self.bounds.leaves[name] and self.bounds.leaves[name] <= opened:
                body = ir.Let(name, value, body)
        return ir.For(loop.name, self.bounds.extents[loop.name], loop.kind, body)

    def host(self, guests: list[Stage], rest: ir.Stmt, around: Open) -> ir.Stmt:
        # The first barrier keeps this round from overwriting what the last one still reads.
        steps: list[ir.Stmt] = [ir.Barrier()] if any(g.scope == "shared" for g in guests) else []
        unsynced: set[str] = set()
        for guest in guests:
            if any(unsynced.intersection(s.definition.reads) for s in self.state.family(guest)):
                steps.append(ir.Barrier())
                unsynced = set()
            steps.append(self.produce(guest, around))
            unsynced |= {guest.name} if guest.scope == "shared" else set()
        body = ir.seq([*steps, *([ir.Barrier()] if unsynced else []), rest])
        for guest in reversed(guests):
            layout = self.bounds.stages[guest.name]
            copies = [self.bounds.extents[loop.name] for loop in layout.vthreads]
            shape = (*copies, *(window.extent for window in layout.windows))
            body = ir.Allocate(
                replace(guest.definition.buffer, shape=shape, scope=guest.scope), body
            )
        return body

    def edge_guard(self, stage: Stage) -> ir.Expr:
        """Past a tensor's edge a tile holds zeros, so what reads only tiles needs no guard."""

        def leaves_tiles(axis: str) -> bool:
            return any(
                load.buffer not in self.bounds.stages
                or not self.bounds.stages[load.buffer].windows[d].fitted
                for load in stage.definition.loads
                for d, index in enumerate(load.indices)
                if axis in index.variables
            )

        edges = self.bounds.stages[stage.name].edge_guards
        return ir.all_of(guard for axis, guard in edges.items() if leaves_tiles(axis))

    def cell(self, stage: Stage) -> ir.Load:
        return self.in_window(
            substitute(stage.definition.target, self.bounds.stages[stage.name].axes)
        )

    def localise(self, stage: Stage, expr: ir.Expr) -> ir.Expr:
        over_loops = substitute(expr, self.bounds.stages[stage.name].axes)
        return rewrite(over_loops, lambda n: self.in_window(n) if isinstance(n, ir.Load) else n)

    def in_window(self, load: ir.Load) -> ir.Load:
        if (layout := self.bounds.stages.get(load.buffer)) is None:
            return load
        indices = [ir.Var(loop.name) for loop in layout.vthreads] + [
            _relative(index, window) if window.fitted else index
            for index, window in zip(load.indices, layout.windows, strict=True)
        ]
        return replace(load, indices=tuple(indices))


def _relative(index: ir.Expr, window: Window) -> ir.Expr:
    """Every index into a window has the terms of its start, so they are left out."""
    form = linear(index)
    moving = form.only(lambda atom, _: atom not in window.start.terms)
    return replace(moving, offset=form.offset - window.start.offset).to_expr()


def _is_first(loop: str) -> ir.Expr:
    return ir.Var(loop) < 1


def _guarded(guards: Sequence[ir.Expr], body: ir.Stmt) -> ir.Stmt:
    condition = ir.all_of(guards)
    return body if condition == ir.TRUE else ir.If(condition, body)

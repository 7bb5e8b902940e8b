"""Where each stage's cells are stored, and so what a load of one becomes inside the loops.

A definition reads `a[i, k]`. Say the loops make that `a[16 * i0 + i1, 8 * k0 + k1]`, and a is
computed at k0, over a window of 16 x 8 that starts at (16 * i0, 8 * k0). Then:

    its buffer     a[16, 8]        with the layout order 1, 0 and padding 1:    a[8, 17]
    the load       a[i1, k1]                                                    a[k1, i1]
"""

from dataclasses import dataclass, replace

from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import rewrite, substitute
from cinnpy.schedule.bounds import Bounds, Window
from cinnpy.schedule.state import Stage, State


@dataclass(frozen=True)
class Storage:
    """The buffers of a schedule's stages."""

    state: State
    bounds: Bounds

    def buffer(self, stage: Stage) -> ir.Buffer:
        """It holds one window, for each iteration of the vthread loops that move the window."""
        own = self.bounds.stages[stage.name]
        copies = [self.bounds.extents[loop.name] for loop in own.vthreads]
        shape = [window.extent for window in stage.in_memory_order(own.windows)]
        swizzle = None
        if stage.layout:
            shape[-1] += stage.layout.padding
            swizzle = stage.layout.swizzle if stage.scope == "shared" else None
        whole = stage.definition.buffer
        return replace(whole, shape=(*copies, *shape), scope=stage.scope, swizzle=swizzle)

    def target(self, stage: Stage) -> ir.Load:
        """The cell that one iteration of the stage's loops writes."""
        axes = self.bounds.stages[stage.name].axes
        return self._in_buffer(substitute(stage.definition.target, axes))

    def in_loops(self, stage: Stage, expr: ir.Expr) -> ir.Expr:
        """A part of the stage's definition, in terms of its loops and of its producers' buffers."""
        over_loops = substitute(expr, self.bounds.stages[stage.name].axes)
        return rewrite(over_loops, lambda n: self._in_buffer(n) if isinstance(n, ir.Load) else n)

    def edge_guard(self, stage: Stage) -> ir.Expr:
        """That the cell lies inside the tensor. Past the edge, a window holds zeros.

        So an axis needs no guard if it only moves loads from other windows. But an mma adds up
        all that it is given, so the zeros must really be in what is copied for it.
        """
        feeds_intrinsic = any(reader.intrinsic for reader in self.state.consumers(stage.name))

        def reaches_outside(axis: str) -> bool:
            return any(
                load.buffer not in self.bounds.stages
                or not self.bounds.stages[load.buffer].windows[dimension].fitted
                for load in stage.definition.loads
                for dimension, index in enumerate(load.indices)
                if axis in index.variables
            )

        guards = self.bounds.stages[stage.name].edge_guards
        return ir.all_of(guards[a] for a in guards if feeds_intrinsic or reaches_outside(a))

    def _in_buffer(self, load: ir.Load) -> ir.Load:
        if (producer := self.state.producer(load.buffer)) is None:
            return load
        own = self.bounds.stages[producer.name]
        copies = [ir.Var(loop.name) for loop in own.vthreads]
        indices = list(map(self._in_window, load.indices, own.windows))
        return replace(load, indices=(*copies, *producer.in_memory_order(indices)))

    def _in_window(self, index: ir.Expr, window: Window) -> ir.Expr:
        """The terms of the window's start cancel. Only that of a quotient has to be subtracted."""
        if not window.fitted:
            return index
        form = self.bounds.form(index)
        moving = form.only(lambda atom, _: atom not in window.start.terms)
        moving -= window.start.only(lambda atom, _: atom not in form.terms)
        return replace(moving, offset=form.offset - window.start.offset).to_expr()

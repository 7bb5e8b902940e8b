"""What happens to a program between filling in its knobs and printing it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import permutations

from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import launch_shape
from cinnpy.ir.linear import Linear, linear
from cinnpy.ir.simplify import Facts, conjuncts, is_index, simplify_expr, simplify_stmt, slack
from cinnpy.ir.visitor import children, find, map_children, rewrite, substitute


def flatten(body: ir.Stmt, program: ir.Program) -> ir.Stmt:
    """One row-major index for each access."""
    lets: dict[str, ir.Expr] = {}
    for let in find(body, ir.Let):
        lets[let.var] = substitute(let.value, lets)
    buffers = [*program.buffers, *(node.buffer for node in find(body, ir.Allocate))]
    shapes = {buffer.name: buffer.shape for buffer in buffers}

    def rule(node: object) -> object:
        if not isinstance(node, ir.Load):
            return node
        address: ir.Expr = ir.ZERO
        for index, extent in zip(node.indices, shapes[node.buffer], strict=True):
            address = address * extent + index
        return replace(node, indices=(join_digits(substitute(address, lets)),))

    return rewrite(body, rule)


def join_digits(index: ir.Expr) -> ir.Expr:
    """x // 6 * 6 + x // 2 % 3 * 2 + x % 2 is x: a flat index undoes a fuse.

    It must come before the simplifier, which gives each digit a form of its own.
    """
    form = linear(index)
    digits = {atom: _digit(atom) for atom in form.terms}
    for (high, (top, stride, radix)), (low, (same, unit, base)) in permutations(digits.items(), 2):
        step = form.terms[low]
        if base and (same, unit * base, step * base) == (top, stride, form.terms[high]):
            joined = top // unit % (base * radix) if radix else top // unit
            rest = form - Linear({high: form.terms[high], low: step})
            return join_digits(rest.to_expr() + joined * step)
    return index


def _digit(atom: ir.Expr) -> tuple[ir.Expr, int, int | None]:
    """As top // stride % radix."""
    match atom:
        case ir.Binary("%", ir.Binary("//", top, ir.Const(int(stride))), ir.Const(int(radix))):
            return top, stride, radix
        case ir.Binary("%", top, ir.Const(int(radix))):
            return top, 1, radix
        case ir.Binary("//", top, ir.Const(int(stride))):
            return top, stride, None
    return atom, 1, None


def gather_axes(kernel: ir.Kernel) -> ir.Stmt:
    """One outermost loop for each GPU axis, named after it, in place of all the bound loops."""
    axes = {x.var: ir.Var(x.kind) for x in find(kernel, ir.For) if x.kind in ir.GPU_AXES}
    body = rewrite(kernel.body, lambda n: n.body if isinstance(n, ir.For) and n.var in axes else n)
    body = substitute(body, axes)
    for axis, extent in reversed([*launch_shape(kernel).items()]):
        body = ir.For(axis, extent, axis, body)
    return body


def inner_facts(stmt: ir.Stmt, facts: Facts) -> Facts:
    match stmt:
        case ir.For(var, ir.Const(1)):
            return facts.with_value(var, ir.ZERO)
        case ir.For(var, extent):
            return facts.in_loop(var, extent)
        case ir.Let(var, value):
            return facts.with_value(var, simplify_expr(value, facts))
    return facts


def map_statements(stmt: ir.Stmt, change: Callable[[ir.Stmt], ir.Stmt]) -> ir.Stmt:
    return map_children(stmt, lambda child: change(child) if isinstance(child, ir.Stmt) else child)


def with_facts(stmt: ir.Stmt, facts: Facts) -> Iterator[tuple[ir.Stmt, Facts]]:
    yield stmt, facts
    facts = inner_facts(stmt, facts)
    for child in children(stmt):
        if isinstance(child, ir.Stmt):
            yield from with_facts(child, facts)


def holds_throughout(condition: ir.Expr, loops: Mapping[str, ir.Expr]) -> ir.Expr | None:
    """The inequality at the worst iteration of these loops, if it is linear in them."""
    if condition.variables.isdisjoint(loops):
        return None if condition.is_data else condition
    if (form := slack(condition)) is None:
        return None
    worst = {}
    for atom, step in form.terms.items():
        if isinstance(atom, ir.Var) and atom.name in loops:
            worst[atom.name] = loops[atom.name] - 1 if step > 0 else ir.ZERO
        elif not atom.variables.isdisjoint(loops):
            return None
    return substitute(condition, worst)


def versioned(
    stmt: ir.Stmt, checks: Mapping[ir.Expr, ir.Expr], slow: ir.Stmt, facts: Facts
) -> ir.Stmt:
    """`stmt` without some conditions where their checks pass, and `slow` elsewhere."""
    fast = rewrite(
        stmt,
        lambda n: ir.TRUE if isinstance(n, ir.Binary) and n.dtype == "bool" and n in checks else n,
    )
    return simplify_stmt(ir.If(ir.all_of(checks.values()), fast, slow), facts)


def peel_edge_tiles(stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
    """Write out the first and the last tiles of a row that has guards at both of its ends.

    Their guards then depend on unrolled loops alone, so the compiler decides them:

    for i in range(4):                      for p in unroll(3): if 1 <= p: ...
        for p in unroll(3):                 for i in range(2):
            if 1 <= 3 * i + p < 11: ...         for p in unroll(3): ...
                                            for p in unroll(3): if p < 2: ...
    """
    match stmt:
        case ir.For(var, ir.Const(int(count)), "serial", body):
            tile = {x.var: x.extent for x in find(body, ir.For) if x.kind == "unroll"}
            guards = [c for node in find(body, ir.If) for c in conjuncts(node.condition)]
            checks = [holds_throughout(c, tile) for c in guards if c.variables & tile.keys()]
            own = ir.all_of(c for c in checks if c is not None and c.variables == {var})

            def at(position: ir.Expr) -> ir.Stmt:
                return substitute(body, {var: position})

            if count > 1 and simplify_expr(substitute(own, {var: ir.ZERO}), facts) == ir.FALSE:
                middle = ir.For(var, ir.Const(count - 2), "serial", at(ir.Var(var) + 1))
                tiles = [at(ir.ZERO), *[middle] * (count > 2), at(ir.Const(count - 1))]
                return simplify_stmt(ir.seq(tiles), facts)
    return map_statements(stmt, lambda child: peel_edge_tiles(child, inner_facts(stmt, facts)))


def version_tiles(stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
    """Give whole register tiles a copy of their loop that has no guards, apart from edge tiles."""
    if isinstance(stmt, ir.Allocate) or (isinstance(stmt, ir.For) and stmt.kind == "serial"):
        loops = find(stmt, ir.For)
        tile = {x.var: x.extent for x in loops if x.kind in ("unroll", "vector")}
        rolled = {x.var for x in loops} - set(tile)
        guards = [c for node in find(stmt, ir.If) for c in conjuncts(node.condition)]
        checks = {c: holds_throughout(c, tile) for c in guards if not c.variables.isdisjoint(tile)}
        known = {
            c: k for c, k in checks.items() if k is not None and rolled.isdisjoint(k.variables)
        }
        if rolled and checks and len(known) == len(checks):
            return versioned(stmt, known, stmt, facts)
    return map_statements(stmt, lambda child: version_tiles(child, inner_facts(stmt, facts)))


def shorten_loops(stmt: ir.Stmt) -> ir.Stmt:
    """A rolled loop that is all guard stops early instead."""
    match stmt := map_statements(stmt, shorten_loops):
        case ir.For(var, extent, "serial", ir.If(condition, then, ir.Seq(()))):
            form = slack(condition)
            if form and form.terms.get(ir.Var(var)) == 1:
                end = (linear(ir.Var(var) + 1) - form).to_expr()
                if var not in end.variables:
                    return ir.For(var, ir.binary("min", extent, end), "serial", then)
    return stmt


def mark_unrolled(stmt: ir.Stmt, limit: int) -> ir.Stmt:
    stmt = map_statements(stmt, lambda child: mark_unrolled(child, limit))
    if (
        isinstance(stmt, ir.For)
        and stmt.kind == "serial"
        and _steps(replace(stmt, kind="unroll")) <= limit
    ):
        return replace(stmt, kind="unroll")
    return stmt


def _steps(stmt: ir.Stmt) -> float:
    """The stores in straight-line code; infinite once there is a rolled loop."""
    match stmt:
        case ir.For(_, _, "vector") | ir.Store() | ir.Instruction():
            return 1
        case ir.For(_, ir.Const(extent), "unroll" | "vthread", body):
            return extent * _steps(body)
        case ir.For():
            return float("inf")
    return sum(_steps(child) for child in children(stmt) if isinstance(child, ir.Stmt))


def put_unrolled_terms_last(stmt: ir.Stmt) -> ir.Stmt:
    """Write x[8 * row + 4 * unrolled + k] as x[8 * row + k + 4 * unrolled].

    The compiler then sees one address with constant offsets. Otherwise GCC works out a base for
    each copy ahead of the loop over k, and runs out of registers to hold them.
    """
    loops = find(stmt, ir.For)
    if not loops or any(loop.kind not in ("unroll", "vector") for loop in loops):
        return map_statements(stmt, put_unrolled_terms_last)
    unrolled = {ir.Var(loop.var) for loop in loops if loop.kind == "unroll"}

    def reordered(node: object) -> object:
        if not (isinstance(node, ir.Load) and is_index(node.indices[0])):
            return node
        form = linear(node.indices[0])
        last = form.only(lambda atom, _: atom in unrolled)
        if not last.terms or last.terms == form.terms:
            return node
        return replace(node, indices=((form - last).to_expr() + last.to_expr(),))

    return rewrite(stmt, reordered)


def let_names(body: ir.Stmt) -> dict[ir.Expr, str]:
    """What the values of the Lets will look like once the simplifier has inlined them."""
    lets = [(s, facts) for s, facts in with_facts(body, Facts()) if isinstance(s, ir.Let)]
    return {simplify_expr(let.value, facts): let.var for let, facts in reversed(lets)}


def name_divisions(
    stmt: ir.Stmt, names: Mapping[ir.Expr, str], outer: frozenset[str] = frozenset()
) -> ir.Stmt:
    """Work out each quotient and remainder once, in the outermost loop that can."""
    if not isinstance(stmt, ir.For):
        return map_statements(stmt, lambda child: name_divisions(child, names, outer))
    if stmt.kind == "vector":
        return stmt
    known = outer | {stmt.var}
    found: dict[ir.Expr, str] = {}

    def lift(node: ir.Stmt | ir.Expr) -> ir.Stmt | ir.Expr:
        if isinstance(node, ir.Expr) and stmt.var not in node.variables:
            return node
        if isinstance(node, ir.Binary) and node.op in ("//", "%") and is_index(node):
            if node.variables <= known:
                label = names.get(node, ".t")
                return ir.Var(found.setdefault(node, f"{label}#{stmt.var}#{len(found)}"))
        return map_children(node, lift)

    body = name_divisions(map_children(stmt, lift).body, names, known | set(found.values()))
    for value, name in reversed(found.items()):
        body = ir.Let(name, value, body)
    return replace(stmt, body=body)


def needs_wide_indices(body: ir.Stmt) -> bool:
    """Whether any index, or any step on the way to one, might not fit in 32 bits."""

    def reach(expr: ir.Expr, facts: Facts) -> float:
        inner = [reach(operand, facts) for operand in expr.operands]
        if not is_index(expr):
            return max(inner, default=0)
        if isinstance(expr, ir.Binary) and expr.op in ("+", "-"):
            return inner[0] + inner[1]
        return max(*map(abs, facts.bounds(expr)), *inner)

    return any(
        reach(child, facts) >= 2**31
        for stmt, facts in with_facts(body, Facts())
        for child in children(stmt)
        if isinstance(child, ir.Expr)
    )

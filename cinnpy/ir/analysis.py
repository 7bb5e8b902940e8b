"""Questions about programs: what they touch, how they launch, how much memory they hold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import BYTES, is_half
from cinnpy.ir.printer import show
from cinnpy.ir.serial import digest
from cinnpy.ir.visitor import Node, children, find, rewrite, walk

HUGE_TREE = 10_000  # In nodes. Stored tasks are named by their keys, so this must not change.


@dataclass(frozen=True)
class Region:
    """A buffer, and for each of its dimensions the loops that the index depends on."""

    buffer: str
    loops: tuple[tuple[tuple[str, ir.Expr], ...], ...]

    @property
    def variables(self) -> set[str]:
        return {name for dimension in self.loops for name, _ in dimension}

    def __str__(self) -> str:
        dimensions = ("+".join(f"{v}(0:{show(n)})" for v, n in d) or "_" for d in self.loops)
        return f"{self.buffer}[{', '.join(dimensions)}]"


def regions(stmt: ir.Stmt) -> tuple[list[Region], list[Region]]:
    """The regions read and those written, in program order, with repeats."""
    extents = {loop.var: loop.extent for loop in find(stmt, ir.For)}
    sources = {name: {name} for name in extents}
    for let in find(stmt, ir.Let):
        sources[let.var] = set().union(*(sources.get(v, ()) for v in let.value.variables))

    def region(access: ir.Load) -> Region:
        used = [set().union(*(sources.get(v, ()) for v in i.variables)) for i in access.indices]
        loops = tuple(tuple(item for item in extents.items() if item[0] in u) for u in used)
        return Region(access.buffer, loops)

    stores = find(stmt, ir.Store)
    reads = [region(load) for store in stores for load in find(store.value, ir.Load)]
    return reads, [region(store.target) for store in stores]


def needs_multi_level_tiling(stmt: ir.Stmt) -> bool:
    """Whether a nest that writes one region reads some element for several of its outputs."""
    reads, writes = regions(stmt)
    if len(set(writes)) != 1:
        return False
    written = writes[0]
    return any(written.variables - r.variables for r in reads if r.buffer != written.buffer)


def contains(node: Node, *kinds: type) -> bool:
    return any(isinstance(inner, kinds) for inner in walk(node))


def output_names(programs: Iterable[ir.Program]) -> set[str]:
    return {buffer.name for program in programs for buffer in program.outputs}


def rebuild(program: ir.Program, kernels: Iterable[ir.Kernel]) -> ir.Program:
    """The same function around new bodies. It keeps the temporaries that they still need."""
    kernels = tuple(kernels)
    written = {store.target.buffer for k in kernels for store in find(k, ir.Store)}
    allocated = {node.buffer.name for k in kernels for node in find(k, ir.Allocate)}
    temporaries = tuple(b for b in program.temporaries if b.name in written - allocated)
    return replace(program, kernels=kernels, temporaries=temporaries)


@lru_cache(maxsize=256)
def launch_shape(kernel: ir.Kernel) -> Mapping[str, ir.Expr]:
    """The extent of each of the six GPU axes."""
    bound = {loop.kind: loop.extent for loop in reversed(find(kernel, ir.For))}
    return {axis: bound.get(axis, ir.ONE) for axis in ir.GPU_AXES}


def size_in_bytes(buffer: ir.Buffer) -> ir.Expr:
    """Of all of its slots."""
    slots = ir.ONE if buffer.slots is None else buffer.slots
    return ir.product(buffer.shape) * BYTES[buffer.dtype] * slots


def row_bytes(buffer: ir.Buffer) -> ir.Expr:
    """Of its last dimension, for the largest dynamic sizes."""
    return largest(buffer.shape[-1]) * BYTES[buffer.dtype]


def plain_copy(value: ir.Expr) -> tuple[ir.Load, ir.Expr] | None:
    """If the value is a cell's own bits under some condition, and else zero: those two."""
    match value:
        case ir.Load():
            return value, ir.TRUE
        case ir.Select(condition, then, ir.Const(zero)) if repr(zero) in ("0", "0.0"):
            if not condition.is_data and (inner := plain_copy(then)):
                return inner[0], condition & inner[1]
        case ir.Cast(dtype, ir.Select(condition, ir.Cast("float32", then), ir.Const() as zero)):
            if then.dtype == dtype and is_half(dtype):  # Widened, chosen, and narrowed again.
                return plain_copy(ir.Select(condition, then, zero))
    return None


def allocations(kernel: ir.Kernel, scope: str) -> list[ir.Buffer]:
    found = {node.buffer.name: node.buffer for node in find(kernel, ir.Allocate)}
    return [buffer for buffer in found.values() if buffer.scope == scope]


@lru_cache(maxsize=256)
def allocated_bytes(kernel: ir.Kernel, scope: str) -> ir.Expr:
    """Before alignment, and for the largest dynamic sizes.

    A thread's local bytes include its share of its warp's.
    """
    own = largest(sum(map(size_in_bytes, allocations(kernel, scope)), ir.ZERO))
    return own + allocated_bytes(kernel, "warp") // ir.WARP_LANES if scope == "local" else own


@lru_cache(maxsize=256)
def shared_layout(kernel: ir.Kernel) -> tuple[Mapping[str, ir.Expr], ir.Expr]:
    """Each shared buffer's offset, aligned for 16-byte vectors, and the bytes to launch with."""
    offsets: dict[str, ir.Expr] = {}
    end: ir.Expr = ir.ZERO
    for buffer in allocations(kernel, "shared"):
        offsets[buffer.name] = ir.ceil_div(end, 16) * 16
        end = offsets[buffer.name] + largest(size_in_bytes(buffer))
    return offsets, end


def largest(extent: ir.Expr) -> ir.Expr:
    """An extent at the top of its sizes' ranges. Extents never shrink as a size grows."""
    return rewrite(extent, lambda n: ir.Const(n.high) if isinstance(n, ir.Size) else n)


def dynamic_sizes(buffers: Iterable[ir.Buffer]) -> tuple[ir.Size, ...]:
    """In the order in which the compiled code takes them."""
    return tuple(dict.fromkeys(size for buffer in buffers for size in find(buffer, ir.Size)))


def structural_key(nodes: Iterable[Node]) -> str:
    """A hash that ignores what buffers, loops and knobs are called."""
    numbers: dict[tuple[str, str], int] = {}
    tokens: list[object] = []
    for node in (inner for top in nodes for inner in _as_written(top)):
        rest: list[object]
        match node:
            case int():
                space, name, rest = "", "", [node]
            case ir.Buffer(name, shape, dtype, scope):
                space, rest = "buffer", [len(shape), dtype, scope]
                rest += [x for x in ("swizzle", "slots") if getattr(node, x) is not None]
            case ir.Load(name, indices):
                space, rest = "buffer", [len(indices)]
            case ir.For(name, _, kind):
                space, rest = "var", [kind]
            case ir.Var(name) | ir.Let(name):
                space, rest = "var", []
            case ir.Knob(name, low) | ir.Size(name, low):
                space, rest = "number", [low, getattr(node, "high", None)]
            case ir.Reduce(op, axes):
                space = name = ""
                rest = [op, *(numbers.setdefault(("var", v), len(numbers)) for v, _ in axes)]
            case ir.Const(value, dtype):
                space, name, rest = "", "", [value + 0, dtype]
            case ir.Binary(op) | ir.Call(op) | ir.Cast(op) | ir.AllReduce(op) | ir.Intrinsic(op):
                space, name, rest = "", "", [op]
            case ir.Seq(statements):
                space, name, rest = "", "", [len(statements)]
            case ir.Select() | ir.If() | ir.Store() | ir.Allocate() | ir.Barrier():
                space, name, rest = "", "", []
            case ir.Pipeline() | ir.Kernel():
                space, name, rest = "", "", []
            case _:
                ir.unknown(node)
        tokens += [type(node).__name__, numbers.setdefault((space, name), len(numbers)), *rest]
    return digest(repr(tokens))


def _as_written(node: Node) -> Iterator[Node | int]:
    """Parents first, with every repeat. A huge expression that repeats is given by its number."""
    huge: dict[ir.Expr, int] = {}
    stack = [node]
    while stack:
        top = stack.pop()
        if isinstance(top, ir.Expr) and top.is_data and top.tree_size > HUGE_TREE:
            if top in huge:
                yield huge[top]
                continue
            huge[top] = len(huge)
        yield top
        stack.extend(reversed(list(children(top))))


def clamped(index: ir.Expr, extent: ir.Expr) -> ir.Expr:
    """The nearest index that lies inside an axis of this extent."""
    return ir.Binary("max", ir.Binary("min", index, extent - 1), ir.ZERO)


def is_clamped(index: ir.Expr, extent: ir.Expr) -> bool:
    """Whether it has the form that `clamped` gives."""
    match index:
        case ir.Binary("max", ir.Binary("min", inner, _), _):
            return index == clamped(inner, extent)
    return False


def is_gathered(load: ir.Load) -> bool:
    """Whether the cell that it reads depends on data."""
    return any(index.reads_memory for index in load.indices)

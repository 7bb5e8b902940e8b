"""An unscheduled TIR function, as a workload.

Such a function is a row of loop nests with one *block* in each, and each block is a stage:

    for i, j, k in grid(8, 8, 4):
        with block("matmul"):
            vi, vj, vk = axis.remap("SSR", [i, j, k])
            with init():
                c[vi, vj] = 0
            c[vi, vj] = c[vi, vj] + a[vi, vk] * b[vk, vj]

    matmul[vi, vj] = sum(a[vi, vk] * b[vk, vj] for vk in range(4))

A block may hold several reductions of one kind, such as a sum and a sum of squares. They become one
stage with one more axis, so that they still share their loops.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cinnpy.bridges.tvm.metaschedule.expressions import Expressions
from cinnpy.bridges.tvm.metaschedule.graph import Node, refusing_damage
from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import arithmetic_type, check_dtype, float_limits, integer_range, is_float
from cinnpy.ir.serial import unique_name
from cinnpy.workloads import Definition, Workload
from cinnpy.workloads.definition import static_shape
from cinnpy.workloads.indices import settle_indices
from cinnpy.workloads.values import Value

MOST_BLOCKS, MOST_LOOPS = 256, 32
SPATIAL_AXIS, REDUCTION_AXIS = 0, 2  # TIR's numbers for them.
REDUCTIONS = {"Add": "sum", "Mul": "prod", "Max": "max", "Min": "min"}
STACKED_AXIS = "which"


@dataclass(frozen=True)
class Block:
    """One of TVM's blocks. Loops and tensors go by our names."""

    name: str  # TVM's.
    stage: str
    axes: tuple[str, ...]  # In the order of the block's own variables.
    loops: tuple[str, ...]  # All that are around it, the outermost first.
    reads: tuple[str, ...]  # In TVM's order, by which a trace counts them.


@dataclass(frozen=True)
class Function:
    """A workload, with the names by which a trace refers to its blocks and buffers."""

    workload: Workload
    blocks: tuple[Block, ...]
    buffer_names: dict[str, str]  # TVM's name for each of our tensors.


def read_function(graph: str | bytes) -> Function:
    """Read the JSON of a module that holds one function."""
    with refusing_damage("workload"):
        functions = Node.root_of(graph)["functions"].items[1::2]
        if len(functions) != 1 or functions[0].kind != "PrimFunc":
            raise InputError("a workload must be a module of one TIR function")
        return _FunctionReader(functions[0]).read()


def _statements(body: Node) -> Iterator[Node]:
    """Yield a body's statements, with sequences flattened and each Let before its own body."""
    seen, pending = set(), [body]
    while pending:
        if (node := pending.pop()) in seen:
            raise InputError("damaged graph: a statement contains itself, or stands twice")
        seen.add(node)
        if node.kind == "SeqStmt":
            pending += reversed(node["seq"].items)
            continue
        yield node
        if node.kind == "LetStmt":
            pending.append(node["body"])


def _loop_nest(statement: Node) -> tuple[list[Node], Node]:
    """Return a nest's loops, and the BlockRealize inside them."""
    loops: list[Node] = []
    while statement.kind == "For":
        if len(loops) == MOST_LOOPS:
            raise InputError(f"more than {MOST_LOOPS} loops are nested, or one contains itself")
        loops.append(statement)
        statement = statement["body"]
    if statement.kind != "BlockRealize" or statement["predicate"].kind != "IntImm":
        raise InputError("the workload is scheduled already, or is not one block to a loop nest")
    return loops, statement


def _plain(name: str) -> str:
    """Return a name of only letters, digits and underscores, since a loop is called STAGE.AXIS."""
    return re.sub(r"\W", "_", name)[:64] or "t"


def _buffer(node: Node, name: str) -> ir.Buffer:
    shape = (node if "shape" in node else node["ty"])["shape"].items
    return ir.Buffer(name, tuple(ir.Const(n.integer) for n in shape), check_dtype(node.dtype))


class _FunctionReader:
    def __init__(self, function: Node) -> None:
        self.function = function
        self.tensors: dict[Node, ir.Buffer] = {}
        self.stacked: dict[Node, int] = {}  # The buffers that are one slice of a tensor.
        self.buffer_names: dict[str, str] = {}

    def read(self) -> Function:
        root = self.function["body"]
        if root.kind == "BlockRealize" and root["block"]["name_hint"].text == "root":
            root = root["block"]["body"]
        statements = list(_statements(root))
        if len(statements) > MOST_BLOCKS:
            raise InputError(f"the workload has more than {MOST_BLOCKS} blocks")
        nests = [_loop_nest(statement) for statement in statements]
        written = {store["buffer"] for _, use in nests for store in _stores(use["block"]["body"])}
        parameters = self.parameters()
        inputs = [self.declare([p], p["name"].text) for p in parameters if p not in written]
        stages, blocks = zip(*(self.block(*nest) for nest in nests), strict=True)
        if any(parameter in self.stacked for parameter in parameters):
            raise InputError("one block reduces into several of the workload's results")
        outputs = tuple(self.tensors[p].name for p in parameters if p in written)
        work = Workload(_label(inputs, stages), tuple(inputs), stages, outputs)
        return Function(work, blocks, self.buffer_names)

    def parameters(self) -> list[Node]:
        parameters = self.function["params"].items
        if "buffer_map" not in self.function:
            return parameters
        pairs = self.function["buffer_map"].items
        buffer_of = dict(zip(pairs[::2], pairs[1::2], strict=True))
        return [buffer_of[handle] for handle in parameters if handle in buffer_of]

    def declare(self, buffers: Sequence[Node], name: str) -> ir.Buffer:
        """Declare one tensor for these buffers. Several are stacked along a last axis."""
        if any(buffer in self.tensors for buffer in buffers):
            raise InputError("two of the workload's blocks write to one buffer")
        tensor = _buffer(buffers[0], unique_name(_plain(name), self.buffer_names))
        if any(_buffer(other, tensor.name) != tensor for other in buffers[1:]):
            raise InputError("one block writes results of several types, as an argmax does")
        if len(buffers) > 1:
            tensor = replace(tensor, shape=(*tensor.shape, ir.Const(len(buffers))))
            self.stacked |= {buffer: number for number, buffer in enumerate(buffers)}
        self.tensors |= dict.fromkeys(buffers, tensor)
        self.buffer_names[tensor.name] = buffers[0]["name"].text
        return tensor

    def cell(self, buffer: Node, indices: Sequence[ir.Expr]) -> ir.Load:
        if buffer not in self.tensors:
            raise InputError("the workload reads a buffer that is neither an input nor computed")
        if buffer in self.stacked:
            indices = [*indices, ir.Const(self.stacked[buffer])]
        return ir.Load(self.tensors[buffer].name, tuple(indices), self.tensors[buffer].dtype)

    def block(self, loops: list[Node], use: Node) -> tuple[Definition, Block]:
        block, reader = use["block"], Expressions(self.cell)
        stores = _stores(block["body"])
        tensor = self.declare([store["buffer"] for store in stores], block["name_hint"].text)

        axes = _axes(block)
        names = {variable: axis.name for variable, axis in axes.items()}
        reader.known |= {variable: Value(ir.Var(name)) for variable, name in names.items()}
        spatial = _written_axes(stores, axes, tensor)
        reduced = tuple((a.name, ir.Const(a.extent)) for a in axes.values() if a.reduces)
        if reduced:
            body: ir.Expr = _reduction(block, reduced, tensor.dtype, reader)
        else:
            body = _stacked([reader.read(value).expr for value in _stored_values(block, reader)])
        definition = settle_indices(Definition(tensor, spatial, body))

        def loop(axis: str) -> str:
            return f"{tensor.name}.{axis}"

        regions = [region.first("buffer", "source") for region in block["reads"].items]
        return definition, Block(
            name=block["name_hint"].text,
            stage=tensor.name,
            axes=tuple(map(loop, names.values())),
            loops=tuple(map(loop, _axes_of_loops(loops, use, list(axes.values())))),
            reads=tuple(self.tensors[buffer].name for buffer in regions),
        )


@dataclass(frozen=True)
class _Axis:
    name: str
    extent: int
    reduces: bool


def _axes(block: Node) -> dict[Node, _Axis]:
    """Return a block's axes, keyed by their variables."""
    axes: dict[Node, _Axis] = {}
    for each in block["iter_vars"].items:
        variable, kind = each["var"], int(each.value("iter_type"))
        if kind not in (SPATIAL_AXIS, REDUCTION_AXIS) or each["dom"]["min"].integer != 0:
            raise InputError("a block has an axis that neither spans its result nor reduces")
        name = _plain(variable.first("name", "name_hint").text.removeprefix("v_"))
        taken = [STACKED_AXIS, *(axis.name for axis in axes.values())]
        extent = each["dom"]["extent"].integer
        axes[variable] = _Axis(unique_name(name, taken), extent, kind == REDUCTION_AXIS)
    return axes


def _axes_of_loops(loops: list[Node], use: Node, axes: list[_Axis]) -> list[str]:
    """Return the axis that each loop runs over. TIR may bind an axis of extent 1 to 0 instead."""
    bound = dict(zip(use["iter_values"].items, axes, strict=True))
    variables = [loop["loop_var"] for loop in loops]
    free = [axis for axis in axes if axis not in map(bound.get, variables)]
    if any(axis.extent != 1 for axis in free):
        raise InputError("the workload is scheduled already: an axis is not simply a loop")
    found = []
    for number, (loop, variable) in enumerate(zip(loops, variables, strict=True)):
        axis = bound.get(variable) or (free.pop(0) if free else _Axis(f"#{number}", 1, False))
        if loop["extent"].integer != axis.extent:
            raise InputError("the workload has a loop that is not as long as its axis")
        found.append(axis.name)
    return found


def _written_axes(
    stores: list[Node], axes: dict[Node, _Axis], tensor: ir.Buffer
) -> tuple[str, ...]:
    """Return the axis along each of the tensor's dimensions."""
    indices = stores[0]["indices"].items
    names: list[str] = []
    spatial = {variable: axis for variable, axis in axes.items() if not axis.reduces}
    unused = [axis for variable, axis in spatial.items() if variable not in indices]
    for index, extent in zip(indices, static_shape(tensor), strict=False):
        axis = spatial.get(index) or (
            unused.pop(0) if unused else _Axis(f"d{len(names)}", 1, False)
        )
        if axis.extent != extent or (index not in spatial and extent != 1):
            raise InputError(f"{tensor.name} is not written cell by cell, at its block's own axes")
        names.append(axis.name)
    if any(axis.extent != 1 for axis in unused):
        raise InputError(f"{tensor.name} has a cell that is written more than once")
    return (*names, STACKED_AXIS) if len(stores) > 1 else tuple(names)


def _stores(body: Node) -> list[Node]:
    statements = list(_statements(body))
    for statement in statements:
        if statement.kind not in ("BufferStore", "LetStmt", "Bind"):
            raise InputError(f"a block has a statement of the kind {statement.kind[:40]}")
    return [statement for statement in statements if statement.kind == "BufferStore"]


def _stored_values(block: Node, reader: Expressions) -> list[Node]:
    """Return the value that each store writes, looked up if a Let has given it a name."""
    lets = {s["var"]: s["value"] for s in _statements(block["body"]) if s.kind != "BufferStore"}
    for variable, value in lets.items():
        reader.known[variable] = reader.read(value)
    return [lets.get(store["value"], store["value"]) for store in _stores(block["body"])]


def _reduction(
    block: Node, axes: tuple[tuple[str, ir.Expr], ...], dtype: str, reader: Expressions
) -> ir.Reduce:
    """Read a reduction from an update such as `c[i] = c[i] + term`."""
    if block["init"].kind == "None":
        raise InputError("a reduction has no init")
    updates = _stored_values(block, reader)
    op = REDUCTIONS.get(updates[0].kind)
    if op is None or any(update.kind != updates[0].kind for update in updates):
        raise InputError("a reduction is not a plain sum, product, max or min")
    for start in _stores(block["init"]):
        if not _is_identity(reader.read(start["value"]).expr, op, dtype):
            raise InputError(f"a {op} starts from a value that would change it")
    terms = []
    for store, update in zip(_stores(block["body"]), updates, strict=True):
        total, term = update["a"], update["b"]
        if not _loads(total, store["buffer"]):
            total, term = term, total
        if not _loads(total, store["buffer"]):
            raise InputError("a reduction is not a plain sum, product, max or min")
        terms.append(ir.cast(reader.read(term).expr, arithmetic_type(dtype)))
    return ir.Reduce(op, axes, _stacked(terms))


def _loads(node: Node, buffer: Node) -> bool:
    return node.kind == "BufferLoad" and node.first("buffer", "source") == buffer


def _is_identity(start: ir.Expr, op: str, dtype: str) -> bool:
    """Return whether `start` leaves a reduction unchanged.

    TVM starts a max from the lowest finite number, which older files round.
    """
    if not isinstance(start, ir.Const):
        return False
    if op in ("sum", "prod"):
        return start.value == ir.identity(op, "float32").value
    highest = float(float_limits(dtype).max) if is_float(dtype) else integer_range(dtype)[1]
    return (-start.value if op == "max" else start.value) >= 0.99 * highest


def _stacked(values: list[ir.Expr]) -> ir.Expr:
    """Return one expression that selects each of these values by the stacked axis."""
    *earlier, result = values
    for number, value in reversed(list(enumerate(earlier))):
        result = ir.Select(ir.binary("==", ir.Var(STACKED_AXIS), number), value, result)
    return result


def _label(inputs: Sequence[ir.Buffer], stages: Sequence[Definition]) -> str:
    """Name a workload after its heaviest stage and its inputs' shapes. A database has no names."""

    def terms(stage: Definition) -> int:
        return math.prod(n.value for _, n in stage.all_axes)  # type: ignore[attr-defined]

    shapes = [f"{b.name}={'x'.join(map(str, static_shape(b))) or 1}" for b in inputs]
    return f"tvm_{max(reversed(stages), key=terms).name}:{','.join(shapes)}"

"""Deals a warp's buffers out to its lanes, and turns each intrinsic into one lane's instruction.

Tensor cores fix which lane holds which cell. A buffer is cut into tiles of 8 x 8, and each lane
holds a pair of neighbours from every tile:

    columns    0 1   2 3   4 5   6 7
    row 0       0     1     2     3         the lane
    row 1       4     5     6     7
    ...
    row 7      28    29    30    31

So sums[16, 8] becomes a local float32[2, 1, 2]: tile row, tile column, and place in the pair. Two
16-bit cells share a register, so left[16, 16] becomes int32[2, 2].
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

from cinnpy.codegen.passes import inner_facts, join_digits, map_statements
from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import is_half
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.linear import linear
from cinnpy.ir.simplify import Facts, simplify_expr
from cinnpy.ir.visitor import find, rewrite, substitute

TILE, PAIR = 8, 2
LANE = ir.Var("threadIdx.x")
PTX_TYPES = {"float16": "f16", "bfloat16": "bf16"}
Corner = tuple[int, int]  # The first row and column of a tile.


def deal_out_fragments(body: ir.Stmt) -> ir.Stmt:
    """The GPU axes must have been gathered, and the indices not yet flattened."""
    buffers = {node.buffer.name: node.buffer for node in find(body, ir.Allocate)}
    if all(buffer.scope != "warp" for buffer in buffers.values()):
        return body
    products = [_Tiles.of(node) for node in find(body, ir.Intrinsic) if node.name == "mma"]
    lefts = {each.factors[0].buffer for each in products}

    def visit(stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
        match stmt:
            case ir.Intrinsic("fill"):
                return _fill(_Tiles.of(stmt))
            case ir.Intrinsic("mma"):
                return _mma(_Tiles.of(stmt))
            case ir.Intrinsic("ldmatrix"):
                tiles = _Tiles.of(stmt)
                return _ldmatrix(tiles, tiles.store.target.buffer in lefts, buffers, facts)
            case ir.Store():
                return rewrite(stmt, lambda node: _own_cell(node, buffers, facts))
            case ir.Allocate(buffer, inner) if buffer.scope == "warp":
                return ir.Allocate(_lane_share(buffer), visit(inner, facts))
        return map_statements(stmt, lambda child: visit(child, inner_facts(stmt, facts)))

    return visit(body, Facts())


@dataclass(frozen=True)
class _Tiles:
    """An intrinsic's body: loops over a fragment's rows and columns, around one store."""

    loops: list[ir.For]
    store: ir.Store

    @staticmethod
    def of(intrinsic: ir.Intrinsic) -> "_Tiles":
        return _Tiles(find(intrinsic, ir.For), find(intrinsic, ir.Store)[0])

    @property
    def factors(self) -> list[ir.Load]:
        return [x for x in find(self.store.value, ir.Load) if x != self.store.target]

    def corners(self, down_first: bool) -> list[Corner]:
        """Of the tiles that the store writes, column by column or row by row."""
        rows, columns = (range(0, Evaluator({})(x.extent), TILE) for x in self.loops[:2])
        if down_first:
            return [(row, column) for column in columns for row in rows]
        return list(product(rows, columns))

    def at(self, access: ir.Load, *position: ir.Operand) -> ir.Load:
        """The cell that an access is of, when the loops have these values."""
        values = zip(self.loops, position, strict=False)
        return substitute(access, {loop.var: ir.as_expr(value) for loop, value in values})

    def written(self, down_first: bool) -> list[ir.Load]:
        """This lane's registers of the cells that the store writes."""
        target = self.store.target
        places = range(1 if is_half(target.dtype) else PAIR)
        corners = self.corners(down_first)
        return [_register(self.at(target, r, c + place)) for r, c in corners for place in places]


def _fill(tiles: _Tiles) -> ir.Stmt:
    return ir.seq(ir.Store(cell, tiles.store.value) for cell in tiles.written(down_first=True))


def _mma(tiles: _Tiles) -> ir.Stmt:
    left, right = tiles.factors
    a = [_register(tiles.at(left, row, 0, k)) for k in (0, TILE) for row in (0, TILE)]
    b = [_register(tiles.at(right, 0, 0, k)) for k in (0, TILE)]
    factor = PTX_TYPES[left.dtype]
    opcode = f"mma.sync.aligned.m16n8k16.row.col.f32.{factor}.{factor}.f32"
    return ir.Instruction(opcode, (*tiles.written(down_first=True), *a, *b))


def _ldmatrix(
    tiles: _Tiles, down_first: bool, buffers: Mapping[str, ir.Buffer], facts: Facts
) -> ir.Stmt:
    """Lanes 0 to 7 each point at one row of the first tile, 8 to 15 at the second's, and so on.

    The tiles go in the order in which mma takes them, which saves moves between registers. The
    last operand is an offset in bytes, for a pipeline's slot.
    """
    (source,) = tiles.factors
    rows, columns = (Evaluator({})(loop.extent) // TILE for loop in tiles.loops)
    tile, line = LANE // TILE % (rows * columns), LANE % TILE
    row, column = (tile % rows, tile // rows) if down_first else (tile // columns, tile % columns)
    is_transposed = tiles.loops[0].var in source.indices[-1].variables
    if is_transposed:
        start = tiles.at(source, row * TILE, column * TILE + line)
    else:
        start = tiles.at(source, row * TILE + line, column * TILE)
    for cells in (start.indices[-1], buffers[source.buffer].shape[-1]):
        form = linear(simplify_expr(cells, facts))
        if any(step % TILE for step in (form.offset, *form.terms.values())):
            raise ScheduleError(f"ldmatrix needs the rows of {source.buffer} aligned to 16 bytes")
    opcode = f"ldmatrix.sync.aligned.m8n8.x{rows * columns}{'.trans' if is_transposed else ''}"
    return ir.Instruction(f"{opcode}.shared.b16", (*tiles.written(down_first), start, ir.ZERO))


def _lane_share(buffer: ir.Buffer) -> ir.Buffer:
    if len(buffer.shape) < 2:
        raise ScheduleError(f"{buffer.name} must be a matrix to lie in a warp's registers")
    *others, rows, columns = buffer.shape
    shape = (*others, ir.ceil_div(rows, TILE), ir.ceil_div(columns, TILE))
    if is_half(buffer.dtype):
        return ir.Buffer(buffer.name, shape, "int32", "local")
    return ir.Buffer(buffer.name, (*shape, ir.Const(PAIR)), buffer.dtype, "local")


def _register(cell: ir.Load) -> ir.Load:
    """Where a cell is, in the lane that holds it."""
    *others, row, column = cell.indices
    tile = (*others, row // TILE, column // TILE)
    if is_half(cell.dtype):
        return ir.Load(cell.buffer, tile, "int32")
    return replace(cell, indices=(*tile, column % PAIR))


def _own_cell(node: object, buffers: Mapping[str, ir.Buffer], facts: Facts) -> object:
    """Ordinary code, such as an epilogue, may use the cells that its own lane holds."""
    if not isinstance(node, ir.Load) or node.buffer not in buffers:
        return node
    if buffers[node.buffer].scope != "warp":
        return node
    *_, row, column = node.indices
    holder = row % TILE * (TILE // PAIR) + column % TILE // PAIR
    holder = simplify_expr(join_digits(simplify_expr(holder, facts)), facts)
    if holder != LANE or is_half(node.dtype):
        raise ScheduleError(
            f"a lane can use only its own cells of {node.buffer}, which must not be 16-bit: "
            "in each tile of 8 x 8, those in row lane // 4 and from column lane % 4 * 2"
        )
    return _register(node)

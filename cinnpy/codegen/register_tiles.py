"""Finds the multiply-adds of register tiles that only just fit AVX2's 16 registers.

A tile of 6 x 16 floats takes 15: twelve sums, two vectors of weights and one broadcast cell. Left
to itself, GCC then often reads the weights again for every row, or keeps a sum in memory, which
costs up to a third of the speed. So these steps are printed as the instruction itself, with all of
its operands in registers.
"""

import math
from collections.abc import Iterator

from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import find
from cinnpy.targets import Target

LANES, REGISTERS = 8, 16
FEWEST_SUMS = 8  # A smaller tile leaves the compiler registers to spare.
MULTIPLY_ADD = """\
static inline f32x8 multiply_add(f32x8 sum, f32x8 a, f32x8 b) {
#if defined(__x86_64__) && defined(__FMA__)
  __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));  // All three stay in registers.
  return sum;
#else
  return sum + a * b;
#endif
}"""


def tile_steps(body: ir.Stmt, target: Target) -> Iterator[ir.Store]:
    """Yield each `tile[...] += cell * vector` whose tile and operands can all stay in registers."""
    if (target.lanes("float32"), target.max_registers) != (LANES, REGISTERS):
        return
    for tile in find(body, ir.Allocate):
        cells = ir.product(tile.buffer.shape)
        if tile.buffer.dtype != "float32" or not isinstance(cells, ir.Const):
            continue
        loops, sums = find(tile, ir.For), cells.value // LANES
        unrolled = {x.var: x.extent for x in loops if x.kind == "unroll"}
        rolled = {x.var for x in loops if x.kind not in ("unroll", "vector")}
        # A tile that a rolled loop indexes lies in memory.
        if sums < FEWEST_SUMS or any(
            x.buffer == tile.buffer.name and x.variables & rolled for x in find(tile, ir.Load)
        ):
            continue
        for loop in loops:
            match loop:
                case ir.For(lane, ir.Const(8), "vector", ir.Store(total, value) as step):
                    vector = _vector_factor(total, value, lane)
                case _:
                    continue
            if vector is not None and total.buffer == tile.buffer.name:
                across = [unrolled[x] for x in vector.variables & total.variables & unrolled.keys()]
                vectors = math.prod(x.value if isinstance(x, ir.Const) else sums for x in across)
                if sums + vectors + 1 <= REGISTERS:
                    yield step


def _vector_factor(total: ir.Load, value: ir.Expr, lane: str) -> ir.Load | None:
    """Return the vector, if the value is `total + cell * vector`."""
    match value:
        case ir.Binary("+", same, ir.Binary("*", ir.Load() as cell, ir.Load() as vector)):
            if same == total and lane not in cell.variables and lane in vector.variables:
                return vector
    return None

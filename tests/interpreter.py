"""The reference evaluator for programs: slow, strict, and the definition of what they mean.

All GPU threads run in lockstep as the lanes of NumPy arrays. That cannot show a race; the
emulator in `cinnpy.measure` does.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import launch_shape
from cinnpy.ir.dtypes import is_float, numpy_dtype
from cinnpy.ir.evaluate import Evaluator, apply
from cinnpy.ir.printer import show
from cinnpy.ir.visitor import specialise


def interpret(
    program: ir.Program, inputs: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], Counter[str]]:
    """The outputs, NaN where nothing was written, and the float operations that were run."""
    program = specialise(program, {})
    memory = {buffer.name: _fresh(buffer, 1) for buffer in program.buffers}
    for buffer, array in zip(program.inputs, inputs, strict=True):
        memory[buffer.name][0] = array
    operations = Counter[str]()
    with np.errstate(all="ignore"):
        for kernel in program.kernels:
            launch = _Launch(kernel, memory, operations)
            launch.run(kernel.body, np.ones(launch.lanes, bool))
    return [memory[buffer.name][0] for buffer in program.outputs], operations


def _fresh(buffer: ir.Buffer, copies: int) -> np.ndarray:
    shape = (copies, *map(Evaluator({}), buffer.shape))
    return np.full(shape, np.nan if is_float(buffer.dtype) else 77, numpy_dtype(buffer.dtype))


class _Launch:
    def __init__(self, kernel: ir.Kernel, memory: dict, operations: Counter[str]) -> None:
        shape = {axis: Evaluator({})(extent) for axis, extent in launch_shape(kernel).items()}
        order = ir.BLOCK_AXES[::-1] + ir.THREAD_AXES[::-1]
        self.lanes = math.prod(shape.values())
        lane = np.arange(self.lanes)
        self.axes = dict(zip(order, np.unravel_index(lane, [shape[a] for a in order]), strict=True))
        self.row = shape["threadIdx.x"]
        self.copy_of = {
            "local": lane,
            "warp": lane // self.row,
            "shared": lane // math.prod(shape[axis] for axis in ir.THREAD_AXES),
        }
        self.copies: dict[str, np.ndarray] = {}
        self.variables: dict[str, Any] = {}
        self.memory, self.operations = memory, operations

    def run(self, stmt: ir.Stmt, active: np.ndarray) -> None:
        match stmt:
            case ir.For(var, extent, kind, body):
                bound = kind in ir.GPU_AXES
                for index in [self.axes[kind]] if bound else range(self.value(extent, active)):
                    self.variables[var] = index
                    self.run(body, active)
            case ir.Let(var, value, body):
                self.variables[var] = self.value(value, active)
                self.run(body, active)
            case ir.If(condition, then, otherwise):
                holds = np.asarray(self.value(condition, active), bool)
                for branch, lanes in ((then, active & holds), (otherwise, active & ~holds)):
                    if lanes.any():
                        self.run(branch, lanes)
            case ir.Seq(statements):
                for statement in statements:
                    self.run(statement, active)
            case ir.Allocate(buffer, body):
                self.copies[buffer.name] = self.copy_of[buffer.scope]
                self.memory[buffer.name] = _fresh(buffer, self.copies[buffer.name][-1] + 1)
                self.run(body, active)
            case ir.Store(target, value):
                values = np.broadcast_to(self.value(value, active), self.lanes)
                self.memory[target.buffer][self.cells(target, active)] = values[active]
            case ir.AllReduce(op, target):
                combine = getattr(np, op)
                rows = self.value(target, active).reshape(-1, self.row)
                totals = combine(rows, axis=1)
                self.memory[target.buffer][self.cells(target, active)] = totals.repeat(self.row)
            case ir.Intrinsic(_, body):
                self.run(body, active & (self.axes["threadIdx.x"] == 0))
            case ir.Pipeline(_, fill, use):
                self.run(ir.Seq((fill, use)), active)
            case ir.Barrier():
                pass  # The threads are in lockstep already.
            case _:
                ir.unknown(stmt)

    def cells(self, access: ir.Load, active: np.ndarray) -> tuple[np.ndarray, ...]:
        indices = [self.copies.get(access.buffer, 0)]
        indices += [self.value(index, active) for index in access.indices]
        cells = tuple(np.broadcast_to(index, self.lanes)[active] for index in indices)
        for index, extent in zip(cells, self.memory[access.buffer].shape, strict=True):
            if ((index < 0) | (index >= extent)).any():
                raise InputError(f"{show(access)} is out of bounds")
        return cells

    def value(self, expr: ir.Expr, active: np.ndarray) -> Any:
        match expr:
            case ir.Const(value, dtype):
                return numpy_dtype(dtype).type(value)
            case ir.Var(name):
                return self.variables[name]
            case ir.Load(buffer, _, dtype):
                values = np.zeros(self.lanes, numpy_dtype(dtype))
                values[active] = self.memory[buffer][self.cells(expr, active)]
                return values
            case ir.Select(condition, then, otherwise):
                holds = np.asarray(self.value(condition, active), bool)
                chosen = self.value(then, active & holds), self.value(otherwise, active & ~holds)
                return np.where(holds, *chosen)
            case ir.Binary(op) | ir.Call(op) if is_float(expr.dtype) and not expr.is_static:
                self.operations[op] += int(active.sum())
        return apply(expr, [self.value(operand, active) for operand in expr.operands])

"""The rules that a well-formed program keeps."""

from collections.abc import Mapping

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import contains, is_clamped
from cinnpy.ir.dtypes import INDEX, arithmetic_type
from cinnpy.ir.printer import show
from cinnpy.ir.visitor import children, walk


def verify(program: ir.Program) -> None:
    """Raise an InputError that names the first fault."""
    buffers = {buffer.name: buffer for buffer in program.buffers}
    if len(buffers) != len(program.buffers):
        raise InputError("two buffers have the same name")
    inputs = {buffer.name for buffer in program.inputs}

    def check(stmt: ir.Stmt, variables: frozenset[str], scope: Mapping[str, ir.Buffer]) -> None:
        for expr in children(stmt):
            if isinstance(expr, ir.Expr):
                verify_expr(expr, variables, scope)
        match stmt:
            case ir.For(var, value) | ir.Let(var, value):
                if var in variables:
                    raise InputError(f"{var} is defined twice")
                if value.dtype != INDEX:
                    raise InputError(f"{var} must be an index, not a {value.dtype}")
                if isinstance(stmt, ir.For) and stmt.kind not in ir.LOOP_KINDS:
                    raise InputError(f"loop {var} has the unknown kind {stmt.kind!r}")
                variables |= {var}
            case ir.Allocate(buffer):
                if buffer.name in scope or buffer.scope not in ("local", "warp", "shared"):
                    raise InputError(f"{buffer.name} must be a new local, warp or shared buffer")
                scope = {**scope, buffer.name: buffer}
            case ir.If(condition):
                if condition.dtype != "bool":
                    raise InputError(f"the condition {show(condition)} is not a bool")
                if contains(stmt, ir.Barrier, ir.AllReduce, ir.Intrinsic, ir.Pipeline):
                    raise InputError("a barrier stands under a condition")
            case ir.Store(target, value):
                if target.buffer in inputs:
                    raise InputError(f"the input {target.buffer} is written")
                if value.dtype != target.dtype:
                    raise InputError(
                        f"a {value.dtype} is stored in the {target.dtype} {show(target)}"
                    )
            case ir.Seq() | ir.Barrier() | ir.AllReduce() | ir.Intrinsic() | ir.Pipeline():
                pass
            case _:
                ir.unknown(stmt)
        for inner in children(stmt):
            if isinstance(inner, ir.Stmt):
                check(inner, variables, scope)

    for kernel in program.kernels:
        check(kernel.body, frozenset(), buffers)


def verify_expr(expr: ir.Expr, variables: frozenset[str], buffers: Mapping[str, ir.Buffer]) -> None:
    """The same for one expression, given the variables and the buffers that it may use."""
    if unbound := expr.variables - variables:
        raise InputError(f"{min(unbound)} is used outside its loop")
    for node in walk(expr):
        if isinstance(node, ir.Expr) and (fault := _fault(node, buffers)):
            raise InputError(f"{show(node)}: {fault}")


def _fault(expr: ir.Expr, buffers: Mapping[str, ir.Buffer]) -> str | None:
    match expr:
        case ir.Load(name) if name not in buffers:
            return "no such buffer"
        case ir.Load(name, indices, dtype):
            if len(indices) != len(buffers[name].shape) or dtype != buffers[name].dtype:
                return f"does not fit {show(buffers[name])}"
            if any(index.dtype != INDEX for index in indices):
                return "an index must be an integer"
            for index, extent in zip(indices, buffers[name].shape, strict=True):
                if index.reads_memory and not is_clamped(index, extent):
                    return "an index that depends on data must be clamped to its axis"
        case ir.Binary(_, a, b) | ir.Select(_, a, b) if a.dtype != b.dtype:
            return f"mixes {a.dtype} and {b.dtype}"
        case ir.Binary(_, a) | ir.Call(_, a) if a.dtype != arithmetic_type(a.dtype):
            return f"a {a.dtype} must be cast to {arithmetic_type(a.dtype)} first"
        case ir.Binary("//" | "%", _, b) if b.variables and not expr.is_data:
            return "the divisor of an index must be a number or a size"
        case ir.Binary("&" | "|" | "^" | "<<" | ">>", a) if a.dtype not in ("int32", INDEX):
            return "bits can be taken of integers only"
        case ir.Select(condition) if condition.dtype != "bool":
            return "the condition is not a bool"
        case ir.Reduce():
            return "a reduction must be the whole body of a stage"
    return None

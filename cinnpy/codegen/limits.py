"""What a target can run. The search space prunes by these limits, and `generate` enforces them."""

from collections.abc import Iterator

from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import allocated_bytes, allocations, largest, launch_shape, shared_layout
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.printer import show
from cinnpy.ir.visitor import find, map_children
from cinnpy.targets import Target

MAX_BLOCKS = {"blockIdx.x": 2**31 - 1, "blockIdx.y": 65535, "blockIdx.z": 65535}
MAX_THREADS_ALONG_Z = 64


def check_target(program: ir.Program, target: Target) -> None:
    """Refuse the kinds of loop and of memory that the target lacks, whatever the knobs are."""
    foreign = ("parallel",) if target.is_gpu else (*ir.GPU_AXES, "vthread")
    for kernel in program.kernels:
        for loop in find(kernel, ir.For):
            if loop.kind in foreign:
                raise ScheduleError(
                    f"{loop.var} is a {loop.kind} loop, which {target.key} cannot run"
                )
        if not target.is_gpu and (shared := allocations(kernel, "shared")):
            raise ScheduleError(f"{shared[0].name} is in shared memory, which a CPU does not have")
        if not target.has_mma and (fragments := allocations(kernel, "warp")):
            raise ScheduleError(
                f"{fragments[0].name} is held by a warp, which needs sm_80 or later, "
                f"and not {target.key}"
            )


def requirements(program: ir.Program, target: Target) -> tuple[ir.Requirement, ...]:
    """All that the program's knobs must satisfy on this target."""
    limits = [need for kernel in program.kernels for need in _limits(kernel, target)]
    return (*program.requirements, *limits)


def check_limits(program: ir.Program, target: Target) -> None:
    """Refuse a program, with its knobs filled in, that breaks one of its requirements."""
    number = Evaluator({})
    for need in requirements(program, target):
        if not number(need.holds):
            figures = show(map_children(need.holds, lambda side: ir.Const(number(side))))
            detail = f" (it needs {figures})" if need.holds.operands else ""
            raise ScheduleError(f"{program.name} cannot run on {target.key}: {need.reason}{detail}")


def _limits(kernel: ir.Kernel, target: Target) -> Iterator[ir.Requirement]:
    if target.is_gpu:
        shape = launch_shape(kernel)
        threads = ir.product(shape[axis] for axis in ir.THREAD_AXES)
        yield _at_most("too many threads", threads, target.max_threads)
        yield _at_most("too many threads", shape["threadIdx.z"], MAX_THREADS_ALONG_Z)
        if allocations(kernel, "warp"):
            is_warp = ir.Binary("==", shape["threadIdx.x"], ir.Const(ir.WARP_LANES))
            yield ir.Requirement("threadIdx.x must span one warp", is_warp)
        for axis, most in MAX_BLOCKS.items():
            yield _at_most("too many blocks", largest(shape[axis]), most)
        yield _at_most("too much shared memory", shared_layout(kernel)[1], target.shared_bytes)
    yield _at_most("too much local memory", allocated_bytes(kernel, "local"), target.local_bytes)


def _at_most(reason: str, amount: ir.Expr, limit: int) -> ir.Requirement:
    # Not `amount <= limit`, which would fold two constants and lose them for the message.
    return ir.Requirement(reason, ir.Binary("<=", amount, ir.Const(limit)))

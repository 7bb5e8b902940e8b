"""Programs as C, CUDA or HIP source, from one printer."""

from cinnpy.codegen import passes
from cinnpy.codegen.c import CPrinter
from cinnpy.codegen.generated import Generated, Launch
from cinnpy.codegen.gpu import CudaPrinter, HipPrinter
from cinnpy.codegen.vectors import legalise_vectors
from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import allocations
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.simplify import Facts, simplify_stmt
from cinnpy.ir.verify import verify
from cinnpy.ir.visitor import find
from cinnpy.targets import Target

__all__ = ["Generated", "Launch", "check_target", "generate"]

PRINTERS: dict[str, type[CPrinter | CudaPrinter]] = {
    "cpu": CPrinter,
    "cuda": CudaPrinter,
    "hip": HipPrinter,
}


def generate(program: ir.Program, target: Target) -> Generated:
    """The program's knobs must be filled in."""
    check_target(program, target)
    verify(program)
    bodies = [_prepare(kernel, program, target) for kernel in program.kernels]
    wide = any(map(passes.needs_wide_indices, bodies))
    return PRINTERS[target.kind](program, target, wide).file(bodies)


def check_target(program: ir.Program, target: Target) -> None:
    foreign = ("parallel",) if target.is_gpu else (*ir.GPU_AXES, "vthread")
    for kernel in program.kernels:
        for loop in find(kernel, ir.For):
            if loop.kind in foreign:
                raise ScheduleError(
                    f"{loop.var} is a {loop.kind} loop, which {target.key} cannot run"
                )
        if not target.is_gpu and (shared := allocations(kernel, "shared")):
            raise ScheduleError(f"{shared[0].name} is in shared memory, which a CPU does not have")


def _prepare(kernel: ir.Kernel, program: ir.Program, target: Target) -> ir.Stmt:
    body = passes.gather_axes(kernel) if target.is_gpu else kernel.body
    names = passes.let_names(body)
    body = simplify_stmt(passes.flatten(body, program), Facts())
    if not target.is_gpu:
        body = passes.version_tiles(body, Facts())
    body = passes.mark_unrolled(legalise_vectors(body, target), Evaluator({})(kernel.unroll_limit))
    if not target.is_gpu:
        body = passes.shorten_loops(body)
    return passes.name_divisions(body, names)

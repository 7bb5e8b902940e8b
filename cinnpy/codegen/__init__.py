"""Programs as C, CUDA or HIP source, from one printer."""

from cinnpy.codegen import passes
from cinnpy.codegen.c import CPrinter
from cinnpy.codegen.fragments import deal_out_fragments
from cinnpy.codegen.generated import Generated, Launch
from cinnpy.codegen.gpu import CudaPrinter, HipPrinter
from cinnpy.codegen.limits import check_limits, check_target
from cinnpy.codegen.pipelines import unfold_pipelines
from cinnpy.codegen.prefetching import prefetch_epilogues, prefetch_panels, prefetch_rows
from cinnpy.codegen.printer import check_function_name, identifier
from cinnpy.codegen.sharing import share_parts
from cinnpy.codegen.vectors import legalise_vectors
from cinnpy.ir import nodes as ir
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.simplify import Facts, simplify_stmt
from cinnpy.ir.verify import verify
from cinnpy.targets import Target

__all__ = ["Generated", "Launch", "check_target", "generate"]

PRINTERS: dict[str, type[CPrinter | CudaPrinter]] = {
    "cpu": CPrinter,
    "cuda": CudaPrinter,
    "hip": HipPrinter,
}


def generate(program: ir.Program, target: Target, name: str | None = None) -> Generated:
    """The source of a program whose knobs are filled in. It must keep the target's limits.

    `name` is that of its function, which is otherwise named after the workload.
    """
    name = identifier(f"{program.name}_kernel") if name is None else check_function_name(name)
    check_target(program, target)
    check_limits(program, target)
    verify(program)
    bodies = [_prepare(kernel, program, target) for kernel in program.kernels]
    wide = any(map(passes.needs_wide_indices, bodies))
    return PRINTERS[target.kind](program, target, name, wide).file(bodies)


def _prepare(kernel: ir.Kernel, program: ir.Program, target: Target) -> ir.Stmt:
    """The kernel's body, after all the passes that bring it near to C."""
    body = deal_out_fragments(passes.gather_axes(kernel)) if target.is_gpu else kernel.body
    names = passes.let_names(body)
    body = simplify_stmt(passes.flatten(body, program), Facts())
    if target.is_gpu:
        body = unfold_pipelines(body, target, Facts())
    else:
        body = prefetch_epilogues(prefetch_panels(body, program, target), program)
        body = passes.peel_edge_tiles(prefetch_rows(body, program), Facts())
        body = passes.version_tiles(body, Facts())
    body = passes.mark_unrolled(legalise_vectors(body, target), Evaluator({})(kernel.unroll_limit))
    if not target.is_gpu:
        body = passes.shorten_loops(body)
    body = passes.name_divisions(share_parts(body, program), names)
    return body if target.is_gpu else passes.put_unrolled_terms_last(body)

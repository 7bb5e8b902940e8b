"""A pass that meets a node it does not know raises, so that a new one is not half supported."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest

import cinnpy
from cinnpy.codegen import generate
from cinnpy.codegen.gpu import CudaPrinter
from cinnpy.features.walk import Walk
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import structural_key
from cinnpy.ir.printer import show
from cinnpy.ir.verify import verify
from tests.interpreter import interpret

H100 = cinnpy.get_target("h100")


def sketch_of(program):
    return cinnpy.Sketch(SimpleNamespace(program=program, knobs=()), H100)


PASSES = {
    "verify": verify,
    "show": lambda program: show(program.kernels[0]),
    "key": lambda program: structural_key(program.kernels),
    "interpret": lambda program: interpret(program, [np.ones(1, "float32")]),
    "features": lambda program: Walk(sketch_of(program), np.zeros((1, 0), int)),
    "generate": lambda program: generate(program, H100),
    "print": lambda program: CudaPrinter(program, H100, "f", False).file([program.kernels[0].body]),
}


@dataclass(frozen=True)
class NewStatement(ir.Stmt):
    pass


@pytest.mark.parametrize("name", PASSES)
def test_an_unknown_statement_raises(name):
    program = cinnpy.Schedule.of(cinnpy.workload("relu:shape=1")).program
    kernel = replace(program.kernels[0], body=NewStatement())
    with pytest.raises(TypeError, match="NewStatement"):
        PASSES[name](replace(program, kernels=(kernel,)))

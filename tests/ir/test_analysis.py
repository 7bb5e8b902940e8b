from dataclasses import replace

import numpy as np
import pytest

import cinnpy
from cinnpy.ir import analysis, nodes as ir
from cinnpy.ir.serial import decode, encode
from cinnpy.ir.verify import verify
from tests import cases
from tests.interpreter import interpret


def program_of(name):
    return cinnpy.Schedule.of(cinnpy.workload(name)).program


def body_of(shape, element):
    a, b = cinnpy.placeholder((32,), name="A"), cinnpy.placeholder((129,), name="B")
    out = cinnpy.compute(shape, lambda *i: element(a, b, *i), "C")
    return cinnpy.Schedule.of(cinnpy.define("f", [a, b], out)).program.kernels[0].body


def test_regions_of_a_broadcast_add():
    body = body_of((32, 128), lambda a, b, i, j: a[i] + b[j])
    reads, writes = analysis.regions(body)
    assert list(map(str, reads + writes)) == [
        "A[C.i0(0:32)]",
        "B[C.i1(0:128)]",
        "C[C.i0(0:32), C.i1(0:128)]",
    ]
    assert analysis.needs_multi_level_tiling(body)


def test_a_shifted_index_still_uses_its_loop():
    assert not analysis.needs_multi_level_tiling(body_of((128,), lambda a, b, i: b[i + 1]))


@pytest.mark.parametrize(
    ("name", "needs"),
    [("matmul:m=4,n=4,k=4", True), ("add:shape=4x4", False), ("row_sum:rows=4,cols=4", False)],
)
def test_needs_multi_level_tiling(name, needs):
    assert analysis.needs_multi_level_tiling(program_of(name).kernels[0].body) == needs


def test_contains_output_names_and_rebuild():
    program = program_of("softmax:rows=2,cols=3")
    assert analysis.contains(program, ir.Call) and not analysis.contains(program, ir.If, ir.Barrier)
    assert analysis.output_names([program, program_of("matmul:m=1,n=1,k=1")]) == {"y", "c"}
    rebuilt = analysis.rebuild(program, program.kernels[:2])
    assert [b.name for b in rebuilt.temporaries] == ["top", "power"]
    assert rebuilt.inputs == program.inputs


def test_shared_buffers_are_aligned():
    halves, floats = (
        ir.Buffer("h", (ir.Const(3),), "float16", "shared"),
        ir.Buffer("f", (ir.Const(2),), "float32", "shared"),
    )
    kernel = ir.Kernel("k", ir.Allocate(halves, ir.Allocate(floats, ir.Seq())))
    assert analysis.shared_layout(kernel) == ({"h": ir.Const(0), "f": ir.Const(16)}, ir.Const(24))
    assert analysis.allocated_bytes(kernel, "shared") == ir.Const(14)


CELL = ir.Load("y", (ir.ZERO,), "float32")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (ir.Store(ir.Load("y", (ir.Var("i"),), "float32"), CELL), "outside its loop"),
        (ir.Store(ir.Load("x", (ir.ZERO,), "float32"), CELL), "input x is written"),
        (ir.Store(CELL, ir.ONE), "int64 is stored"),
        (ir.Store(CELL, ir.Load("z", (), "float32")), "no such buffer"),
        (ir.Store(CELL, ir.Binary("+", CELL, ir.ONE)), "mixes"),
        (ir.If(CELL > 0, ir.Barrier()), "barrier"),
        (ir.For("i", ir.ONE, "serial", ir.Let("i", ir.ONE, ir.Seq())), "twice"),
    ],
)
def test_the_verifier_names_the_fault(body, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        verify(replace(program_of("relu:shape=4"), kernels=(ir.Kernel("k", body),)))


def test_the_evaluator_refuses_a_stray_access():
    stray = ir.Kernel("k", ir.Store(ir.Load("y", (ir.Const(-1),), "float32"), CELL))
    with pytest.raises(cinnpy.InputError, match="out of bounds"):
        interpret(replace(program_of("relu:shape=4"), kernels=(stray,)), [np.ones(4)])


def test_expressions_survive_json():
    for work in cases.everything():
        assert all(decode(encode(stage.body)) == stage.body for stage in work.stages)
    with pytest.raises(cinnpy.InputError, match="not an expression"):
        decode(["system", "ls"])

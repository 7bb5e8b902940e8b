"""Layouts, pipelines, matrices and intrinsics."""

import pytest

import cinnpy
from cinnpy import Schedule
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import allocations
from cinnpy.schedule.contractions import contraction_of
from tests.helpers import by_hand, edited, on_tensor_cores
from tests.schedule.test_primitives import assert_right, chain, shared_tiles, start

TILED = on_tensor_cores("matmul:m=19,n=21,k=35,dtype=float16", block_k=16, block_n=16)


def test_a_layout_turns_and_pads_a_buffer_and_keeps_the_result():
    s = start("matmul:m=5,n=6,k=7").cache_read("b", "local", ["c"]).compute_at("b_local", "c.i")
    s = s.layout("b_local", [1, 0], padding=2)
    (buffer,) = allocations(s.program.kernels[0], "local")
    assert buffer.shape == (ir.Const(6), ir.Const(9))
    assert_right(s)


def test_a_layout_serves_a_temporary_in_global_memory_too():
    assert_right(chain(9).layout("a", padding=3))


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_a_pipeline_keeps_the_result(depth):
    assert_right(shared_tiles(37).pipeline("c_local.k.0", depth))


@pytest.mark.parametrize(
    ("work", "groups"),
    [
        ("matmul:m=2,n=3,k=4,layout=tt", ("", "i", "j")),
        ("batch_matmul:batch=2,m=2,n=3,k=4", ("p", "i", "j")),
        ("matmul:m=1,n=3,k=4", ("", "i", "j")),
    ],
)
def test_a_products_axes_sort_into_batch_rows_and_columns(work, groups):
    found = contraction_of(cinnpy.workload(work).stages[-1])
    assert tuple(map("".join, (found.batch, found.rows, found.columns))) == groups


def test_a_convolution_is_filters_by_pixels():
    s = start("conv2d:n=2,c=3,h=6,w=5,f=7,kh=3,kw=2,stride=2,pad=1").as_matrices("y")
    product = s.state.stage("y_matrix").definition
    assert [extent.value for _, extent in product.all_axes] == [7, 2 * 3 * 3, 3 * 3 * 2]
    assert_right(s)


def test_an_intrinsic_carries_a_body_that_computes_the_workload():
    assert_right(TILED.schedule)


def test_the_new_steps_survive_storage():
    schedule = TILED.sketch.schedule
    assert Schedule.from_json(schedule.workload, schedule.json).program == schedule.program


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda: start("softmax:rows=2,cols=3").as_matrices("y"), "not a sum of products"),
        (lambda: chain(4).layout("c", padding=1), "is an output"),
        (lambda: chain(4).layout("a", [0, 1]), "must name each"),
        (lambda: chain(4).layout("a", padding=-1), "from 0 up"),
        (lambda: shared_tiles(64).layout("a_shared", padding=1, swizzle=1), "power of two"),
        (lambda: shared_tiles(64).pipeline("c_local.k.0", 0), "from 1 up"),
        (lambda: chain(4).tensorize("a.i", "wgmma"), "one of mma, ldmatrix"),
        (lambda: start("matmul:m=16,n=8,k=16").tensorize("c.i", "mma"), "scope warp"),
        (lambda: edited(TILED, '"c_matrix_warp.j", [8]', '"c_matrix_warp.j", [16]'), "length"),
        (lambda: edited(TILED, '_warp", [1, 0]', '_warp", [0, 1]'), "innermost pieces"),
        (lambda: edited(TILED, '"ldmatrix"', '"mma"'), "must be a matrix"),
    ],
)
def test_an_illegal_step_names_its_cause(step, cause):
    with pytest.raises(cinnpy.CinnpyError, match=cause):
        by_hand(step(), "a100").source()

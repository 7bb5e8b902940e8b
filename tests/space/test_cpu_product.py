from dataclasses import replace

import pytest

import cinnpy
from cinnpy.measure.check import Expected
from cinnpy.measure.inputs import make_inputs
from cinnpy.space.rules import safest_part
from tests.fuzzing import fenced_runner
from tests.graphs.models import Builder
from tests.space.test_cpu_convolution import AVX2, AVX512


def dense(rows, terms, columns):
    b = Builder()
    y = b.Relu(b.MatMul(b.input("x", [rows, terms]), b.weight(terms, columns)))
    return cinnpy.load_graph(b.model(y)).layers[0].workload


def scores(queries, keys, depth):
    b = Builder()
    turned = b.Transpose(b.input("k", [2, keys, depth]), perm=[0, 2, 1])
    y = b.MatMul(b.input("q", [2, queries, depth]), turned)
    return cinnpy.load_graph(b.model(y)).layers[0].workload


def pick(work, target=AVX2):
    (candidate,) = safest_part(cinnpy.search_space(work, target)).sample(1, seed=0)
    return candidate


@pytest.mark.parametrize(
    ("make", "sizes", "target"),
    [(dense, (37, 6, 96), AVX2), (scores, (13, 50, 7), AVX2), (scores, (17, 70, 8), AVX512)],
)
def test_ragged_tiles_and_panels_are_right_and_stay_inside_their_arrays(make, sizes, target):
    work = make(*sizes)
    candidate, expected = pick(work, target), Expected.of(work)
    assert '"y.task"' in candidate.sketch.schedule.json and not candidate.knobs
    outputs = fenced_runner(candidate)(make_inputs(work, expected.pattern), {}, None)
    assert expected.fault(outputs) is None


def test_a_few_rows_a_huge_panel_and_a_plain_matmul_are_left_to_other_rules():
    small_cache = replace(AVX2, l2_bytes=1 << 12)
    for work, target in (
        (dense(4, 64, 64), AVX2),
        (dense(48, 64, 64), small_cache),
        (cinnpy.workload("matmul", m=64, n=64, k=64), AVX2),
    ):
        space = cinnpy.search_space(work, target)
        assert safest_part(space) is space


def test_only_a_tile_that_fills_avx2s_registers_is_printed_as_the_instruction():
    work = dense(48, 8, 64)
    assert "vfmadd231ps" in pick(work).source() and "vfmadd231ps" not in pick(work, AVX512).source()


def test_a_large_outputs_lines_are_fetched_before_its_tile_is_summed():
    assert "prefetch(&y[" in pick(dense(1200, 8, 64)).source()
    assert "prefetch(&y[" not in pick(dense(48, 8, 64)).source()

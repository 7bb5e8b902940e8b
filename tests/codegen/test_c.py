import platform
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import erf

import cinnpy
from cinnpy.codegen.printer import identifier
from tests import cases
from tests.helpers import QUICK, by_hand


@pytest.mark.parametrize("work", cases.everything(), ids=lambda work: work.name)
def test_sampled_schedules_compute_the_reference(work, measurer):
    candidates = cinnpy.search_space(work, "cpu").sample(2, seed=0)
    assert [result.message for result in measurer.measure(candidates)] == [""] * 2


def test_tiles_are_explicit_vectors_and_whole_ones_have_no_guard():
    s = cinnpy.Schedule.of(cinnpy.workload("matmul:m=20,n=16,k=9")).split("c.i", [6])
    s = s.reorder(["c.k", "c.i.1", "c.j"]).parallel("c.i.0").unroll("c.i.1").vectorize("c.j")
    whole, _, edge = by_hand(s, "cpu:2").source().partition("} else {")
    assert "#pragma omp parallel for" in whole and "vector_size" in whole
    assert "if (" not in whole.partition("if (i0 < 3) {")[2] and "if (" in edge


@pytest.mark.parametrize("shape", ["256x28x28", "64x56x56", "8x1x12x1x10", "1..99x28x28"])
def test_a_fused_elementwise_loop_is_never_unpacked_again(shape):
    for candidate in cinnpy.search_space(f"add:shape={shape}").sample(30, 0):
        body = candidate.source().partition("_kernel(")[2]
        assert " % " not in body and "*(f32x" in body


@pytest.mark.parametrize(
    ("name", "exact", "reach"), [("exp", np.exp, 110), ("erf", erf, 6), ("tanh", np.tanh, 12)]
)
def test_vector_math_over_its_whole_range(name, exact, reach):
    x = cinnpy.placeholder((4096,))
    y = cinnpy.compute((4096,), lambda i: getattr(cinnpy, name)(x[i]), "y")
    kernel = cinnpy.Kernel(by_hand(cinnpy.Schedule.of(cinnpy.define("f", [x], y)).vectorize("y.i")))
    special = [1e-30, 0, np.nan, np.inf, -np.inf, -1e30]
    values = np.append(np.linspace(-reach, reach, 4090), special).astype("float32")
    with np.errstate(over="ignore"):
        wanted = exact(values.astype(float)).astype("float32")
    assert f"{name}_f32x" in kernel.source
    np.testing.assert_allclose(kernel(values), wanted, rtol=5e-7, atol=1e-44)
    np.testing.assert_array_equal(kernel(values)[-5:], wanted[-5:])


def test_names_stay_text(measurer):
    names = ["a*/ #include <x>\n", "for", "INFINITY", "f32x8", "名", "1st", "k"]
    inputs = [cinnpy.placeholder((16,), name=name) for name in names]
    out = cinnpy.compute((16,), lambda k: sum(x[k] for x in inputs), "exp")
    work = cinnpy.define('"); system("x\\', inputs, out)
    candidate = cinnpy.search_space(work).sample(1, 0)[0]
    assert "<x>" not in candidate.source() and '");' not in candidate.source()
    assert next(measurer.measure([candidate])).ok
    assert cinnpy.emulate(cinnpy.search_space(work, "h100").sample(1, 0)[0]) is None
    assert identifier("a b", ["a_b"]) == "a_b_2"


def test_a_huge_nest_is_unrolled_only_in_part():
    s = cinnpy.Schedule.of(cinnpy.workload("relu:shape=1024x32")).unroll("y.i0").unroll("y.i1")
    assert by_hand(s).source().count("#pragma GCC unroll 32\n") == 2


def test_a_workload_with_no_latin_letter_in_its_name_runs():
    x = cinnpy.placeholder((4,))
    work = cinnpy.define("卷积", [x], cinnpy.compute((4,), lambda i: x[i] + 1))
    assert cinnpy.Kernel(by_hand(cinnpy.Schedule.of(work)))(np.ones(4, "float32")).sum() == 8


def test_integer_division_in_a_vector_loop():
    x = cinnpy.placeholder((4,), "int32")
    y = cinnpy.compute((4, 8), lambda i, j: x[i] // 7, "y")
    schedule = cinnpy.Schedule.of(cinnpy.define("f", [x], y)).vectorize("y.j")
    got = cinnpy.Kernel(by_hand(schedule))(np.array([-8, -7, 6, 15], "int32"))
    assert got.tolist() == [[-2] * 8, [-1] * 8, [0] * 8, [2] * 8]


def test_a_vector_width_that_is_no_power_of_two():
    target = replace(cinnpy.get_target("cpu"), vector_bytes=24)
    candidates = cinnpy.search_space("matmul:m=24,n=24,k=24", target).sample(3, seed=0)
    with cinnpy.Measurer(target, QUICK) as measurer:
        assert [result.message for result in measurer.measure(candidates)] == [""] * 3


def test_exports_of_one_operator_link_together_without_cinnpy(tmp_path):
    for file, cols, name in (("any.c", "1..100", None), ("pairs.c", 2, "SumPairs")):
        candidate = cinnpy.search_space(f"row_sum:rows=2,cols={cols}").sample(1, 0)[0]
        cinnpy.Kernel(candidate).export(tmp_path / file, name)
    (tmp_path / "main.c").write_text(
        """
        #include <stdio.h>
        #include "any.h"
        #include "pairs.h"
        int main(void) {
          float x[] = {1, 2, 3, 4, 5, 6}, y[2], z[2];
          row_sum_kernel(x, y, 3);
          SumPairs(x, z);
          printf("%g %g %g %g", y[0], y[1], z[0], z[1]);
        }
        """
    )
    flags = ["-O2", "-march=native", "-fopenmp", "-Werror=implicit-function-declaration"]
    subprocess.run(["cc", *flags, "main.c", "any.c", "pairs.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True) == "6 15 3 7"


@pytest.mark.parametrize("name", ["", "2fast", "a b", "f(); g", "for", "main", "max_f32", "é"])
def test_a_name_that_c_cannot_take_is_refused(name, tmp_path):
    kernel = cinnpy.Kernel(by_hand(cinnpy.Schedule.of(cinnpy.workload("relu:shape=4"))))
    with pytest.raises(cinnpy.InputError, match="cannot name a function"):
        kernel.export(tmp_path / "relu.c", name)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86 assembly")
def test_a_guarded_read_does_not_become_a_whole_vectors_with_avx512(tmp_path):
    x = cinnpy.placeholder((3,), "int32", name="x")

    def total(i, j):
        padded = cinnpy.where((j >= 1) & (j < 4), x[j - 1], -2)
        return cinnpy.reduce("sum", [8], lambda k: x[i % 3] + padded)

    work = cinnpy.define("pad", [x], cinnpy.compute((4, 8), total, name="y"))
    schedule = cinnpy.Schedule.of(work).reorder(["y.k", "y.j"]).vectorize("y.j")
    cinnpy.Kernel(by_hand(schedule)).export(tmp_path / "pad.c")
    command = ["cc", "-O2", "-march=skylake-avx512", "-S", "-o", "-", tmp_path / "pad.c"]
    assembly = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # GCC 12 loads eight cells from x[-1] on with no mask, and then blends three of them in.
    unmasked = r"-4\(%\w+\), %ymm\d+(, %ymm\d+)?$"
    assert "pad_kernel" in assembly and not re.search(unmasked, assembly, re.MULTILINE)


def test_an_index_of_zero_or_one_is_not_gathered_from_before_its_array():
    x, w = cinnpy.placeholder((2,), "int32", "x"), cinnpy.placeholder((64,), "int32", "w")
    total = cinnpy.compute((), lambda: cinnpy.reduce("sum", [64], lambda k: x[-k % 2] * w[k]))
    kernel = cinnpy.Kernel(by_hand(cinnpy.Schedule.of(cinnpy.define("odd", [x, w], total))))
    assert kernel(np.array([1000, 1, 10], "int32")[1:], np.ones(64, "int32")) == 32 * 11


def test_a_plain_loop_is_left_for_the_compiler_to_vectorise():
    schedule = cinnpy.Schedule.of(cinnpy.workload("relu:shape=100,dtype=bfloat16"))
    assert "__asm__" not in by_hand(schedule).source()

"""Which sketches a product, a long row and a long sum are offered."""

import numpy as np
import pytest

import cinnpy
from cinnpy.measure.build import build


def primitives(work, target):
    """Of each sketch."""
    sketches = cinnpy.search_space(work, target).sketches
    return [{step.primitive for step in sketch.schedule.trace} for sketch in sketches]


def uses(primitive, work, target):
    return any(primitive in each for each in primitives(work, target))


def own_product():
    """The scores of attention, with heads inside positions, a scale, and a sum over two axes."""
    q, k = (cinnpy.placeholder((21, 3, 2, 12), "float16", name) for name in "qk")

    def score(h, i, j):
        return cinnpy.reduce("sum", [2, 12], lambda a, b: q[i, h, a, b] * k[j, h, a, b]) / 8

    return cinnpy.define("scores", [q, k], cinnpy.compute((3, 21, 21), score, dtype="float16"))


@pytest.mark.parametrize(
    ("work", "target", "has_them"),
    [
        ("matmul:m=64,n=64,k=64,dtype=float16", "a100", True),
        ("linear:m=1,n=64,k=64,dtype=bfloat16", "b200", True),
        ("matmul:m=64,n=64,k=64", "a100", False),
        ("matmul:m=64,n=64,k=64,dtype=float16", "t4", False),
        ("matmul:m=64,n=64,k=64,dtype=float16", "mi210", False),
        ("matmul:m=64,n=64,k=64,dtype=float16", "cpu", False),
    ],
)
def test_tensor_cores_are_for_16_bit_products_from_sm_80_on(work, target, has_them):
    assert uses("tensorize", work, target) == has_them


def test_a_users_own_product_gets_tensor_cores_and_is_right():
    sampled = cinnpy.search_space(own_product(), "h100").sample(40, seed=0)
    candidate = next(each for each in sampled if "mma.sync" in each.source())
    assert cinnpy.emulate(candidate) is None


def test_a_tensor_core_kernel_compiles_with_no_spill():
    pytest.importorskip("cuda.bindings", reason="NVRTC is not installed")
    candidate = pick("matmul:m=4096,n=4096,k=4096,dtype=float16", "h100")
    assert "mma.sync" in candidate.source()
    assert build(candidate.program, candidate.sketch.target).spilled_bytes == 0


def pick(work, target):
    """The favourite of the pretrained model."""
    candidates = cinnpy.search_space(work, target).sample(2000, seed=0)
    return candidates[int(cinnpy.load_model("pretrained-gpu").predict(candidates).argmax())]


def features(work, target):
    return cinnpy.extract_features(cinnpy.search_space(work, target).sample(300, seed=0))


def test_a_tall_matrix_times_a_vector_may_share_each_row_among_threads():
    assert features("linear:m=1,n=8192,k=4096", "h100")["shuffles_per_work"].max() > 0


def test_on_a_cpu_its_sum_may_run_in_vectors():
    assert any("cache_write" not in each for each in primitives("linear:m=1,n=8192,k=4096", "cpu"))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_only_a_small_and_deep_product_may_split_its_sum(dtype):
    assert uses("rfactor_first", f"matmul:m=64,n=64,k=65536,dtype={dtype}", "h100")
    assert not uses("rfactor_first", f"matmul:m=4096,n=4096,k=4096,dtype={dtype}", "h100")


def test_a_split_sum_is_right_on_the_cpu(measurer):
    sampled = cinnpy.search_space("matmul:m=9,n=20,k=4100", measurer.target).sample(20, seed=0)
    split = [each for each in sampled if "c.stretch" in each.knobs][:2]
    assert [result.outcome for result in measurer.measure(split)] == ["ok", "ok"]


def test_one_long_row_may_spread_over_many_blocks_and_is_right():
    assert features("softmax:rows=1,cols=128256", "h100")["blocks"].max() > 100
    sampled = cinnpy.search_space("softmax:rows=1,cols=8200", "h100").sample(30, seed=0)
    spread = next(each for each in sampled if "y.stretch" in each.knobs)
    assert cinnpy.emulate(spread) is None


def test_the_cpus_packing_turns_the_weights_of_linear_around():
    sampled = cinnpy.search_space("linear:m=64,n=96,k=40", "cpu").sample(20, seed=0)
    packed = next(each for each in sampled if "weight_local" in each.source())
    assert packed.sketch.schedule.state.stage("weight_local").layout.order == (1, 0)
    rng = np.random.default_rng(0)
    x, weight = rng.random((64, 40), "float32"), rng.random((96, 40), "float32")
    assert cinnpy.Kernel(packed)(x, weight) == pytest.approx(x @ weight.T, rel=1e-5)

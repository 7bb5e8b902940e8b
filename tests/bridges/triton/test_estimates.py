import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import cinnpy
from cinnpy.features.work import least_seconds
from tests.helpers import FEW_TREES, on_tensor_cores

LARGE = "linear:m=4096,n=4096,k=4096,dtype=float16"
TILE = {"block_m": 128, "block_n": 128, "block_k": 32}
CONFIGS = [
    {"block_m": m, "block_n": n, "block_k": k, "warps": warps}
    for m, n, k, warps in itertools.product((16, 64, 256), (16, 128), (16, 64), (1, 4, 16))
]


@pytest.fixture(scope="module")
def tiles():
    return cinnpy.load_dataset("tensor-core-tiles")


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 50257, 769), (65536, 65536, 65536)])
@pytest.mark.parametrize("gpu", ["rtx3080", "b200"])
def test_any_shape_gets_finite_estimates_that_do_not_beat_the_peak(shape, gpu):
    work = cinnpy.workload("linear:m={},n={},k={},dtype=bfloat16".format(*shape))
    seconds = cinnpy.estimate_tiles(work, gpu, CONFIGS)
    assert seconds.shape == (len(CONFIGS),) and np.isfinite(seconds).all()
    # A result may still be in L2 when the kernel ends, so the bound is not quite strict.
    assert seconds.min() > 0.9 * least_seconds(work, cinnpy.get_target(gpu))


@pytest.mark.parametrize(
    ("work", "better", "worse"),
    [
        (LARGE, {}, {"block_m": 32, "block_n": 32}),
        (LARGE, {"stages": 4}, {"stages": 1}),
        (LARGE, {"warps": 4}, {"warps": 1}),
        ("linear:m=8,n=4096,k=4096,dtype=float16", {"block_m": 16, "block_n": 32}, {}),
        ("linear:m=64,n=64,k=65536,dtype=float16", {"split_k": 32}, {}),
    ],
    ids=["reuse", "latency", "spills", "idle cores", "a deep sum"],
)
def test_the_formula_knows_what_an_expert_does(work, better, worse):
    fast, slow = cinnpy.estimate_tiles(work, "a100", [TILE | better, TILE | worse])
    assert fast < 0.9 * slow


def test_a_config_that_cannot_launch_gets_infinity():
    configs = [TILE | {"stages": 40}, TILE, TILE | {"warps": 64}]
    assert np.isinf(cinnpy.estimate_tiles(LARGE, "h100", configs)).tolist() == [True, False, True]
    assert cinnpy.estimate_tiles(LARGE, "h100", []).shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("matmul:m=8,n=8,k=8", "a100", [TILE]), "not a product of float16 or bfloat16"),
        (("softmax:rows=8,cols=8,dtype=float16", "a100", [TILE]), "not a product"),
        ((LARGE, "v100", [TILE]), "from sm_80 on"),
        ((LARGE, "a100", TILE), "a list of configs"),
        ((LARGE, "a100", [(128, 128, 32)]), "a dict or a triton.Config"),
        ((LARGE, "a100", [TILE], "random"), "has no predict_seconds"),
    ],
)
def test_a_mistake_names_its_cause(arguments, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        cinnpy.estimate_tiles(*arguments)


def test_the_perf_model_gives_the_same_estimates_in_milliseconds():
    perf_model = cinnpy.triton_perf_model("a100", names={"block_m": "ROWS"})
    for block_m, k in itertools.product((32, 48), (1000, 1024)):
        strides = {"stride_am": k, "stride_ak": 1, "stride_bk": 1, "stride_bn": k}
        given = perf_model(M=99, N=1001, K=k, ROWS=block_m, BN=64, BK=32, num_warps=4, **strides)
        config = {"block_m": block_m, "block_n": 64, "block_k": 32}
        seconds = cinnpy.estimate_tiles(f"linear:m=99,n=1001,k={k},dtype=float16", "a100", [config])
        assert given == pytest.approx(1e3 * seconds[0])


def test_the_perf_model_names_an_argument_that_it_misses_and_refuses_other_types():
    perf_model = cinnpy.triton_perf_model("a100")
    with pytest.raises(cinnpy.InputError, match="no argument M"):
        perf_model(rows=8, N=8, K=8, **TILE)
    call = dict(M=8, N=8, K=8, a=SimpleNamespace(element_size=lambda: 4), **TILE)
    with pytest.raises(cinnpy.InputError, match=r"16-bit.* give dtype"):
        perf_model(**call)
    assert cinnpy.triton_perf_model("a100", dtype="float16")(**call) > 0


def test_only_a_configs_keys_are_knobs():
    perf_model, shape = cinnpy.triton_perf_model("a100"), {"M": 4096, "N": 4096, "K": 4096}

    def estimate(own, keys, stages=3):
        return perf_model(**shape, **own, grid=None, **keys, num_warps=4, num_stages=stages)

    plain = estimate({}, TILE)
    for own in ({"group_size": -1}, {"align": 1}, {"split_k": 8}, {"stages": 1}, {"bm": 0.5}):
        assert estimate(own, TILE) == plain
    grouped = estimate({}, {"GROUP_M": 1} | TILE)
    assert grouped == estimate({"group_size": 128}, TILE | {"GROUP_SIZE": 1}) != plain
    assert estimate({}, TILE, stages=0) == estimate({}, TILE, stages=1) > plain


@pytest.mark.parametrize("arguments", [{"BLOCK": 64}, {"K": 8, "BLOCK_M": 8, "BLOCK_N": 8}])
def test_the_perf_model_says_that_it_ranks_only_products(arguments):
    with pytest.raises(cinnpy.InputError, match="ranks matrix products only"):
        cinnpy.triton_perf_model("a100")(M=8, N=8, **arguments)


def test_the_shipped_dataset_is_whole_and_credited(tiles):
    assert (len(tiles.ok), len(set(tiles.tasks))) == (15_912, 18 + 24)
    listed = cinnpy.list_datasets().set_index("name").loc["tensor-core-tiles"]
    assert "BitBLAS" in listed["credit"] and "vllm-triton-backend" in listed["credit"]


def test_a_model_that_never_saw_tensor_cores_leaves_them_to_the_formula(tmp_path):
    candidates = cinnpy.Candidates.of(on_tensor_cores(LARGE, block_m=m) for m in (32, 64, 128))
    formula = cinnpy.AnalyticalModel().predict_seconds(candidates)
    model = cinnpy.FeatureModel().fit(cinnpy.load_dataset("mmperf-sm80")[::50])
    assert model.predict_seconds(candidates) == pytest.approx(formula)
    assert (np.argsort(-model.predict(candidates)) == np.argsort(formula)).all()

    model.update(candidates[:2], [2e-3, 1e-3])
    model.save(tmp_path / "told.ubj")
    again = cinnpy.load_model(tmp_path / "told.ubj")
    assert again.predict(candidates) == pytest.approx(model.predict(candidates))


def test_a_model_that_was_trained_on_a_sweep_has_its_own_estimates(tiles, tmp_path):
    sweep = tiles[tiles.tasks == tiles.tasks[0]]
    cinnpy.FeatureModel(estimator=FEW_TREES).fit(sweep).save(tmp_path / "own.ubj")
    sketch, config = sweep.candidates[0].sketch, {"block_m": 16, "block_n": 32, "block_k": 64}
    seconds = cinnpy.estimate_tiles(
        sketch.workload, sketch.target, [config | {"stages": 2}], model=tmp_path / "own.ubj"
    )
    assert seconds[0] == pytest.approx(sweep.seconds[0], rel=0.15)


def test_a_kernel_on_tensor_cores_has_one_estimate():
    work, target = cinnpy.workload("matmul:m=4096,n=4096,k=4096,dtype=bfloat16"), "cuda:h100"
    some = cinnpy.search_space(work, target).sample(200, seed=0)
    some = some[cinnpy.extract_features(some)["tensor_share"].to_numpy() > 0]
    pretrained = cinnpy.load_model("pretrained-gpu").predict_seconds(some)
    assert len(some) and pretrained == pytest.approx(cinnpy.AnalyticalModel().predict_seconds(some))

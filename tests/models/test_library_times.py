import math
from dataclasses import replace

import numpy as np
import pytest

import cinnpy
from cinnpy.models.formula import Formula
from cinnpy.models.library_times import LibraryTimes
from cinnpy.space import Candidates
from cinnpy.space.routines import Call
from tests.helpers import FEW_TREES

H100 = cinnpy.get_target("h100")
PRODUCT = Call.parse("product:m=4096,n=4096,k=4096,dtype=bfloat16")


@pytest.fixture(scope="module")
def data():
    return cinnpy.load_dataset("library-times")


def width(time):
    return math.log(time.interval[1] / time.interval[0])


def test_the_learner_beats_its_formula_on_a_gpu_that_it_never_saw(data):
    is_asked = (data.to_frame().device == "cuda:h200").to_numpy()
    model = cinnpy.FeatureModel("library", FEW_TREES, perceptrons=0).fit(data[~is_asked][::3])
    asked = data[is_asked]
    learned, formula = (
        np.abs(np.log(seconds / asked.seconds)).mean()
        for seconds in (model.predict_seconds(asked), Formula.of(asked.candidates).seconds)
    )
    assert learned < 0.7 * formula
    assert model.unfamiliar(asked) == ["the device cuda:h200"]


def test_the_clocks_overhead_is_not_learned_as_the_gpus_time():
    calls = [Call.of("softmax", "float32", rows=8192 + 64 * n, cols=1024) for n in range(40)]
    alone, clocked = (Candidates.of(x.on(H100, extra) for x in calls) for extra in (0, 20e-6))
    own = 1.5 * Formula.of(alone).seconds
    made_up = cinnpy.Dataset.of(
        cinnpy.Record(call, cinnpy.Measurement("ok", seconds + 20e-6), "made up")
        for call, seconds in zip(clocked, own, strict=True)
    )
    model = cinnpy.FeatureModel("library", FEW_TREES, perceptrons=0).fit(made_up)
    np.testing.assert_allclose(model.predict_seconds(alone), own, 0.01)
    np.testing.assert_allclose(model.predict_seconds(clocked), own + 20e-6, 0.01)


def test_the_errors_of_different_tasks_partly_cancel_and_those_of_one_call_do_not():
    other = Call.parse("elementwise:cells=130000000,dtype=float32")
    times = LibraryTimes([PRODUCT, other], cinnpy.get_target("a100-80gb"))
    one, two, mixed = times.of([PRODUCT]), times.of([PRODUCT] * 2), times.of([PRODUCT, other])
    assert (two.seconds, width(two)) == pytest.approx((2 * one.seconds, width(one)))
    assert mixed.seconds == pytest.approx(one.seconds + times.of([other]).seconds)
    assert width(mixed) < 0.9 * min(width(one), width(times.of([other])))


def test_a_new_gpu_or_type_is_marked_and_widens_the_interval():
    softmax = Call.parse("softmax:rows=4096,cols=4096,dtype=float16")
    times = LibraryTimes([PRODUCT, softmax], H100)
    known, twin = times.of([PRODUCT]), LibraryTimes([PRODUCT], replace(H100, name="twin"))
    assert (known.unfamiliar, known.uses_tensor_cores) == ((), True)
    assert times.of([softmax]).unfamiliar == ("any 16-bit softmax",)
    assert twin.of([PRODUCT]).unfamiliar == ("the device cuda:twin",)
    assert width(twin.of([PRODUCT])) > 1.1 * width(known)


def test_a_model_of_kernels_is_refused():
    with pytest.raises(cinnpy.InputError, match="such as pretrained-library"):
        LibraryTimes([PRODUCT], H100, "pretrained-gpu")


def test_a_pick_for_a_gpu_shows_the_librarys_time_beside_its_own():
    work = "matmul:m=4096,n=4096,k=4096,dtype=bfloat16"
    pick = cinnpy.tune(work, H100, trials=0)
    assert pick.summary()["library_seconds"] == LibraryTimes([PRODUCT], H100).of([PRODUCT]).seconds
    assert "bfloat16, on tensor cores" in repr(pick) and "the vendor's: an estimated" in repr(pick)
    assert cinnpy.tune("relu:shape=8", "cpu", trials=0, model="analytical").library_seconds is None

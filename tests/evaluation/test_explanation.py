import numpy as np
import pytest

import cinnpy
from tests.helpers import FEW_TREES, on_tensor_cores


def test_contributions_add_up_to_the_difference(small_data):
    explanation = cinnpy.explain(*small_data.ok.candidates[:2])
    assert explanation.features["effect"].sum() == pytest.approx(
        np.diff(explanation.scores)[0], abs=1e-4
    )
    assert "&lt;math.h&gt;" in explanation._repr_html_()


def test_a_slowdown_that_the_formula_misses_is_put_down_to_the_features_that_show_it():
    sample = cinnpy.search_space("matmul:m=256,n=256,k=256", "v100").sample(400, seed=0)
    frame = cinnpy.extract_features(sample, "hardware")
    is_unrolled = frame["unroll_limit"].to_numpy() > 0
    made_up = cinnpy.AnalyticalModel().predict_seconds(sample) * np.where(is_unrolled, 8, 1)
    records = [
        cinnpy.Record(candidate, cinnpy.Measurement("ok", seconds), "test")
        for candidate, seconds in zip(sample, made_up.tolist(), strict=True)
    ]
    model = cinnpy.FeatureModel("hardware", FEW_TREES).fit(cinnpy.Dataset.of(records))
    plain = sample[int(is_unrolled.argmin())]
    knobs = {name: 512 if name.endswith(".unroll") else n for name, n in plain.knobs.items()}
    unrolled = cinnpy.Candidate(plain.template, tuple(knobs.values()))
    effects = cinnpy.explain(plain, unrolled, model).features["effect"]
    learned = effects.drop("estimated_seconds")  # That row also takes the formula's own part.
    assert learned.abs().idxmax() == "unroll_limit" and -np.log(8) < learned["unroll_limit"] < -0.1


def test_kernels_that_are_left_to_the_formula_have_no_learned_effects(small_data):
    model = cinnpy.FeatureModel("hardware", FEW_TREES).fit(small_data)
    work = "matmul:m=256,n=256,k=256,dtype=float16"
    pair = on_tensor_cores(work), on_tensor_cores(work, block_m=128, block_n=64)
    effects = cinnpy.explain(*pair, model).features["effect"]
    assert list(effects[effects != 0].index) == ["estimated_seconds"]

"""LightGBM's estimators work as they come."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from lightgbm import LGBMRanker, LGBMRegressor
from scipy.stats import spearmanr

import cinnpy

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "lightgbm_against_default.py"


@pytest.mark.parametrize("kind", [LGBMRegressor, LGBMRanker])
def test_it_learns_takes_updates_and_survives_saving(kind, small_data, tmp_path):
    model = cinnpy.FeatureModel(estimator=kind(verbose=-1), perceptrons=0).fit(small_data)
    one = small_data.ok[small_data.ok.tasks == small_data.tasks[0]]
    assert spearmanr(model.predict(one), -one.seconds).statistic > 0.8
    model.update(one.candidates[:16], 3 * one.seconds[:16])
    assert np.median(model.predict_seconds(one) / one.seconds) == pytest.approx(3, rel=0.2)
    model.save(tmp_path / "m.skops")
    loaded = cinnpy.load_model(tmp_path / "m.skops")
    np.testing.assert_allclose(loaded.predict_interval(one), model.predict_interval(one))
    assert loaded.importances().sum() == pytest.approx(1)


def test_a_ranker_takes_a_task_of_more_rows_than_its_groups_may_have():
    space = cinnpy.knob_space("wide", {"x": range(1, 111), "y": range(100)})
    records = [
        cinnpy.Record(candidate, cinnpy.Measurement("ok", candidate.knobs["x"]), "test")
        for candidate in (
            space.candidate({"x": x, "y": y}) for x in range(1, 111) for y in range(100)
        )
    ]
    data = cinnpy.Dataset.of(records)
    model = cinnpy.FeatureModel("knobs", LGBMRanker(n_estimators=20, verbose=-1), perceptrons=0)
    assert spearmanr(model.fit(data).predict(data), -data.seconds).statistic > 0.8


def test_the_manuals_script_compares_it_with_the_default(cpu_data):
    assert len(EXAMPLE.read_text().splitlines()) <= 20
    means = cinnpy.evaluate(cpu_data[:2000], runpy.run_path(EXAMPLE)["models"], folds=2).means
    assert (means.drop("random")["pairwise"] > 0.7).all()
    assert means["pairwise"].is_unique

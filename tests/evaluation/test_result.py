import json

import numpy as np
import pytest

import cinnpy
from cinnpy.evaluation import Evaluation


def test_an_interval_is_paired(small_data):
    """Workloads vary widely, yet one model's small and steady lead is found."""
    data = small_data.own.ok
    spread = 0.02 * 3 ** np.unique(data.tasks, return_inverse=True)[1]
    noise = spread * np.random.default_rng(0).normal(size=len(data))
    truth = -np.log(data.seconds)
    result = Evaluation.of(data, {"a": [truth + 0.7 * noise], "b": [truth + noise]})
    lead = result.difference("a", "b").loc["pairwise"]
    assert 0 < lead["low"] < lead["lead"] < lead["high"] < result.errors.loc["a", "pairwise"]
    assert result.against("b").loc["a", "pairwise"].equals(lead.rename(("a", "pairwise")))
    assert (result.difference("a", "a").dropna() == 0).all(axis=None)
    with pytest.raises(cinnpy.InputError, match="no row 'c'"):
        result.difference("a", "c")


def test_the_tables_by_operator_add_up_to_the_whole(evaluation):
    table = evaluation.by("operator").xs("trees", level="model")
    assert table["workloads"].sum() == 8
    assert np.average(table["top-1"], weights=table["workloads"]) == pytest.approx(
        evaluation.means.loc["trees", "top-1"]
    )


def test_a_model_with_no_estimate_of_seconds_has_no_error_in_seconds(evaluation):
    models = json.loads(json.dumps(evaluation.summary(), allow_nan=False))["models"]
    assert models["trees"]["seconds_error"] > 0 and models["<memory>"]["seconds_error"] is None


def test_one_lucky_seed_is_no_lead(small_data):
    data = small_data.own.ok
    truth = -np.log(data.seconds)
    plain = truth + np.random.default_rng(0).normal(size=len(data))
    result = Evaluation.of(data, {"a": [truth, plain, plain], "b": [plain] * 3})
    lead = result.difference("a", "b").loc["pairwise"]
    assert lead["low"] == pytest.approx(0) and lead["lead"] > 0.05

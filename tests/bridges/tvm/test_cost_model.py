"""The part of `tvm_cost_model` that needs no TVM. tests/peers has the rest."""

import json
import sys

import numpy as np
import pytest

import cinnpy
from cinnpy.bridges.tvm.metaschedule.cost_model import TraceScorer
from tests.bridges.tvm.graphs import CPU, elementwise, split_trace, squared
from tests.helpers import Memoriser

TRACES = [split_trace(12 // inner, inner) for inner in (1, 2, 4, 6)]
UNREADABLE = [[["RollingBuffer", [], [], []]], []]


def scorer_and_task(model):
    scorer = TraceScorer(model, device=None, seed=0)
    return scorer, scorer.task(json.dumps(elementwise(squared)), CPU)


def test_scores_are_positive_keep_their_order_and_compare_between_calls():
    scorer, task = scorer_and_task(Memoriser())
    scorer.update(task, TRACES, [[4.0], [1.0, 2.0], [3.0], [2.0]])
    scores = scorer.predict(task, TRACES)
    assert scores.min() > 0 and np.argsort(-scores).tolist() == [1, 3, 2, 0]
    assert scorer.predict(task, TRACES[:1]) == scores[:1]


def test_a_model_with_no_opinion_leaves_tvm_to_sample():
    scorer, task = scorer_and_task(Memoriser())
    assert len(set(scorer.predict(task, TRACES))) == 4


def test_failures_reach_the_model_as_nan():
    scorer, task = scorer_and_task(Memoriser())
    scorer.update(task, TRACES[:3], [[], [1e10], [0.5]])
    np.testing.assert_array_equal(list(scorer.model.known.values()), [np.nan, np.nan, 0.5])


def test_an_unreadable_trace_is_named_once_and_costs_no_other():
    scorer, task = scorer_and_task(Memoriser())
    with pytest.warns(UserWarning, match="RollingBuffer") as caught:
        scorer.update(task, [UNREADABLE, *TRACES[:2]], [[9.0], [1.0], [2.0]])
        fast, unknown, slow = scorer.predict(task, [TRACES[0], UNREADABLE, TRACES[1]])
    assert len(caught) == 1 and fast > unknown > slow


def test_the_default_is_the_pretrained_model_of_the_targets_kind():
    assert scorer_and_task(None)[0].model.card == cinnpy.load_model("pretrained-cpu").card


def test_without_tvm_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", None)
    with pytest.raises(cinnpy.SetupError, match="extra tvm"):
        cinnpy.tvm_cost_model()


def test_an_update_sets_the_scale_of_scores_anew():
    scorer, task = scorer_and_task(Memoriser())
    scorer.update(task, TRACES, [[4.0], [1.0], [3.0], [2.0]])
    first = scorer.predict(task, TRACES)
    scorer.update(task, TRACES, [[400.0], [100.0], [300.0], [200.0]])
    assert scorer.predict(task, TRACES) == pytest.approx(first)

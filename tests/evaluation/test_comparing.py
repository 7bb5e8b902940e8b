import json

import numpy as np
import pandas as pd
import pytest

import cinnpy
from cinnpy.evaluation.replay_result import with_interval


@pytest.fixture(scope="module")
def spaces():
    return cinnpy.load_dataset("cpu-spaces")[:1500:10]


def saved(path, data, strategy="climb", trials=12, seeds=2):
    (result := cinnpy.replay(data, trials, seeds, strategy=strategy)).save(path)
    return result


def test_an_interval_holds_the_true_mean_about_as_often_as_it_claims():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 1, 400)) + rng.normal(size=(12, 5, 400))
    found = with_interval("mean", values)
    assert 0.9 < ((found["low"] < 0) & (found["high"] > 0)).mean() < 0.99


def test_a_lead_is_paired(spaces):
    result = cinnpy.replay(
        spaces, 8, 3, strategy={"a": "climb", "b": "anneal"}
    )  # Both start alike.
    assert (result.difference("a", "b") == 0).all(axis=None)
    assert (result.curve("a")["high"] > result.curve("a")["low"]).all()
    with pytest.raises(cinnpy.InputError, match="no row 'c'"):
        result.difference("a", "c")


def test_replays_are_set_side_by_side_with_what_they_have_in_common(spaces, tmp_path):
    ours = saved(tmp_path / "ours.json", spaces, ["climb", "anneal"], seeds=3)
    theirs = saved(tmp_path / "theirs.json.gz", spaces[::-1], trials=20)
    pd.testing.assert_frame_equal(cinnpy.load_result(tmp_path / "ours.json").table, ours.table)
    both = cinnpy.load_result(tmp_path / "ours.json", tmp_path / "theirs.json.gz")
    assert list(both.shares) == ["climb (ours)", "anneal", "climb (theirs)", "random"]
    assert (both.shares["climb (theirs)"] == theirs.shares["climb"][::-1, :, :12]).all()


def test_an_evaluation_saves_its_folds_and_every_tasks_metrics(evaluation, tmp_path):
    evaluation.save(tmp_path / "a.json")
    about = json.loads((tmp_path / "a.json").read_text())["about"]
    assert sorted(about["folds"].values()) == [0, 0, 1, 1, 2, 2, 3, 3] and about["seeds"] == [0]
    both = cinnpy.load_result(tmp_path / "a.json", tmp_path / "a.json")
    pd.testing.assert_frame_equal(
        both.difference("trees (a)", "random"), evaluation.difference("trees", "random")
    )
    cinnpy.write_report(both, tmp_path / "both.html")
    assert "&lt;memory&gt; (a)" in (tmp_path / "both.html").read_text()


def test_results_of_other_data_or_of_another_kind_are_refused(spaces, evaluation, tmp_path):
    saved(tmp_path / "a.json", spaces)
    saved(tmp_path / "b.json", spaces[1:])
    evaluation.save(tmp_path / "c.json")
    with pytest.raises(cinnpy.InputError, match="different data"):
        cinnpy.load_result(tmp_path / "a.json", tmp_path / "b.json")
    with pytest.raises(cinnpy.InputError, match="one is a replay and one an evaluation"):
        cinnpy.load_result(tmp_path / "a.json", tmp_path / "c.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "cannot be read as a result"),
        (lambda text: text.replace('"shares": [[[0', '"shares": [[[7'), "from 0 to 1"),
        (lambda text: "[]", "not a cinnpy result"),
        (lambda text: text.replace('result": 1', 'result": 2'), "newer cinnpy"),
        (lambda text: text.replace('"rows"', '"lines"'), "damaged"),
        (lambda text: text.replace('"tasks": [', '"tasks": ["one more", '), "damaged"),
    ],
)
def test_a_damaged_result_gets_a_message(spaces, tmp_path, change, message):
    saved(file := tmp_path / "a.json", spaces)
    file.write_text(change(file.read_text()))
    with pytest.raises(cinnpy.InputError, match=message):
        cinnpy.load_result(file)

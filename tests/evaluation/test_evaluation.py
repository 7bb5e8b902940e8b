import itertools

import numpy as np
import pandas as pd
import pytest

import cinnpy
from cinnpy import plots
from cinnpy.evaluation.metrics import pairwise, task_metrics
from cinnpy.evaluation.splits import assign_folds
from cinnpy.measure import Measurement
from cinnpy.measure.measurer import IN_TURNS
from tests.helpers import log_line

RNG = np.random.default_rng(0)
SMALL = cinnpy.FeatureModel("hardware", cinnpy.XGBoostEstimator(rounds=40, rate=0.3))


def test_metrics_by_hand():
    seconds = np.array([4.0, 2, 8, 8, 5, 6, 1])
    found = task_metrics(seconds, np.array([7.0, 6, 5, 4, 3, 2, 1]), RNG)
    assert (found["top-1"], found["top-5"], found["pairwise"]) == (
        1 / 4,
        1 / 2,
        pytest.approx(9 / 20),
    )
    late = task_metrics(np.append(np.arange(2.0, 66), 1), -np.arange(65.0), RNG)
    assert (late["top-1"], late["cold top-1"], late["cold pairwise"]) == (0.5, 1, pytest.approx(1))


def test_pairwise_equals_counting_and_ties_in_score_earn_nothing():
    seconds, rank = RNG.integers(1, 9, 40).astype(float), RNG.permutation(40)
    right = [
        (seconds[a] < seconds[b]) == (rank[a] < rank[b])
        for a, b in itertools.combinations(range(40), 2)
        if seconds[a] != seconds[b]
    ]
    assert pairwise(seconds, rank) == pytest.approx(np.mean(right))
    assert task_metrics(np.arange(1.0, 2000), np.zeros(1999), RNG)["pairwise"] == pytest.approx(
        0.5, abs=0.03
    )


class Memoriser:
    def __init__(self):
        self.known = {}

    def update(self, candidates, seconds):
        self.known |= zip(candidates.keys.tolist(), seconds, strict=True)

    def predict(self, candidates):
        return [-self.known.get(key, 1) for key in candidates.keys.tolist()]


@pytest.fixture(scope="module")
def evaluation(small_data):
    return cinnpy.evaluate(small_data, {"trees": SMALL, "<memory>": Memoriser()}, folds=4)


def test_memorising_earns_nothing_and_learning_does(evaluation):
    means = evaluation.means["pairwise"]
    assert list(means.index) == ["trees", "<memory>", "random"]
    assert means["trees"] > 0.65 and abs(means["<memory>"] - 0.5) < 0.05
    assert evaluation.difference("trees", "random").loc["pairwise", "low"] > 0


def test_folds_from_a_file(tmp_path):
    for name, size in {"a": 8, "twin": 8, "b": 9, "c": 10}.items():
        (tmp_path / f"{name}.log").write_text(log_line(["relu_layer", size], []))
    data, folds = cinnpy.import_ansor(tmp_path, "v100").dataset, tmp_path / "folds.tsv"
    folds.write_text(f"file\tfold\n{tmp_path.name}/a.log.xz\t0\nb.log\t1\nelsewhere/c.log\t2\n")
    assert assign_folds(data, folds).tolist() == [0, 1, -1, 0]
    for text, cause in [
        ("a.log\t0\ntwin.log\t1\n", "two folds"),
        ("z.log\t0\n", "names none"),
        ("a.log\tone\n", "folds.tsv:1"),
    ]:
        folds.write_text(text)
        with pytest.raises(cinnpy.InputError, match=cause):
            assign_folds(data, folds)


def bowl(path, centre, failing=False):
    """A made-up table with one best row."""
    table = pd.DataFrame(itertools.product(range(12), repeat=3), columns=list("abc"))
    table["time"] = (1 + ((table - np.array(centre)) ** 2).sum(axis=1) / 4).mask(
        failing & (table["a"] % 2 == 1)
    )
    table.to_csv(path, index=False)
    return path


def test_a_replay_is_honest_and_beats_random(tmp_path):
    data = cinnpy.load_dataset(bowl(tmp_path / "t.csv", 4, failing=True))
    result = cinnpy.replay(data, trials=60, seeds=3)
    assert all(len(set(rows)) == len(rows) == 60 for rows in result.picks)
    assert result.share_of_optimum == pytest.approx(
        np.mean([1 / np.nanmin(data.seconds[rows]) for rows in result.picks])
    )
    assert result.share_of_optimum > result.summary()["random_share_of_optimum"]
    assert len(cinnpy.replay(data[:5], trials=60, seeds=1).picks[0]) == 5


def test_a_prior_helps_at_once(tmp_path):
    assert (
        cinnpy.replay(
            bowl(tmp_path / "t.csv", 4), 12, 2, [bowl(tmp_path / "p.csv", (4, 4, 5))]
        ).share_of_optimum
        == 1
    )


def test_contributions_add_up_to_the_difference(small_data):
    explanation = cinnpy.explain(*small_data.ok.candidates[:2])
    assert explanation.features["effect"].sum() == pytest.approx(
        np.diff(explanation.scores)[0], abs=1e-4
    )
    assert "&lt;math.h&gt;" in explanation._repr_html_()


def test_pictures_draw_on_the_axes_they_get(evaluation, small_data):
    from matplotlib.figure import Figure

    frame = cinnpy.extract_features(small_data)
    for draw, arguments in [
        (plots.predicted_against_measured, [evaluation]),
        (plots.top_k_curves, [evaluation]),
        (plots.best_so_far, [{r"$\bad$": [[3, 2, 2], [4, 1]]}]),
        (plots.feature_importance, [cinnpy.load_model("pretrained-cpu")]),
        (plots.feature_against_speed, [frame, small_data, "loads_per_work"]),
        (plots.feature_correlation, [frame, small_data]),
        (plots.roofline, [small_data]),
        (plots.transfer, [pd.DataFrame([[0.5, 0.7]])]),
    ]:
        ax = Figure().subplots()
        assert draw(*arguments, ax=ax) is ax and ax.has_data()
        ax.figure.draw_without_rendering()


def test_a_report_names_the_winner_of_the_final_and_not_a_lucky_trial(tmp_path):
    with cinnpy.Tuner("relu:shape=999", model="random") as tuner:
        tuner.tell(batch := tuner.ask(2), [1.0, 2.0])
        tuner.add(batch[1], Measurement("ok", 3.0, (3.0,), method=f"9 {IN_TURNS}"), "repeat")
        cinnpy.write_report(cinnpy.Dataset.of(tuner.records), tmp_path / "r.html")
    assert "Our fastest: 3 s" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_report_stands_alone_and_keeps_names_as_text(evaluation, small_data, tmp_path):
    (tmp_path / "t.csv").write_text("<script>,time\n<b>,1\n")
    for subject in (evaluation, small_data[:50], cinnpy.load_dataset(tmp_path / "t.csv")):
        cinnpy.write_report(subject, tmp_path / "r.html")
        page = (tmp_path / "r.html").read_text(encoding="utf-8")
        assert "data:image/png" in page and not any(
            text in page for text in ("<script>", "<b>", "<memory>", "http:", "https:")
        )

import inspect
import zipfile

import numpy as np
import pytest
import scipy.optimize
import skops.io
import xgboost
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import cinnpy
from cinnpy import FeatureModel, XGBoostEstimator
from cinnpy.models import get_model
from cinnpy.models.examples import relative_speed
from cinnpy.models.gaussian_process import GaussianProcess, Points
from cinnpy.models.protocol import checked_scores
from tests.helpers import FEW_TREES

CONV = cinnpy.search_space("conv2d:n=1,c=16,h=28,w=28,f=32,kh=3,kw=3", "h100").sample(300, 0)


def made_up_seconds(candidates):
    return 1e-4 * (
        1
        + np.abs(np.log2(cinnpy.extract_features(candidates)["threads_per_block"].to_numpy() / 128))
    )


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (FEW_TREES, "m.ubj"),
        (xgboost.XGBRanker(n_estimators=40), "m.zip.xz"),
        (HistGradientBoostingRegressor(max_iter=20), "m.skops"),
        (make_pipeline(StandardScaler(), Ridge()), "m.skops"),
    ],
)
def test_a_model_learns_and_survives_saving(estimator, name, small_data, tmp_path):
    model, one = (
        FeatureModel("full", estimator).fit(small_data),
        small_data.ok[small_data.ok.tasks == small_data.tasks[0]],
    )
    assert spearmanr(model.predict(one), -one.seconds).statistic > 0.6
    assert np.median(np.abs(np.log(model.predict_seconds(one) / one.seconds))) < 0.3
    model.update(CONV[:9], np.append(made_up_seconds(CONV[:8]), np.nan))
    model.save(tmp_path / name)
    loaded = cinnpy.load_model(tmp_path / name)
    assert (loaded.inputs, loaded.columns) == (model.inputs, model.columns)
    for candidates in (one, CONV):
        np.testing.assert_allclose(loaded.predict(candidates), model.predict(candidates), atol=1e-6)


def test_unknown_features_and_newer_or_damaged_files_are_refused(small_data, tmp_path):
    FeatureModel("cinn", FEW_TREES).fit(small_data).save(file := tmp_path / "m.ubj")
    good = file.read_bytes()
    assert xgboost.Booster(model_file=file).num_boosted_rounds() == 40
    for content, cause in [
        (good.replace(b'"mem_read"', b'"mem_reed"'), "unknown here: mem_reed"),
        (good.replace(b'"format": 3', b'"format": 9'), "from a newer"),
        (good.replace(b'"cinn": 1', b'"cinn": 7'), "version 7 of the feature set cinn"),
        (good[: len(good) // 2], "cut short"),
        (b"\x80\x04pickle", "not a cinnpy model"),
        (b"", "not a cinnpy model"),
    ]:
        file.write_bytes(content)
        with pytest.raises(cinnpy.InputError, match=cause):
            cinnpy.load_model(file)


def test_a_saved_model_cannot_smuggle_a_function(tmp_path):
    estimator = make_pipeline(FunctionTransformer(print), Ridge())
    skops.io.dump({"about": "{}", "estimator": estimator}, tmp_path / "m.skops")
    with pytest.raises(cinnpy.InputError, match=r"builtins\.print"):
        cinnpy.load_model(tmp_path / "m.skops")


@pytest.mark.parametrize(
    ("name", "least"), [("xgboost", 0.8), ("forest", 0.4), ("pretrained-gpu", 0.55)]
)
def test_updates_correct_the_model_and_failures_rank_last(name, least):
    model, seconds = get_model(name), made_up_seconds(CONV)
    seconds[failing := cinnpy.extract_features(CONV)["vthreads"].to_numpy() > 1] = np.nan
    model.update(CONV[:100], seconds[:100])
    scores, failing, seconds = model.predict(CONV[100:]), failing[100:], seconds[100:]
    assert np.median(scores[failing]) < np.quantile(scores[~failing], 0.1)
    assert spearmanr(scores[~failing], -seconds[~failing]).statistic > least
    assert model.uncertainty(CONV[:100]).mean() < model.uncertainty(CONV[100:]).mean()
    assert np.median(
        model.predict_seconds(CONV[100:])[~failing] / seconds[~failing]
    ) == pytest.approx(1, abs=0.5)


def test_one_tasks_failures_leave_another_alone():
    model, other = (
        cinnpy.load_model("pretrained-gpu"),
        cinnpy.search_space("relu:shape=99999", "h100").sample(9, 0),
    )
    before = model.predict(other)
    model.update(CONV[:4], [np.nan] * 4)
    assert (model.predict(other) == before).all() and np.isfinite(model.predict(CONV)).all()


def test_estimators_and_frames_work_with_scikit_learn(small_data):
    ok = small_data.ok
    frame, labels = cinnpy.extract_features(ok), relative_speed(ok.seconds, ok.tasks)
    pipeline = clone(make_pipeline(StandardScaler(), XGBoostEstimator("regression", 30)))
    scores = cross_val_predict(pipeline, frame, labels, groups=ok.workloads, cv=GroupKFold(4))
    assert spearmanr(scores, labels).statistic > 0.4


def test_the_gaussian_process_finds_the_input_that_matters():
    def points(rows):
        return Points(rows, rows[:, :0], np.ones(len(rows)))

    inputs = np.random.default_rng(0).normal(size=(90, 4))
    labels = np.sin(2 * inputs[:, 0])
    process = GaussianProcess.fit(points(inputs[:60]), labels[:60])
    assert process.settings.lengths.argmin() == 0
    assert np.median(np.abs(process.predict(points(inputs[60:]))[0] - labels[60:])) < 0.1


def test_the_gaussian_processs_gradient_is_that_of_its_loss(monkeypatch):
    def checked(loss, start, **options):
        by_differences = scipy.optimize.approx_fprime(start + 0.3, lambda x: loss(x)[0], 1e-6)
        np.testing.assert_allclose(loss(start + 0.3)[1], by_differences, rtol=1e-3, atol=1e-3)
        calls.append(loss)
        return scipy.optimize.minimize(loss, start, **options)

    calls, rows = [], np.random.default_rng(0).normal(size=(20, 5))
    monkeypatch.setattr("cinnpy.models.gaussian_process.minimize", checked)
    GaussianProcess.fit(Points(rows[:, :3], rows[:, 3:4], rows[:, 0]), rows[:, 4])
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("scores", "cause"), [([1, 2], "shape"), ([np.nan] * 300, "not finite"), ("fast", "numbers")]
)
def test_a_model_that_breaks_the_protocol_is_named(scores, cause):
    with pytest.raises(cinnpy.InputError, match=f"Mine.predict.*{cause}"):
        checked_scores(type("Mine", (), {"predict": lambda *_: scores})(), CONV)


def test_the_common_knobs_baseline_prefers_the_commonest_values(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,seconds\n1,1,1\n1,2,1\n1,3,1\n2,3,1\n")
    scores = get_model("common-knobs").predict(cinnpy.load_dataset(tmp_path / "t.csv"))
    assert (8 * scores).tolist() == [3 + 1, 3 + 1, 3 + 2, 1 + 2]


def test_a_model_that_would_unpack_to_gigabytes_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.skops", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("schema.json", "[" + "{}," * 5_000_000 + "{}]")
    with pytest.raises(cinnpy.InputError, match="more than the limit of 1 GB"):
        cinnpy.load_model(tmp_path / "m.skops")


def test_a_prediction_reaches_xgboost_in_four_calls(monkeypatch):
    def spy(*arguments):
        stack.extend(frame.filename for frame in inspect.stack())
        return original(*arguments)

    model = cinnpy.load_model("pretrained-gpu")
    original, stack = xgboost.Booster.inplace_predict, []
    monkeypatch.setattr(xgboost.Booster, "inplace_predict", spy)
    model.predict(CONV)
    assert sum(file.startswith(cinnpy.__path__[0]) for file in stack) == 4


def test_a_tables_seconds_need_updates(tmp_path):
    (tmp_path / "t.csv").write_text("a,seconds\n" + "".join(f"{n},{n}\n" for n in range(1, 30)))
    data = cinnpy.load_dataset(tmp_path / "t.csv")
    for model in (FeatureModel("knobs"), FeatureModel("knobs").fit(data)):
        with pytest.raises(cinnpy.InputError, match="need some updates"):
            model.predict_seconds(data)
        model.update(data.candidates[::2], data.seconds[::2])
        assert np.median(model.predict_seconds(data) / data.seconds) == pytest.approx(1, abs=0.2)

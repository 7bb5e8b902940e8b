"""The two promises: what a release's manual shows keeps working, and stored files open whole.

The files under fixtures/ are never regenerated. A new format version adds a folder, and a release
adds the output of `python -m experiments.shown_names`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cinnpy
from cinnpy import tile_config
from experiments.shown_names import existing_names, last_word
from tests.stored_models import check_stored_model, stored_models

ROOT = Path(__file__).parents[1]
VERSIONS = sorted((ROOT / "tests" / "fixtures").glob("v*"))
SHOWN = sorted((ROOT / "tests" / "fixtures" / "shown").iterdir())


def contents(data):
    return [
        [
            r.candidate.template.name,
            r.candidate.knobs,
            r.origin,
            r.measurement.outcome,
            list(r.measurement.timings),
        ]
        for r in data
    ]


@pytest.mark.parametrize("release", SHOWN, ids=lambda release: release.stem)
def test_a_name_that_a_release_showed_is_still_there_or_has_its_upgrade_step(release):
    gone = set(release.read_text().splitlines()) - set(existing_names())
    spans = " ".join(re.findall(r"`[^`]+`", (ROOT / "docs" / "upgrading.md").read_text()))
    with_a_step = set(re.findall(r"[\w-]+", spans))
    assert [name for name in sorted(gone) if last_word(name) not in with_a_step] == []


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_stored_files_open_whole(folder, tmp_path):
    folder = shutil.copytree(folder, tmp_path / "copy")  # A migration may write to them.
    expected = json.loads((folder / "expected.json").read_text())
    data = cinnpy.load_dataset(folder / "dataset.parquet")
    assert contents(data) == expected["dataset"]
    assert sorted(set(data.tasks)) == expected["tasks"]
    assert contents(cinnpy.load_dataset(folder / "runs.db")) == expected["database"]
    np.testing.assert_allclose(
        cinnpy.load_model(folder / "model.ubj").predict(data), expected["scores"], atol=1e-5
    )
    assert [
        dict(e.config) for e in tile_config.load_configs(folder / "tiles.json").entries
    ] == expected["configs"]
    for target, (values, features) in expected["features"].items():
        sketch = cinnpy.Sketch.from_json(*features.pop("sketch"))
        row = cinnpy.extract_features([cinnpy.Candidate(sketch, tuple(values))]).iloc[0]
        assert row[list(features)].to_dict() == pytest.approx(features), target


@pytest.mark.parametrize(
    "file", stored_models(), ids=lambda file: f"{file.parent.name}/{file.name}"
)
def test_a_stored_model_of_any_kind_scores_as_it_did(file, tmp_path):
    check_stored_model(file, tmp_path)


def test_a_model_of_labels_is_frozen(small_data):
    model = cinnpy.load_model(ROOT / "tests" / "fixtures" / "v1" / "model.ubj")
    with pytest.raises(cinnpy.InputError, match="frozen; train a new model"):
        model.fine_tune(small_data)


def test_a_saved_kernel_and_network_open_and_run():
    folder = ROOT / "tests" / "fixtures" / "saved-v1"
    x = np.array([[1, -1]], "float32")
    assert cinnpy.load_kernel(folder / "kernel.npz")(x).tolist() == [[1, 0]]
    (y,) = cinnpy.load_network(folder / "network.npz")({"x": x})
    assert y.tolist() == [[0, 0, 9]]


def test_a_wheel_trains_and_tunes_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True
    )
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")],
        check=True,
    )
    code = """
import cinnpy
assert "site" in cinnpy.__file__
cinnpy.FeatureModel("cinn", cinnpy.XGBoostEstimator(rounds=5)).fit(cinnpy.load_dataset("cpu")[:99])
assert len(cinnpy.load_dataset("mmperf-sm80")) > 1000
assert cinnpy.evaluate("roller-v100", "random", folds="roller").summary()["workloads"] == 64
assert cinnpy.tune("relu:shape=64", trials=1).seconds > 0
assert cinnpy.emulate(cinnpy.tune("relu:shape=64", "h100", trials=0).candidate) is None
"""
    subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        check=True,
    )


@pytest.mark.parametrize("name", ["runs.db", "dataset.parquet"])
def test_stored_described_records_and_results_open_whole(name, tmp_path):
    """The records are times of NumPy's `maximum`, on as many cells as a config's block has."""
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "described-v1", tmp_path / "copy")
    expected, data = (
        json.loads((folder / "expected.json").read_text()),
        cinnpy.load_dataset(folder / name),
    )
    assert [each.knobs for each in data.candidates] == expected["configs"]
    assert data.seconds.tolist() == expected["seconds"]
    threads = [config["threads"] for config in expected["configs"]]
    assert cinnpy.extract_features(data)["threads_per_block"].tolist() == threads
    replayed = cinnpy.load_result(folder / "replay.json")
    assert replayed.share_of_optimum == pytest.approx(expected["share_of_optimum"])


def test_a_librarys_stored_calls_and_their_model_open_whole():
    """The records are a few of the dataset library-times, and have its credit."""
    folder = ROOT / "tests" / "fixtures" / "calls-v1"
    expected = json.loads((folder / "expected.json").read_text())
    data = cinnpy.load_dataset(folder / "dataset.parquet")
    calls = [(x.template.describe(x.values)["Call"], x.template.device) for x in data.candidates]
    assert list(map(" on ".join, calls)) == expected["calls"]
    assert data.seconds.tolist() == expected["seconds"]
    model = cinnpy.load_model(folder / "model.ubj.xz")
    np.testing.assert_allclose(model.predict_seconds(data), expected["estimates"], 1e-4)

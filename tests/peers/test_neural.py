"""The models that need PyTorch."""

import subprocess

import numpy as np
import pytest

import cinnpy
from cinnpy.models import get_model
from tests.helpers import command
from tests.stored_models import check_stored_model, stored_models

NAMES = ["network", "tenset-mlp"]


@pytest.mark.parametrize("name", NAMES)
def test_it_ranks_held_out_workloads(name, cpu_data):
    found = cinnpy.evaluate(
        cpu_data, name, folds=np.unique(cpu_data.tasks, return_inverse=True)[1] % 5 // 4 - 1
    )
    assert found.means.loc[name, "pairwise"] > 0.68


@pytest.mark.parametrize("name", NAMES)
def test_it_survives_saving_and_damage_is_refused(name, small_data, tmp_path):
    model, some = get_model(name).fit(small_data), small_data.ok[:60]
    model.update(some.candidates[:9], 2 * some.seconds[:9])
    model.save(tmp_path / "m.zip")
    loaded = cinnpy.load_model(tmp_path / "m.zip")
    np.testing.assert_allclose(loaded.predict(some), model.predict(some), atol=1e-5)
    np.testing.assert_allclose(
        get_model(name).fit(small_data).predict(small_data[-9:]),
        model.fit(small_data).predict(small_data[-9:]),
        atol=1e-5,
    )
    (tmp_path / "m.zip").write_bytes((tmp_path / "m.zip").read_bytes()[:-99])
    with pytest.raises(cinnpy.InputError, match="not a cinnpy model"):
        cinnpy.load_model(tmp_path / "m.zip")


@pytest.mark.parametrize("name", NAMES)
def test_it_goes_through_the_commands(name, small_data, tmp_path):
    small_data.save(data := tmp_path / "runs.parquet")
    file = tmp_path / "m.zip"
    for words in [
        ("train", data, "--model", name, "-o", file),
        ("evaluate", data, "--model", file, "--frozen"),
        ("tune", "relu:shape=4096", "--model", file, "--trials", 3),
        ("replay", "cpu-matmul-space", "--model", file, "--trials", 16, "--seeds", 1),
    ]:
        subprocess.run(command(*words), check=True)


@pytest.mark.parametrize("file", stored_models(neural=True), ids=lambda file: file.name)
def test_a_stored_network_scores_as_it_did(file, tmp_path):
    check_stored_model(file, tmp_path)

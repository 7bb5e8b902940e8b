import shutil
import subprocess
import sys
from functools import partial, wraps

import numpy as np
import pytest

import cinnpy
from cinnpy import cache
from cinnpy.evaluation.scoring import TRAINING_CODE
from cinnpy.features import sets
from cinnpy.models import boosting
from cinnpy.models.examples import Examples
from tests.helpers import FEW_TREES


@pytest.fixture
def data(small_data):
    return small_data.own[::8]


def trainings(data, **arguments):
    """How many folds an evaluation had to train."""
    lines = []
    cinnpy.evaluate(data, **{"models": FEW_TREES, "folds": 2} | arguments, report=lines.append)
    return len(lines)


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, monkeypatch):
    assert cache.remembered("key", lambda: np.ones(2)).tolist() == [1, 1]
    assert cache.remembered("key", lambda: np.zeros(2)).tolist() == [1, 1]
    (file,) = cache.cache_folder().rglob("*.npz")
    file.write_bytes(file.read_bytes()[:50])
    assert cache.remembered("key", lambda: np.zeros(2)).tolist() == [0, 0]
    monkeypatch.setenv("CINNPY_CACHE", str(file))
    assert cache.remembered("key", lambda: np.arange(2)).tolist() == [0, 1]


def test_nothing_is_trained_twice_unless_something_differs(data, monkeypatch):
    assert [trainings(data), trainings(data)] == [2, 0]
    assert trainings(data, seeds=2) == 2
    assert trainings(data, folds=3) == 3
    assert trainings(data, models=cinnpy.XGBoostEstimator(rounds=9)) == 2
    assert trainings(cinnpy.Dataset(data.candidates, data[::-1].table)) == 2
    monkeypatch.setattr(boosting, "LARGEST_ERROR", 0.2)
    assert trainings(data) == 2


def test_another_process_finds_the_results(data, tmp_path):
    data.save(tmp_path / "d.parquet")
    trainings(tmp_path / "d.parquet")
    files = sorted(cache.cache_folder().rglob("*.npz"))
    code = f"import cinnpy; from cinnpy import *; evaluate('d.parquet', {FEW_TREES}, folds=2)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert sorted(cache.cache_folder().rglob("*.npz")) == files


def test_an_evaluation_needs_no_extra(data, tmp_path):
    data.save(tmp_path / "d.parquet")
    code = f"""
import sys
class Bare:
    def find_spec(self, name, *_):
        if name in ("torch", "tvm", "triton", "onnx", "onnxruntime", "ray", "cuda", "cupy"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Bare())
from cinnpy import *
evaluate("d.parquet", {FEW_TREES}, folds=2)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_users_feature_is_computed_anew_when_its_code_changes(data, monkeypatch):
    monkeypatch.setattr(sets, "SETS", dict(sets.SETS))
    for value in (1, 2):
        cinnpy.register_features("mine", {"mine": "A constant."})(lambda _, v=value: {"mine": v})
        assert set(cinnpy.extract_features(data, "full+mine")["mine"]) == {value}
        assert [trainings(data, features="full+mine") for _ in range(2)] == [2, 0]


def test_an_edit_to_the_source_changes_the_key_before_and_after_a_restart(tmp_path):
    shutil.copytree(cinnpy.__path__[0], tmp_path / "cinnpy", ignore=lambda *_: ["pretrained"])
    code = """
from cinnpy.cache import code_digest
print(code_digest("targets"), code_digest("targets"))
with open("cinnpy/targets/target.py", "a") as file:
    file.write("# An edit.\\n")
print(code_digest("targets"), code_digest("targets"))
"""
    run = partial(subprocess.check_output, [sys.executable, "-c", code], cwd=tmp_path)
    first, same, *edited = run().split()
    assert first == same and len({first, *edited, run().split()[0]}) == 4


def test_a_users_stand_in_for_a_built_in_function_is_never_cached(data, monkeypatch):
    cinnpy.extract_features(data)
    for value in (1, 2):
        monkeypatch.setattr(sets, "hardware_features", lambda _, v=value: {"estimated_seconds": v})
        assert set(cinnpy.extract_features(data)["estimated_seconds"]) == {value}


@pytest.mark.parametrize("wrap", [staticmethod, property, wraps(Examples.of)])
def test_a_patched_method_matches_no_key(wrap, monkeypatch):
    assert cache.code_digest(*TRAINING_CODE) == cache.code_digest(*TRAINING_CODE)
    monkeypatch.setattr(Examples, "of", wrap(lambda: None))
    assert cache.code_digest(*TRAINING_CODE) != cache.code_digest(*TRAINING_CODE)

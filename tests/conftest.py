import os
from pathlib import Path

import matplotlib
import pytest

import cinnpy

matplotlib.use("agg")
# Tests run side by side, where a thread that spins only holds the others up.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OMP_PROC_BIND", "false")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CINNPY_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CINNPY_MIRROR", raising=False)


@pytest.fixture(scope="session")
def public_data():
    """Copies of the public logs, which are no part of this repository."""
    folder = Path(
        os.environ.get("CINNPY_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data"
    )
    if not folder.is_dir():
        pytest.skip("no copy of the public logs; name one in CINNPY_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def measurer():
    with cinnpy.Measurer("cpu", cinnpy.Timing(budget=0.001)) as shared:
        yield shared


@pytest.fixture(scope="session")
def small_data():
    """The first eight workloads of the shipped dataset."""
    data = cinnpy.load_dataset("cpu")
    return data[[task in list(dict.fromkeys(data.tasks))[:8] for task in data.tasks]]

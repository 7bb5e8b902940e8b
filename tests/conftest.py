import os
import resource
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import pytest

import cinnpy
from tests.helpers import FEW_TREES, Memoriser

matplotlib.use("agg")
# Tests run side by side, where a thread that spins only holds the others up.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OMP_PROC_BIND", "false")
os.environ.setdefault("OMP_NUM_THREADS", "2")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """The notebooks take longest. If they came last, the other workers would stand idle."""
    items.sort(key=lambda item: "test_a_notebook_runs" not in item.name)


@pytest.fixture(scope="session", autouse=True)
def cache_of_shared_fixtures(tmp_path_factory):
    os.environ["CINNPY_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CINNPY_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CINNPY_MIRROR", raising=False)


@pytest.fixture
def full_disk():
    """Inside `with full_disk(size)`, this process can write no file beyond that many bytes."""

    @contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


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
def cpu_data():
    return cinnpy.load_dataset("cpu")


@pytest.fixture(scope="session")
def small_data(cpu_data):
    """The first eight workloads of the shipped CPU runs."""
    first = list(dict.fromkeys(cpu_data.tasks))[:8]
    return cpu_data[[task in first for task in cpu_data.tasks]]


@pytest.fixture(scope="session")
def evaluation(small_data):
    models = {"trees": FEW_TREES, "<memory>": Memoriser()}
    return cinnpy.evaluate(small_data, models, features="hardware", folds=4)

import copy
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest

import cinnpy
from tests.helpers import QUICK

HUNG_SECONDS = 120
X = np.float32([-1, 2, -3, 4])


def tune_relu():
    result = cinnpy.tune("relu:shape=4", "cpu:2", trials=2, timing=QUICK, model="random")
    result.kernel(X)  # Loaded code must not keep the result from being copied or sent back.
    return copy.deepcopy(result), multiprocessing.current_process().daemon


def test_a_worker_of_a_multiprocessing_pool_can_tune_and_return_the_result():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result, still_a_daemon = pool.apply_async(tune_relu).get(HUNG_SECONDS)
    assert result.best.status == "measured"
    assert result.kernel(X).tolist() == [0, 2, 0, 4]
    assert len(result.history) >= 2
    assert still_a_daemon


def test_a_killed_parent_leaves_no_worker_and_no_file(tmp_path):
    code = """
import os, re, cinnpy
parent = os.getpid()
def run(config):
    print(os.getpid(), flush=True)
    os.kill(parent, 9)
    re.fullmatch("(a*)*b", "a" * 99)  # It never ends, and holds the GIL.
cinnpy.tune_function(run, cinnpy.knob_space("s", {"x": [0]}), isolate=True)
"""
    (folder := tmp_path / "temporary").mkdir()
    # The worker holds the pipe, so this returns only once it has ended.
    done = subprocess.run(
        [sys.executable, "-c", code], env={**os.environ, "TMPDIR": str(folder)},
        capture_output=True, text=True, timeout=HUNG_SECONDS,
    )  # fmt: skip
    assert done.returncode == -9 and done.stderr.split()[0].isdigit()
    deadline = time.monotonic() + HUNG_SECONDS
    while list(folder.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(folder.iterdir())


def test_a_temporary_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(cinnpy.SetupError, match="cannot write to the temporary folder"):
        cinnpy.tune_function(len, cinnpy.knob_space("s", {"x": [0]}), isolate=True)

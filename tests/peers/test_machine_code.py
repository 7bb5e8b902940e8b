"""Our kernels against those of Triton's compiler, at the same configs."""

import os
import subprocess
import sys


def test_each_config_takes_tritons_shared_memory_and_neither_spills():
    command = [sys.executable, "-m", "experiments.machine_code"]
    table = subprocess.check_output(command, text=True, env=os.environ | {"TRITON_INTERPRET": "0"})
    rows = [line.strip("| ").split(" | ") for line in table.splitlines() if "stages" in line]
    assert len(rows) == 6
    for *_, spilled, shared, conflicts in rows:
        ours, theirs = shared.split(" / ")
        assert (spilled, ours, conflicts) == ("0 / 0", theirs, "1")

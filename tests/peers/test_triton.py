"""Triton's own autotuner. Its interpreter stands in for a GPU."""

import re
import runpy
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import triton

import cinnpy

DOCS = Path(__file__).parents[2] / "docs"


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def test_the_autotuner_times_only_the_five_best_estimates():
    example = runpy.run_path(DOCS / "examples/triton_matmul.py")
    kernel = example["autotuned"]("h100", do_bench=lambda call, quantiles: [seconds_of(call)] * 3)
    for m in (9, 150):
        a, b = torch.rand(m, 80, dtype=torch.float16), torch.rand(80, 96, dtype=torch.float16)
        torch.testing.assert_close(example["matmul"](kernel, a, b), (a.float() @ b.float()).half())
        work = f"matmul:m={m},n=96,k=80,dtype=float16"
        timed = cinnpy.estimate_tiles(work, "h100", list(kernel.configs_timings))
        everything = cinnpy.estimate_tiles(work, "h100", example["CONFIGS"])
        assert np.sort(timed) == pytest.approx(np.sort(everything)[:5])


def test_the_manuals_example_of_tune_function_runs(monkeypatch, tmp_path, capsys):
    (code,) = re.findall(r"```py\n(.*?)```", (DOCS / "tuning-your-own.md").read_text(), re.DOTALL)
    script = tmp_path / "example.py"
    script.write_text(code.replace('"cuda"', '"cpu"').replace("1 << 24", "1 << 10"))
    monkeypatch.setattr(triton.testing, "do_bench", lambda call: 1e3 * seconds_of(call))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "the interpreter")
    runpy.run_path(script)
    assert "BLOCK" in capsys.readouterr().out

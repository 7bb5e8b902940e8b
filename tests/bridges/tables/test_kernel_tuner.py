import json

import numpy as np
import pytest

import cinnpy

HEAD = """{
"device_name": "G",
"kernel_name": "k",
"tune_params_keys": ["block"],
"cache": {
"""


def cache(*results):
    """A cache as it stands while Kernel Tuner is running: its two braces are still open."""
    entries = (f'"{n}": {json.dumps({"block": n} | each)}' for n, each in enumerate(results))
    return HEAD + ",\n".join(entries)


def t4_entry(block, invalidity="correct", correctness=1, unit="ms"):
    return {
        "configuration": {"block": block},
        "invalidity": invalidity,
        "correctness": correctness,
        "measurements": [{"name": "time", "value": 0.5, "unit": unit}],
    }


@pytest.mark.parametrize("key", ["time", "__error__", "GFLOP/s"])
def test_a_failure_is_found_under_any_key(key, tmp_path):
    words = [{key: "CompilationFailedConfig"}, {key: "RuntimeFailedConfig"}]
    (file := tmp_path / "k.json").write_text(cache({"time": 0.5}, *words, {"time": -1}) + "}}")
    result = cinnpy.import_kernel_tuner(file)
    assert result.dataset.column("outcome").tolist() == ["ok", "build_error", "run_error"]
    assert [each.line for each in result.skipped] == [4]


@pytest.mark.parametrize(
    ("end", "skipped"),
    [
        ("}\n}", 0),
        ("}", 0),
        ("", 0),
        (",\n", 0),
        (',\n"2": {"block": 2, "ti', 1),
        (',\n"2": {"block": 2, "time": 1', 1),
    ],
)
def test_a_cache_may_stop_anywhere(end, skipped, tmp_path):
    (file := tmp_path / "k.json").write_text(cache({"time": 0.5}, {"time": 0.25}) + end)
    result = cinnpy.import_kernel_tuner(file)
    assert result.dataset.seconds.tolist() == [0.0005, 0.00025] and len(result.skipped) == skipped


def test_t4_results(tmp_path):
    entries = [
        t4_entry(1),
        t4_entry(2, unit="us"),
        t4_entry(3, unit=""),
        {"configuration": {"block": 4}, "times": {"runtimes": [1, 3]}},
        t4_entry(5, "compile"),
        t4_entry(6, correctness=0),
        t4_entry(7, unit="cycles"),
        t4_entry(8, "Correct."),
    ]
    data = {"metadata": {"timeunit": "seconds"}, "results": entries}
    (file := tmp_path / "a100.json").write_text(json.dumps(data))
    result = cinnpy.import_kernel_tuner(file)
    np.testing.assert_allclose(result.dataset.seconds, [5e-4, 5e-7, 0.5, 2, np.nan, np.nan])
    assert result.dataset.column("outcome")[4:].tolist() == ["build_error", "wrong_result"]
    assert [each.line for each in result.skipped] == [7, 8]

    file.write_text(json.dumps({"results": entries[2:3]}))
    with pytest.raises(cinnpy.InputError, match=r"no unit for the time of entry 1.* --unit"):
        cinnpy.load_dataset(file)
    assert cinnpy.import_kernel_tuner(file, unit="ms").dataset.seconds.tolist() == [5e-4]


def test_a_cache_opens_as_data_and_is_not_taken_for_a_log(tmp_path):
    (file := tmp_path / "k.json").write_text(cache({"time": 0.5}) + "}}")
    assert cinnpy.load_dataset(file).candidates[0].template.device == "G"
    (skipped,) = cinnpy.import_ansor(file, "v100").skipped
    assert "use cinnpy import kernel-tuner" in skipped.reason

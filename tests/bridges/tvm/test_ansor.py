import gzip
import json
import lzma

import numpy as np
import pytest

import cinnpy
from cinnpy import files
from cinnpy.bridges.tvm import ansor_keys
from cinnpy.workloads import static_shape
from tests.helpers import log_line, tiled_steps


def imported(tmp_path, *lines, device="v100"):
    (tmp_path / "a.log").write_text("".join(lines))
    return cinnpy.import_ansor(tmp_path / "a.log", device)


def test_records_of_one_step_list_share_a_sketch_and_compute_the_workload(tmp_path):
    other = tiled_steps(16, 24, 8, i=(2, 2, 1, 2), j=(1, 3, 4, 1), r=(1, 4), lanes=(3, 4), unroll=0)
    data = imported(tmp_path, log_line(costs=(0.001, 0.003)), log_line(steps=other)).dataset
    assert len(data.candidates.templates) == 1 and data.seconds.tolist() == [0.002, 0.001]
    frame = cinnpy.extract_features(data)[["blocks", "threads_per_block", "shared_bytes"]]
    assert frame.to_numpy().tolist() == [[6, 8, 4 * (8 * 4 + 4 * 8)], [4, 6, 4 * (8 * 4 + 4 * 12)]]
    assert list(map(cinnpy.emulate, data.candidates)) == [None, None]


@pytest.mark.parametrize(
    ("key", "steps"),
    [
        (
            ["reduction_layer", [6, 5, 7], [1, 2], False],
            [["FU", 1, [1, 2]], ["SP", 1, 1, 35, [8], 1], ["AN", 1, 2, 6], ["AN", 1, 0, 5]],
        ),
        (
            ["reduction_layer", [6, 35], 1, True],
            [["SP", 1, 2, 35, [4], 0], ["RF", 1, 2, 0], ["AN", 1, 0, 6]],
        ),
        (
            ["pool_layer", "avg", 1, 2, 5, 5, 3, 3, 2, "SAME"],
            [["CI", 1], ["FU", 3, [0, 1, 2, 3]], ["AN", 3, 0, 6], ["CA", 2, 3, 0]],
        ),
        (
            ["conv2d_layer", 1, 2, 4, 4, 3, 1, 1, 1, "VALID"],
            [["CHR", 1, "shared", [3]], ["CA", 2, 4, 1], ["CI", 1], ["AN", 4, 1, 5]],
        ),
    ],
)
def test_other_step_lists(key, steps, tmp_path):
    result = imported(tmp_path, log_line(key, steps))
    assert result.skipped == () and cinnpy.emulate(result.dataset.candidates[0]) is None


def test_a_bad_line_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_LINE_BYTES", 4000)
    bad = {
        "damaged": log_line()[:80] + "\n",
        "not an Ansor record": "[1, 2]\n",
        "nested": "[" * 3000 + "\n",
        "longer than the limit": "x" * 9000 + "\n",
        "key 'cut' is not a JSON list": log_line("?").replace('\\"?\\"', "cut"),
        "unknown workload key": log_line(["0123abcd", [1, 2]]),
        "impossible time [-1": log_line(costs=[-1]),
        "impossible time [nan": log_line(costs=[float("nan")]),
        "impossible time [1": log_line(costs=[1e10]),
        "another workload": log_line(["matmul_layer", 16, 24, 8]),
        "no such primitive": log_line(steps=[["SA", 2, 0, 2, 1]]),
        "does not fit": log_line(steps=[["AN", 9, 0, 5]]),
        "split length 0": log_line(steps=[["SP", 2, 0, 16, [0], 1]]),
        "cannot be from cuda:v100": log_line().replace("cuda -keys", "llvm -keys"),
    }
    result = imported(tmp_path, log_line(), *bad.values(), "\n", log_line(costs=[1e10], error=7))
    assert [(r.line, r.measurement.outcome) for r in result.dataset] == [
        (1, "ok"),
        (len(bad) + 3, "timeout"),
    ]
    for number, (cause, skipped) in enumerate(zip(bad, result.skipped, strict=True), 2):
        assert cause in skipped.reason and str(skipped).startswith(f"{tmp_path}/a.log:{number}: ")


def test_comments_are_no_records(tmp_path):
    result = imported(tmp_path, "# Tuned on Monday.\n", log_line(), "  # The end.")
    assert [record.line for record in result.dataset] == [2] and result.skipped == ()


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ({"input": ["llvm", "demo", [8], {}], "config": {}, "result": [[1], 0]}, "AutoTVM"),
        ({"i": ["llvm", "demo", [8], {}], "r": [[1], 0]}, "AutoTVM"),
        ([0, [[[], []], [0.001], {}, []]], "MetaSchedule"),
        (["1234", "AAAA"], "MetaSchedule"),
    ],
)
def test_tvms_other_formats_are_named(record, name, tmp_path):
    assert name in imported(tmp_path, json.dumps(record)).skipped[0].reason
    with pytest.raises(cinnpy.InputError, match=f"a.log: .*{name}"):
        cinnpy.load_dataset(tmp_path / "a.log")


def computed(tmp_path, key, steps):
    """Small whole inputs, and what the kernel of a CPU log's one record makes of them."""
    result = imported(tmp_path, log_line(key, steps).replace("cuda -", "llvm -"), device="cpu")
    assert result.skipped == ()
    candidate, rng = result.dataset.candidates[0], np.random.default_rng(0)
    shapes = [static_shape(buffer) for buffer in candidate.sketch.workload.inputs]
    inputs = [rng.integers(-3, 4, shape).astype("float32") for shape in shapes]
    return inputs, cinnpy.Kernel(candidate)(*inputs)


def test_the_matmul_tutorial(tmp_path):
    steps = [["SP", 2, 2, 6, [3], 1], ["SP", 4, 1, 8, [4], 1]]
    (a, b, c), out = computed(tmp_path, ["matmul_add", 4, 6, 8, "float32"], steps)
    assert a.shape == (4, 6) and np.array_equal(out, a @ b + c)


@pytest.mark.parametrize(
    ("strides", "padding", "steps", "sides"),
    [([2, 1], [1, 0], (2, 1), [(1, 1), (0, 0)]), (1, "SAME", (1, 1), [(1, 1), (1, 0)])],
)
def test_the_convolution_tutorial(strides, padding, steps, sides, tmp_path):
    key = ["conv2d_layer", 1, 5, 6, 4, 2, 3, 2, strides, padding]
    log = [["CI", 5], ["CI", 1], ["SP", 3, 4, 2, [2], 1], ["SP", 6, 1, 4, [2], 1], ["CA", 3, 6, 1]]
    (x, weight, bias), out = computed(tmp_path, key, log)
    padded = np.pad(x, [(0, 0), (0, 0), *sides])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (2, 3))
    sums = np.einsum("nchwrs,fcrs->nfhw", windows[:, :, :: steps[0], :: steps[1]], weight)
    assert x.shape == (1, 2, 5, 6) and np.array_equal(out, np.maximum(sums + bias, 0))


def test_compressed_files_and_one_cut_short(tmp_path):
    text = "".join(log_line(costs=[n]) for n in range(1, 400)).encode()
    (tmp_path / "a.log.gz").write_bytes(gzip.compress(text)[:-60])
    (tmp_path / "b.json.xz").write_bytes(lzma.compress(text))
    (tmp_path / "LICENSE").write_text("not a log")
    result = cinnpy.import_ansor([tmp_path, tmp_path / "b.json.xz"], "v100")
    assert 600 < len(result.dataset) < 798 and len(result.skipped) == 1
    assert "rest of the file" in result.skipped[0].reason


def test_a_users_own_key(tmp_path, monkeypatch):
    monkeypatch.setitem(ansor_keys.KEYS, "dense", None)
    cinnpy.register_ansor_key(
        "dense", lambda a, b: cinnpy.workload("matmul", m=a[0], k=a[1], n=b[1])
    )
    assert (
        imported(tmp_path, log_line(["dense", [16, 8], [8, 24]])).dataset[0].candidate.template.name
        == "matmul:m=16,n=24,k=8"
    )


@pytest.mark.parametrize(
    ("name", "device", "counts", "limit"),
    [
        ("roller-mi50/pooling", "mi50", None, 65536),
        ("roller-v100/depthwise", "v100", None, 49152),
        ("mmperf-sm80", "a100", (30080, 28603), 49152),
    ],
)
def test_public_logs_import_whole_and_fit_their_limits(public_data, name, device, counts, limit):
    result = cinnpy.import_ansor(public_data / name, device)
    assert result.skipped == ()
    frame = cinnpy.extract_features(result.dataset.ok, "hardware")
    assert frame["threads_per_block"].max() <= 1024 and frame["shared_bytes"].max() <= limit
    if counts:
        assert (len(result.dataset), len(frame)) == counts and frame["shared_bytes"].max() == limit


def test_hash_keys_are_counted(public_data):
    result = cinnpy.import_ansor(public_data / "hash-keys", "a100")
    assert (len(result.dataset), len(result.skipped)) == (0, 200)

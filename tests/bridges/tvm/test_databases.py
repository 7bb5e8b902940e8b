import gzip
import shutil
import subprocess

import numpy as np
import pytest

import cinnpy
from tests.bridges.tvm.graphs import (
    FIXTURES,
    elementwise,
    graph_of,
    lines_of,
    record,
    squared,
    workload_line,
    write_database as write,
)
from tests.helpers import command, log_line

WORKLOAD = workload_line(elementwise(squared))


def test_times_and_failures_are_kept_with_their_lines(tmp_path):
    write(tmp_path, [WORKLOAD], [record(seconds=[0.001, 0.003]), record(seconds=[1e10])])
    timed, failed = cinnpy.import_metaschedule(tmp_path).dataset
    assert (timed.line, timed.measurement.seconds) == (1, 0.002)
    assert (failed.line, failed.measurement.outcome) == (2, "unknown")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (record(seconds=None), "not been timed"),
        (record(seconds=[-1]), "impossible time"),
        (record(seconds=[float("nan")]), "impossible time"),
        (record(workload=1), "workload 1: damaged workload"),
        (record(workload=2), "workload 2: it is not in the file"),
        (record(workload=-1), "workload -1: it is not in the file"),
        (record(target=None), "names no target"),
        (record(target={"kind": "metal"}), "name its GPU with --device"),
        (record(target={"kind": "hexagon"}), "no target of the kind hexagon"),
        (record(target={"kind": "cuda", "arch": "sm_1"}), "architecture sm_1"),
        ({"a": 1}, "damaged line"),
    ],
)
def test_a_bad_line_costs_that_line_alone_and_is_counted(tmp_path, bad, cause):
    write(tmp_path, [WORKLOAD, ["1", "!!"]], [record(), bad, bad, record()])
    imported = cinnpy.import_metaschedule(tmp_path)
    assert [each.line for each in imported.dataset] == [1, 4]
    assert cause in imported.skipped[0].reason
    assert f"2 skipped: {imported.skipped[0].reason}" in imported.report()


def test_lines_with_random_bytes_changed_are_each_kept_or_skipped(tmp_path):
    file = write(tmp_path, [WORKLOAD], [record()]) / "database_tuning_record.json"
    rng, line = np.random.default_rng(0), np.frombuffer(file.read_bytes(), "uint8")
    lines = np.tile(line, (1000, 1))
    alphabet = np.frombuffer(b'0129-.e[]{}",lbv\xff', "uint8")
    lines[range(1000), rng.integers(len(line) - 1, size=1000)] = rng.choice(alphabet, 1000)
    file.write_bytes(lines.tobytes() + b"[" * 100_000)
    imported = cinnpy.import_metaschedule(tmp_path)
    assert len(imported.dataset) + len(imported.skipped) == 1001
    assert "nested too deeply" in imported.skipped[-1].reason


def test_the_device_is_the_users_or_the_folders_or_else_named_after_the_architecture(tmp_path):
    def device(*arguments):
        return cinnpy.load_dataset(*arguments).candidates.templates[0].device

    assert device(FIXTURES / "tensor-cores") == "cuda:sm_80"
    assert device(FIXTURES / "tensor-cores", "rtx3090") == "cuda:rtx3090"
    assert device(shutil.copytree(FIXTURES / "tensor-cores", tmp_path / "on-a100")) == "cuda:a100"
    with pytest.raises(cinnpy.InputError, match="target is llvm, which cuda:v100 is not"):
        device(FIXTURES / "cpu", "v100")


@pytest.mark.parametrize("kind", ["metal", "opencl"])
def test_records_of_a_portable_kind_are_those_of_the_gpu_that_is_named(tmp_path, kind):
    _, (trace, seconds, *_) = lines_of("gpu", "tuning_record")[0]
    write(tmp_path, lines_of("gpu", "workload"), [record(trace, seconds, {"kind": kind})])
    assert cinnpy.load_dataset(tmp_path, "t4")[0].candidate.template.device == "cuda:t4"
    assert len(cinnpy.import_metaschedule(tmp_path, "cpu").skipped) == 1


def test_tvm_0_26_holds_an_integer_where_0_27_refers_to_one(tmp_path):
    workloads, records = lines_of("cpu", "workload"), lines_of("cpu", "tuning_record")[:4]
    graphs = list(map(graph_of, workloads))
    for graph in graphs:
        graph["metadata"]["tvm_version"] = "0.26.0"
        for node in graph["nodes"]:
            if node["type"] == "ir.IntImm":
                node["data"]["value"] = graph["nodes"][node["data"]["value"]]["data"]
    older = cinnpy.load_dataset(write(tmp_path / "older", map(workload_line, graphs), records))
    newer = cinnpy.load_dataset(write(tmp_path / "newer", workloads, records))
    assert len(older) == 4 and list(older.candidates) == list(newer.candidates)


def test_data_may_be_either_file_or_a_folder_that_also_has_logs(tmp_path):
    folder = write(tmp_path / "run", [WORKLOAD], [record()])
    plain = folder / "database_tuning_record.json"
    plain.with_suffix(".json.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    (folder / "task_scheduler.log").write_text("[INFO] Initializing Task #0\n")
    for path in (tmp_path, folder, *folder.glob("database*")):
        assert len(cinnpy.load_dataset(path)) == 1
    shutil.copytree(FIXTURES / "tensor-cores", both := tmp_path / "a100")
    (both / "ansor.log").write_text(log_line())
    assert len(cinnpy.load_dataset(both)) == 5


def test_a_comment_among_the_workloads_is_none_of_them(tmp_path):
    other = workload_line(elementwise(lambda graph, x: x))
    file = write(tmp_path, [other, WORKLOAD], [record(workload=1)]) / "database_workload.json"
    before = cinnpy.load_dataset(tmp_path).workloads
    file.write_text("# Tuned on Monday.\n" + file.read_text())
    assert cinnpy.load_dataset(tmp_path).workloads == before


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(cinnpy.InputError, match="holds no MetaSchedule database"):
        cinnpy.import_metaschedule(tmp_path)
    (write(tmp_path, [WORKLOAD], [record()]) / "database_workload.json").unlink()
    with pytest.raises(cinnpy.InputError, match=r"beside it, as database_workload\.json"):
        cinnpy.import_metaschedule(tmp_path)


def test_the_command_imports_and_never_writes_over_its_input(tmp_path):
    def run(output):
        words = command("import", "metaschedule", tmp_path, "-o", tmp_path / output)
        return subprocess.run(words, capture_output=True, text=True)

    write(tmp_path, [WORKLOAD], [record(), record(seconds=None)])
    assert "1 skipped: the record has not been timed" in run("d.parquet").stdout
    assert len(cinnpy.load_dataset(tmp_path / "d.parquet")) == 1
    assert "is also an input" in run("database_workload.json").stderr


def test_a_published_database_of_an_older_tvm_imports_whole(public_data):
    imported = cinnpy.import_metaschedule(public_data / "metaschedule-sm86")
    assert (len(imported.dataset), imported.skipped) == (760, ())

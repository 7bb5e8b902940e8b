import subprocess
import sys

import pytest

import cinnpy
from tests.bridges.tvm.graphs import elementwise, record, squared, workload_line, write_database
from tests.helpers import log_line

CACHE = (
    '{"device_name": "G", "kernel_name": "k", "tune_params_keys": ["block"], '
    '"cache": {"8": {"block": 8, "time": 2.0}}}'
)


@pytest.mark.parametrize(
    ("name", "text", "method"),
    [
        ("cache.json", CACHE, "Kernel Tuner"),
        ("ansor.json", log_line(), "Ansor's runner, mean"),
        ("table.json", '[{"block": 8, "time_ms": 2}]', "another tuner"),
        ("sweep.csv", "m,n,k,block_m,block_n,block_k,ms\n64,64,64,32,32,32,2\n", "another tuner"),
    ],
    ids=["Kernel Tuner", "Ansor", "table", "sweep"],
)
def test_a_file_finds_its_reader_and_its_records_are_no_trials(name, text, method, tmp_path):
    (tmp_path / name).write_text(text)
    (only,) = cinnpy.load_dataset(tmp_path / name, "a100")
    assert (only.measurement.method, only.purpose) == (method, "imported")


@pytest.mark.parametrize("name", ["a.log", "a.json", "a.csv", "a.parquet"])
def test_an_empty_file_is_called_so_whatever_its_suffix(name, tmp_path):
    (tmp_path / name).touch()
    with pytest.raises(cinnpy.InputError, match=f"{name} is empty$"):
        cinnpy.load_dataset(tmp_path / name)


def test_a_metaschedule_database_may_have_no_records_yet(tmp_path):
    write_database(tmp_path, [workload_line(elementwise(squared))], [record()])
    file = tmp_path / "database_tuning_record.json"
    assert [each.purpose for each in cinnpy.load_dataset(file)] == ["imported"]
    file.write_text("")
    assert len(cinnpy.load_dataset(file)) == 0


def test_reading_a_table_imports_neither_models_nor_plots(tmp_path):
    (file := tmp_path / "t.csv").write_text("tile,ms\n8,1\n")
    code = (
        "import cinnpy, sys; cinnpy.load_dataset(sys.argv[1]); "
        "print({'matplotlib', 'xgboost'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, file], text=True) == "set()\n"

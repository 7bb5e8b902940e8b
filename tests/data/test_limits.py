"""Small files that unpack to far more. The limit is lowered, so that they are quick to make."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cinnpy
from cinnpy import files
from tests.bridges.tvm.graphs import record, write_database
from tests.helpers import log_line

LIMIT = 4 << 20
TOO_MUCH = "reading it would take more than the limit"


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(files, "MOST_MEMORY", LIMIT)


def repeated(text, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, "int32"), [text])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.csv", "tile,ms\n" + "1,1\n" * 20_000),
        ("old-mac.csv", "tile,ms\r" + "1\r" * 20_000),
        ("cells.csv", "tile,ms" + "," * 100_000),
        ("table.json", "[" + "{}," * 50_000),
        ("ragged.json", json.dumps([{f"k{n}": 1} for n in range(300)])),
        ("cache.json", '{"tune_params_keys": [' + "[]," * 50_000),
        ("t4.json", json.dumps({"results": [{"configuration": {n: 1}} for n in range(300)]})),
        ("store.json", '{"cinnpy_tile_configs": 2, "records": [' + "[]," * 50_000),
        ("blank.log", log_line() + "\n" * 20_000),
    ],
    ids=lambda value: value[:12],
)
def test_compressed_text_is_refused_before_it_is_parsed(name, text, tmp_path):
    (file := tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    assert len(text) < LIMIT / 8  # It is the objects that would take the memory, and not the text.
    with pytest.raises(cinnpy.InputError, match=TOO_MUCH):
        cinnpy.load_dataset(file, "v100")


def test_compressed_workloads_are_refused(tmp_path):
    write_database(tmp_path, [], [record()]).joinpath("database_workload.json").unlink()
    content = gzip.compress((b"A" * 500_000 + b"\n") * 5)
    (tmp_path / "database_workload.json.gz").write_bytes(content)
    with pytest.raises(cinnpy.InputError, match=TOO_MUCH):
        cinnpy.import_metaschedule(tmp_path)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(np.ones(20_000)),
        repeated("x" * 20_000, 100),
        pa.array([[1] * 100_000]),
        pa.ListArray.from_arrays([0, 100], repeated("x" * 20_000, 100)),
        pa.array([b"x" * 50_000] * 100, pa.binary(50_000)),
    ],
    ids=["rows", "texts", "a list", "a list of texts", "fixed texts"],
)
def test_a_parquet_table_is_refused(column, tmp_path):
    table = pa.table({"tile": column, "ms": np.ones(len(column))})
    pq.write_table(table, tmp_path / "t.parquet", compression="zstd", store_schema=False)
    with pytest.raises(cinnpy.InputError, match=TOO_MUCH):
        cinnpy.load_dataset(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    ("rows", "name", "column"),
    [
        (20_000, None, None),
        (300, "source_hash", repeated("x" * 20_000, 300)),
        (300, "knobs", pa.array([[0] * 2000] + [[0]] * 299)),
        (1, "trace", repeated("[" + "[]," * 50_000, 1)),
    ],
    ids=["rows", "hashes", "knobs", "JSON"],
)
def test_a_dataset_is_refused(rows, name, column, tmp_path):
    (tmp_path / "t.csv").write_text("tile,ms\n8,1\n")
    cinnpy.load_dataset(tmp_path / "t.csv")[[0] * rows].save(file := tmp_path / "d.parquet")
    if name:
        table = pq.read_table(file)
        table = table.set_column(table.column_names.index(name), name, column)
        pq.write_table(table, file, compression="zstd")
    with pytest.raises(cinnpy.InputError, match=TOO_MUCH):
        cinnpy.load_dataset(file)


def test_a_file_that_is_large_on_disk_may_pass_the_limit(tmp_path):
    times = np.random.default_rng(0).uniform(1, 2, 6000)
    (tmp_path / "t.csv").write_text("tile,ms\n" + "".join(f"8,{time}\n" for time in times))
    assert len(cinnpy.load_dataset(tmp_path / "t.csv")) == 6000
    assert len(cinnpy.load_dataset("cpu")) > 4000


def test_the_user_may_raise_the_limit(tmp_path, monkeypatch):
    (file := tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"tile,ms\n" + b"1,1\n" * 5000))
    with pytest.raises(cinnpy.InputError, match="set CINNPY_READ_GB"):
        cinnpy.load_dataset(file)
    monkeypatch.setenv("CINNPY_READ_GB", "1")
    assert len(cinnpy.load_dataset(file)) == 5000

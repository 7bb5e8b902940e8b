import hashlib
import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pyarrow.parquet as pq
import pytest

import cinnpy
from cinnpy.data import named
from tests.helpers import log_line


def test_a_dataset_and_a_database_give_back_what_went_in(small_data, tmp_path):
    part = small_data[::7]
    part.save(tmp_path / "a.parquet")
    with cinnpy.Database(tmp_path / "a.db") as database:
        for record in part:
            database.add(record)
    for name in ("a.parquet", "a.db"):
        back = cinnpy.load_dataset(tmp_path / name)
        pd.testing.assert_frame_equal(back.to_frame().astype(str), part.to_frame().astype(str))
        assert (back.candidates.keys == part.candidates.keys).all()
    part[:0].save(tmp_path / "empty.parquet")
    assert len(cinnpy.load_dataset(tmp_path / "empty.parquet")) == 0


def test_a_fresh_process_rebuilds_the_program_from_the_record_alone(small_data, tmp_path):
    small_data.ok[5:6].save(tmp_path / "one.parquet")
    code = (
        "import cinnpy, sys; print(cinnpy.load_dataset(sys.argv[1])[0].candidate.source(), end='')"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path / "one.parquet"], text=True)
        == small_data.ok[5].candidate.source()
    )


def test_traces_hold_numbers_and_replay(small_data):
    one = small_data.ok[:1]
    candidate, (trace,) = one[0].candidate, one.traces()
    replayed = cinnpy.Schedule.from_json(candidate.sketch.workload, json.dumps(trace))
    assert not replayed.knobs and replayed.program == candidate.program
    assert one.knob_frame().iloc[0].to_dict() == candidate.knobs


def test_newer_foreign_and_damaged_files_are_refused_and_left_alone(small_data, tmp_path):
    small_data[:3].save(newer := tmp_path / "newer.parquet")
    (cut := tmp_path / "cut.parquet").write_bytes(newer.read_bytes()[:-99])
    pq.write_table(pq.read_table(newer).replace_schema_metadata({"cinnpy.dataset": "99"}), newer)
    cinnpy.Database(tmp_path / "newer.db").close()
    for name, statement in (
        ("newer.db", "PRAGMA user_version = 99"),
        ("other.db", "CREATE TABLE mine (x)"),
    ):
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.execute(statement)
    (tmp_path / "notes.db").write_text("some notes " * 99)
    for file, reader, cause in [
        (newer, cinnpy.load_dataset, "format 99, from a newer"),
        (cut, cinnpy.load_dataset, "cannot be read as a dataset"),
        (tmp_path / "newer.db", cinnpy.Database, "format 99, from a newer"),
        (tmp_path / "other.db", cinnpy.Database, "not a cinnpy database"),
        (tmp_path / "notes.db", cinnpy.Database, "not a cinnpy database"),
    ]:
        before = file.read_bytes()
        with pytest.raises(cinnpy.InputError, match=cause):
            reader(file)
        assert file.read_bytes() == before


def test_a_full_disk_is_named_and_damages_nothing(small_data, tmp_path):
    added = 0
    with cinnpy.Database(tmp_path / "a.db") as database:
        database._sql.execute("PRAGMA max_page_count = 16")
        with pytest.raises(cinnpy.SetupError, match="disk is full"):
            for record in small_data:
                database.add(record)
                added += 1
    assert len(cinnpy.load_dataset(tmp_path / "a.db")) == added > 0


def test_a_failure_cannot_have_a_time(small_data):
    with pytest.raises(cinnpy.InputError, match="cannot have the time"):
        replace(small_data.ok[0].measurement, outcome="crash")


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A one-file stand-in for roller-v100, in GitHub's layout."""
    public, path = named.PUBLIC["roller-v100"], "artifacts/tvm/ansor/matmul/a (2, 3).log"
    file = tmp_path / "site" / public.repository / public.commit / path
    file.parent.mkdir(parents=True)
    file.write_text(log_line())
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    monkeypatch.setattr(named, "registry", lambda name: [[digest, path]])
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return file


def test_a_public_dataset_is_downloaded_checked_and_cached(upstream, tmp_path, monkeypatch):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("CINNPY_MIRROR", f"http://127.0.0.1:{server.server_port}")
        good = upstream.read_text()
        upstream.write_text(log_line(costs=[5]))
        with pytest.raises(cinnpy.SetupError, match="SHA-256"):
            cinnpy.load_dataset("roller-v100")
        upstream.write_text(good)
        assert cinnpy.load_dataset("roller-v100")[0].source == "roller-v100/matmul/a_(2,_3).log"
        server.shutdown()
    assert len(cinnpy.load_dataset("roller-v100")) == 1
    monkeypatch.setenv("CINNPY_CACHE", str(tmp_path / "another"))
    with pytest.raises(cinnpy.SetupError, match="set CINNPY_MIRROR to the folder"):
        cinnpy.load_dataset("roller-v100")


def test_a_folder_stands_in_for_the_download(upstream):
    assert len(cinnpy.load_dataset("roller-v100", mirror=upstream.parents[4])) == 1
    with pytest.raises(cinnpy.InputError, match="holds neither"):
        cinnpy.load_dataset("roller-k80", mirror=upstream.parent)


@pytest.mark.parametrize("name", named.PUBLIC)
def test_the_registries_match_the_public_files(name, public_data):
    files = {
        named._local_copy(name, str(public_data), path, digest)
        for digest, path in named.registry(name)
    }
    assert files == set((public_data / name).rglob("*.xz"))

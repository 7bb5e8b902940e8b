import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pyarrow.parquet as pq
import pytest

import cinnpy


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


def test_a_record_is_a_trial_unless_it_is_given_a_purpose(small_data):
    first = small_data.ok[0]
    record = cinnpy.Record(first.candidate, first.measurement, "vendor")
    (stored,) = cinnpy.Dataset.of([record])
    assert (stored.purpose, stored.subject) == ("trial", "candidate")

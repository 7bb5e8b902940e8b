import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import cinnpy
from cinnpy.data import database as database_module
from cinnpy.data.format_1 import new_fields

OLD = Path(__file__).parents[1] / "fixtures" / "v1"


@pytest.fixture
def old_database(tmp_path):
    return Path(shutil.copy(OLD / "runs.db", tmp_path))


def version(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize(
    ("origin", "method", "fields"),
    [
        ("model", "wall clock, lower quartile, cold cache", ["trial", "candidate", "", "cold"]),
        ("repeat", "warm cache, median of 9 rounds in turns", ["final", "candidate", "", "warm"]),
        ("repeat", "warm cache", ["repeat", "candidate", "", "warm"]),
        ("vendor", "", ["baseline", "vendor", "", ""]),
        ("manual", "median of 9 rounds in turns", ["baseline", "candidate", "", ""]),
    ],
)
def test_words_become_fields(origin, method, fields):
    assert list(new_fields(origin, method).values()) == fields


def test_a_database_and_a_dataset_are_translated_alike_and_reading_changes_neither(old_database):
    from_database = cinnpy.load_dataset(old_database)
    from_dataset = cinnpy.load_dataset(OLD / "dataset.parquet")[: len(from_database)]
    assert list(map(repr, from_database)) == list(map(repr, from_dataset))
    assert set(from_database.column("subject")) == {"candidate", "vendor"}
    assert old_database.read_bytes() == (OLD / "runs.db").read_bytes()


def test_a_database_resumes(old_database):
    before = cinnpy.load_dataset(old_database)
    sketch = before[0].candidate.sketch
    with cinnpy.Tuner(sketch.workload, sketch.target, database=old_database) as tuner:
        assert tuner.trials == 9
        tuner.tell(tuner.ask(8, budget=11), [1.0, 1.0])
    after = cinnpy.load_dataset(old_database)
    assert list(map(repr, after[: len(before)])) == list(map(repr, before))
    assert (len(after), version(old_database)) == (len(before) + 2, 2)


def test_an_interrupted_migration_leaves_the_file_as_it_was(old_database, monkeypatch):
    def interrupted():
        yield from steps[:2]
        raise KeyboardInterrupt

    steps, before = database_module.TO_FORMAT_2, cinnpy.load_dataset(old_database)
    monkeypatch.setattr(database_module, "TO_FORMAT_2", interrupted())
    with pytest.raises(KeyboardInterrupt), cinnpy.Database(old_database) as database:
        database.add(before[0])
    assert old_database.read_bytes() == (OLD / "runs.db").read_bytes()


def test_a_tile_stores_trials_open_as_records_and_survive_saving(tmp_path):
    store = cinnpy.tile_config.load_configs(OLD / "tiles.json")
    store.save(tmp_path / "new.json")
    assert cinnpy.tile_config.load_configs(tmp_path / "new.json") == store
    for file in (OLD / "tiles.json", tmp_path / "new.json"):
        assert cinnpy.load_dataset(file).knob_frame()["reduce_lanes"].tolist() == [4, 8]


def test_every_imported_schedule_that_ran_keeps_its_targets_limits():
    for sketch, _, values in cinnpy.load_dataset("mmperf-sm80").ok.candidates.groups():
        assert sketch.fits(values, sketch.target).all()

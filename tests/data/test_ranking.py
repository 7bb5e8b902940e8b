import re

import numpy as np
import pytest

import cinnpy
from cinnpy import Measurement

WORK = "relu:shape=4096"
SEVEN = [  # The example at the top of ranking.py.
    (0, "trial", 1.0),
    (1, "trial", 1.2),
    (2, "trial", 1.1),
    (3, "trial", 1.25),
    (2, "final", None),
    (0, "final", 1.4),
    (1, "final", 1.3),
]


@pytest.mark.parametrize(
    ("rows", "seconds"),
    [
        (SEVEN, 1.3),
        ([*SEVEN, (4, "trial", 9.0)], 1.25),
        ([*SEVEN, (5, "baseline", 1.28)], 1.28),
        ([(5, "baseline", 0.1), *SEVEN, (6, "baseline", 2.0)], 1.3),
    ],
)
def test_every_part_names_the_same_winner(rows, seconds, tmp_path):
    candidates, database = cinnpy.search_space(WORK).sample(7, seed=0), tmp_path / "db"
    origins = {"trial": "told", "final": "repeat", "baseline": "manual"}
    with cinnpy.Tuner(WORK, database=database, model="random") as tuner:
        for number, purpose, time in rows:
            result = Measurement("ok", time) if time else Measurement("wrong_result")
            tuner.add(candidates[number], result, origins[purpose], purpose=purpose)
        assert tuner.best.measurement.seconds == seconds
    data = cinnpy.load_dataset(database)
    assert data.summary()["best_seconds"].tolist() == [seconds]
    assert cinnpy.tune(WORK, trials=0, database=database, model="random").seconds == seconds
    cinnpy.write_report(data, tmp_path / "r.html")
    assert re.search(r"Our fastest: (\S+) s", (tmp_path / "r.html").read_text())[1] == str(seconds)


def test_a_vendors_time_is_paired_with_no_program(cpu_data):
    data = cpu_data[:12]
    is_vendor = data.column("subject") == "vendor"
    assert is_vendor.sum() == 1 and np.isfinite(data.seconds).all()
    assert (cinnpy.extract_features(data).isna().all(axis=1) == is_vendor).all()
    model = cinnpy.FeatureModel()
    model.update(data, data.seconds)
    assert len(model.histories[data.tasks[0]].times) == 11

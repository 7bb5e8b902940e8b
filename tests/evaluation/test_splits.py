import numpy as np
import pandas as pd
import pytest

import cinnpy
from cinnpy.evaluation.splits import assign_folds, cold_records, families, groups_of
from tests.helpers import log_line


def test_folds_from_a_file(tmp_path):
    for name, size in {"a": 8, "twin": 8, "b": 9, "c": 10}.items():
        (tmp_path / f"{name}.log").write_text(log_line(["relu_layer", size], []))
    data, folds = cinnpy.import_ansor(tmp_path, "v100").dataset, tmp_path / "folds.tsv"
    folds.write_text(f"file\tfold\n{tmp_path.name}/a.log.xz\t0\nb.log\t1\nelsewhere/c.log\t2\n")
    assert assign_folds(data, folds).tolist() == [0, 1, -1, 0]
    for text in [
        "Fold;Notes;Path\n0;new;a.log\n1,0;;b.log\n",
        "Split of Monday\nlog, part\na.log, 0\nb.log, 1\n",
        "a.log 0\nb.log   1\nold logs/[1,2].log 2\n",
    ]:
        folds.write_text(text)
        assert assign_folds(data, folds).tolist() == [0, 1, -1, 0], text
    for text, cause in [
        ("a.log,0,1\n", "call one file and one fold"),
        ("a.log\t0\nb.log\t1\nTotal\t1\n", "folds.tsv:3: a Total row"),
        ("a.log\t0\ntwin.log\t1\n", "two folds"),
        ("z.log\t0\n", "names none"),
        ("a.log\tone\n", "folds.tsv:1"),
    ]:
        folds.write_text(text)
        with pytest.raises(cinnpy.InputError, match=cause):
            assign_folds(data, folds)


def test_siblings_differ_in_one_number_and_a_family_is_all_that_they_link():
    found = families(
        [
            "conv2d:h=7,w=7,f=8",
            "conv2d:h=14,w=14,f=8",
            "matmul:m=512,n=64",
            "matmul:m=1024,n=64,dtype=float16",
            "matmul:m=1024,n=32",
            "matmul:m=9,n=9",
            "conv3d:h=7,w=7,f=8",
        ]
    )
    assert pd.factorize(pd.Series(found))[0].tolist() == [0, 0, 1, 1, 1, 2, 3]


@pytest.mark.parametrize("kind", ["workload", "family", "operator"])
def test_what_is_held_out_lies_in_one_fold(kind, cpu_data):
    folds = pd.Series(assign_folds(cpu_data, 3, kind))
    assert folds.groupby(groups_of(cpu_data, kind)).nunique().max() == 1
    assert folds.nunique() == (
        cpu_data.to_frame()["operator"].nunique() if kind == "operator" else 3
    )


def test_siblings_in_given_folds_are_brought_together(cpu_data):
    given, family = assign_folds(cpu_data, 5), groups_of(cpu_data, "family")
    assert pd.Series(given).groupby(family).nunique().max() > 1
    assert pd.Series(assign_folds(cpu_data, given, "family")).groupby(family).nunique().max() == 1


def test_the_cold_records_are_the_first_of_a_log_however_the_rows_are_ordered(tmp_path):
    lines = [log_line(["relu_layer", 8], [], costs=[1 / number]) for number in range(1, 71)]
    (tmp_path / "a.log").write_text("".join(lines))
    data = cinnpy.import_ansor(tmp_path, "v100").dataset
    shuffled = data[np.random.default_rng(0).permutation(len(data))]
    assert sorted(shuffled.column("line")[cold_records(shuffled)]) == list(range(1, 65))


def test_of_our_own_records_those_drawn_at_random_are_cold(small_data):
    origins = small_data.column("origin")
    assert set(origins[cold_records(small_data)]) == {"random"} != set(origins)

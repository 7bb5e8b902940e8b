import numpy as np
import pytest

import cinnpy


def test_a_billion_configs_are_never_listed():
    asked = []

    def is_even(config):
        asked.append(config)
        return sum(config.values()) % 2 == 0

    space = cinnpy.knob_space("huge", dict.fromkeys("abcdefghi", range(10)), [is_even])
    parents = space.sample(100, seed=0)
    for population in (parents, space.mutate(parents, 0), space.crossover(parents, 0)):
        assert population and all(sum(c.knobs.values()) % 2 == 0 for c in population)
    assert len(asked) < 2000


def test_a_few_valid_configs_among_many_are_found_and_none_is_explained():
    knobs = dict.fromkeys("abcd", range(10))
    rare = cinnpy.knob_space("rare", knobs, [lambda c: set(c.values()) == {7}])
    assert rare.sample(1, seed=0)[0].knobs == dict.fromkeys("abcd", 7)
    with pytest.raises(cinnpy.EmptySpaceError, match="constraint 2"):
        cinnpy.knob_space("none", knobs, [lambda c: True, lambda c: False]).sample(1)


def test_values_of_every_kind_come_back_from_a_database_as_they_were(tmp_path):
    values = [np.int64(3), 0.5, "名", None, True, (2, (3, "x"))]
    space = cinnpy.knob_space("kinds", {"v": values})
    cinnpy.tune_function(lambda _: 1.0, space, database=tmp_path / "db")
    back = [record.candidate.knobs["v"] for record in cinnpy.load_dataset(tmp_path / "db")]
    assert sorted(map(repr, back)) == sorted(map(repr, [3, *values[1:]]))


def test_a_config_has_one_key_whatever_else_its_space_holds():
    def key(knobs, name="gemm"):
        return cinnpy.knob_space(name, knobs).candidate({"a": 8, "b": "x"}).key

    assert key({"a": [8, 9], "b": ["x"]}) == key({"b": ["y", "x"], "a": [1, 8.0]})
    assert key({"a": [8], "b": ["x"]}) != key({"a": [8], "b": ["x"]}, "conv")


@pytest.mark.parametrize(
    ("knobs", "constraints", "cause"),
    [
        ({}, [], "must be a dict"),
        ({"a": []}, [], "has no value"),
        ({"a": "row"}, [], "needs a list"),
        ({"a": [np.float32]}, [], "cannot store"),
        ({"a": [float("nan")]}, [], "cannot store"),
        ({"a": [1]}, lambda c: True, "a list of functions"),
        ({"a": [1]}, [lambda c: c["b"]], r"constraint 1 raised KeyError\('b'\)"),
    ],
)
def test_a_faulty_space_is_named(knobs, constraints, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        cinnpy.knob_space("f", knobs, constraints).sample(1)

from functools import cache

import numpy as np
import pytest

import cinnpy
from cinnpy import Candidate, Knob, Schedule, Sketch
from cinnpy.models.priors import speeds_elsewhere

# The description has no place for `cache` or `hint`, so only the tables show what they are worth.
KNOBS = {
    "threads": [32, 64, 128, 256],
    "lanes": [1, 2, 4],
    "cache": [0, 1, 2, 3, 4],
    "hint": ["a", "b", "c"],
}


@cache
def sketch(target):
    s = Schedule.of(cinnpy.workload("relu:shape=4194304"))
    (loop,) = s.loops("y")
    s = s.split(loop, [Knob("threads"), Knob("lanes")]).vectorize(f"{loop}.2")
    s = s.bind(f"{loop}.0", "blockIdx.x").bind(f"{loop}.1", "threadIdx.x")
    return Sketch(s, cinnpy.get_target(target))


def space(target, knobs=KNOBS):
    return cinnpy.knob_space("mine", knobs, describe=lambda c: Candidate(sketch(target), c))


def made_up_table(target, best_cache, count=180):
    def seconds(config):
        return 1e-4 * (1 + (config["cache"] != best_cache) + (config["hint"] != "b"))

    return cinnpy.tune_function(seconds, space(target), count, strategy="random").history


@pytest.fixture(scope="module")
def model():
    tables = [made_up_table("v100", best_cache=3), made_up_table("mi50", best_cache=1)]
    return cinnpy.FeatureModel(perceptrons=0).fit(cinnpy.Dataset.concat(tables))


def first_pick(model, described):
    return cinnpy.tune_function(lambda config: 1.0, described, 1, model=model).config


@pytest.mark.parametrize(("target", "best_cache"), [("a100", 3), ("mi250x", 1)])
def test_a_new_gpu_starts_from_the_knobs_that_won_on_its_vendors(model, target, best_cache):
    pick = first_pick(model, space(target))
    assert (pick["cache"], pick["hint"]) == (best_cache, "b")


def test_the_tables_are_saved_with_the_model(model, tmp_path):
    model.save(tmp_path / "model.ubj")
    configs = space("a100").sample(50, seed=0)
    before = speeds_elsewhere(model.tables, configs)
    after = speeds_elsewhere(cinnpy.load_model(tmp_path / "model.ubj").tables, configs)
    assert np.ptp(before) > 0.3 and np.array_equal(before, after)


@pytest.mark.parametrize(
    "knobs",
    [
        KNOBS | {"more": [1, 2]},
        KNOBS | {"hint": ["b", "c", "new"]},
        {name: values for name, values in KNOBS.items() if name != "hint"},
    ],
)
def test_a_kernel_is_known_with_one_knob_or_value_more_or_fewer(model, knobs):
    assert first_pick(model, space("a100", knobs))["cache"] == 3


def test_a_knob_that_is_left_out_counts_as_its_best_value(model):
    knobs = {name: values for name, values in KNOBS.items() if name != "cache"}
    assert speeds_elsewhere(model.tables[:1], space("a100", knobs).sample(36, seed=0)).max() > 0.95


def test_a_kernel_that_shares_only_its_usual_knobs_is_another_kernel():
    tiles = {f"{knob}_size_{axis}": [1, 2] for knob in ("block", "tile") for axis in "xy"}

    def configs(knobs):
        same = Candidate(sketch("a100"), (32, 1))
        return cinnpy.knob_space("mine", knobs, describe=lambda c: same).sample(4, seed=0)

    tables = cinnpy.load_model("pretrained-gpu").tables
    assert speeds_elsewhere(tables, configs(tiles | {"use_shmem": [0, 1]})) is None
    filters = tiles | {"read_only": [0, 1], "use_padding": [0, 1]}
    assert speeds_elsewhere(tables, configs(filters)) is not None


def test_a_short_search_is_not_kept_as_a_table():
    assert not cinnpy.FeatureModel(perceptrons=0).fit(made_up_table("v100", 3, count=40)).tables

"""The hardware features against values derived from their definitions."""

import pytest

import cinnpy
from cinnpy.features.hardware import hardware_features
from cinnpy.features.walk import Walk
from cinnpy.space import Candidates
from tests.features import cpu_cases, gpu_cases

CASES = {"cpu": cpu_cases.CASES, "gpu": gpu_cases.CASES}


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, id=f"{kind}-{case.__name__}") for kind in CASES for case in CASES[kind]],
)
def test_a_case_has_the_values_that_the_definitions_give(case):
    candidate, expected = case()
    row = cinnpy.extract_features([candidate], "hardware").iloc[0]
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("kind", CASES)
def test_each_kind_of_target_has_a_case_for_every_feature_that_it_computes(kind):
    worked, computed = set(), set()
    for case in CASES[kind]:
        candidate, expected = case()
        worked |= set(expected)
        computed |= set(hardware_features(Walk(candidate.sketch, Candidates.of(candidate).values)))
    assert computed - worked == set()


def test_every_feature_of_every_group_has_a_case_in_which_it_is_not_zero():
    """A feature that is never computed reads 0, so a case that expects 0 shows little."""
    worked = set()
    for case in (*cpu_cases.CASES, *gpu_cases.CASES):
        _, expected = case()
        worked |= {name for name, value in expected.items() if value != 0}
    groups = cinnpy.describe_features("hardware")["group"]
    assert groups.drop(list(worked)).to_dict() == {}

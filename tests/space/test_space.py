import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import cinnpy
from cinnpy.ir import nodes as ir
from cinnpy.space import EmptySpaceError, SearchSpace
from cinnpy.space.choices import one_of
from cinnpy.space.family import sketch_family
from tests import cases
from tests.helpers import interpreted_fault

CONV = "conv2d:n=1,c=64,h=56,w=56,f=64,kh=3,kw=3,pad=1"


def test_samples_are_distinct_and_within_the_limits():
    target = replace(cinnpy.get_target("h100"), shared_bytes=8192, max_threads=256, local_bytes=128)
    space = cinnpy.search_space(CONV, target)
    parents = space.sample(2000, seed=0)
    assert len(parents.distinct()) == 2000
    assert {"too many threads", "too much shared memory", "too much local memory"} <= set(
        space.rejected
    )
    for population in (parents, space.mutate(parents, 0), space.crossover(parents, 0)):
        frame = cinnpy.extract_features(population)
        assert len(frame) > 500
        assert (
            frame[["shared_bytes", "threads_per_block", "local_bytes"]].max() <= [8192, 256, 128]
        ).all()


def test_a_mutation_changes_one_choice():
    space = cinnpy.search_space("matmul:m=512,n=512,k=512", "h100")
    parent = space.sample(1, seed=0)
    for child in space.mutate(parent[np.zeros(200, int)], 0):
        changed = {
            name.rpartition(".")[0]
            for name, value in child.knobs.items()
            if value != parent[0].knobs[name]
        }
        assert len(changed) <= 1
    assert len(space.mutate(parent[np.zeros(200, int)], 0).distinct()) > 20


@pytest.mark.parametrize("target", ["cpu", "h100"])
def test_a_prime_extent_gets_guarded_tiles(target):
    frame = cinnpy.extract_features(
        cinnpy.search_space("matmul:m=229,n=229,k=229", target).sample(300, 0).distinct()
    )
    assert len(frame) == 300 and (frame["guards_per_work"] > 0).mean() > 0.5


@pytest.mark.parametrize(
    "name", ["softmax", "layer_norm", "rms_norm", "row_sum", "bias_gelu", "swiglu"]
)
@pytest.mark.parametrize("target", ["cpu", "h100"])
def test_row_wise_programs_and_chains_are_one_kernel(name, target):
    space = cinnpy.search_space(f"{name}:rows=512,cols=1024", target)
    assert {len(sketch.program.kernels) for sketch in space.sketches} == {1}


def test_a_row_too_long_for_the_stack_is_still_scheduled():
    assert len(cinnpy.search_space("softmax:rows=4,cols=4000000").sample(5, 0)) == 5


@pytest.mark.parametrize("name", cases.ROUND[2:] + cases.AWKWARD[1::4])
def test_sampled_gpu_programs_mean_what_the_workload_says(name):
    for candidate in cinnpy.search_space(name, "h100").sample(2, seed=1):
        assert interpreted_fault(candidate.program, candidate.sketch.workload) is None


def test_a_space_with_no_valid_candidate_says_why():
    (family,) = cinnpy.search_space(CONV, "h100").families.values()
    never = [ir.Requirement("never liked", ir.FALSE)]
    space = SearchSpace([sketch_family(family.template, family.choices, never)])
    with pytest.raises(EmptySpaceError, match=r"never liked \(\d+\)"):
        space.sample(10)


def test_a_sketch_with_two_thread_extents_only_loses_those_candidates():
    s = (
        cinnpy.Schedule.of(cinnpy.workload("relu:shape=64"))
        .split("y.i0", [cinnpy.Knob("t")])
        .bind("y.i0.1", "threadIdx.x")
    )
    s = (
        s.cache_read("x", "shared", ["y"])
        .compute_at("x_shared", "y.i0.0")
        .split("x_shared.d0", [32])
        .bind("x_shared.d0.1", "threadIdx.x")
    )
    space = SearchSpace(
        [
            sketch_family(
                cinnpy.Sketch(s, cinnpy.get_target("h100")), (one_of("t", [16, 32], 32),), ()
            )
        ]
    )
    assert {c.knobs["t"] for c in space.sample(8, 0)} == {32}
    assert space.rejected["two extents for threadIdx.x"] > 0


def test_one_seed_gives_the_same_samples_in_any_process():
    code = f"import cinnpy; print(cinnpy.search_space('{CONV}').sample(50, 3).keys.tolist())"
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": "7"}, text=True
    )
    here = cinnpy.search_space(CONV).sample(50, 3)
    assert (
        elsewhere.strip() == str(here.keys.tolist()) == str([candidate.key for candidate in here])
    )

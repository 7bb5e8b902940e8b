from dataclasses import replace

import pytest

import cinnpy
from tests.helpers import by_hand
from tests.schedule.test_primitives import shared_tiles, start

SMALL_H100 = replace(cinnpy.get_target("h100"), shared_bytes=4096)


def softmax_with_a_row_on_the_stack():
    s = cinnpy.Schedule.of(cinnpy.workload("softmax", rows=4, cols=cinnpy.Size("n")))
    for stage in ("scale", "total", "power"):
        s = s.compute_at(stage, "y.i")
    return s


@pytest.mark.parametrize(
    ("schedule", "target", "cause"),
    [
        (start("relu:shape=4096").bind("y.i0", "threadIdx.x"), "h100", "threads .*4096 <= 1024"),
        (start("relu:shape=128").bind("y.i0", "threadIdx.z"), "h100", "threads .*128 <= 64"),
        (start("relu:shape=70000").bind("y.i0", "blockIdx.y"), "h100", "blocks .*70000 <= 65535"),
        (start("relu:shape=1..70000").bind("y.i0", "blockIdx.y"), "h100", "too many blocks"),
        (shared_tiles(64), SMALL_H100, "shared memory .*8192 <= 4096"),
        (softmax_with_a_row_on_the_stack(), "cpu", "too much local memory"),
    ],
)
def test_a_hand_made_candidate_keeps_the_limits(schedule, target, cause, tmp_path):
    candidate = by_hand(schedule, target)
    with pytest.raises(cinnpy.ScheduleError, match=cause):
        cinnpy.Kernel(candidate).export(tmp_path / "kernel.cu")
    assert not (tmp_path / "kernel.cu").exists()
    if candidate.sketch.target.is_gpu:
        with pytest.raises(cinnpy.ScheduleError, match=cause):
            cinnpy.emulate(candidate)


def test_the_measurer_holds_a_candidate_to_its_own_limits(measurer):
    roomy = replace(measurer.target, local_bytes=1 << 40)
    candidates = [by_hand(softmax_with_a_row_on_the_stack(), t) for t in (measurer.target, roomy)]
    assert [next(measurer.measure([c])).outcome for c in candidates] == ["invalid"] * 2


def test_a_stored_best_that_no_longer_fits_is_passed_over(tmp_path):
    work, database = "matmul:m=64,n=64,k=64", tmp_path / "runs.db"
    large = by_hand(shared_tiles(64), "h100")
    small = by_hand(start(work).bind("c.i", "threadIdx.x"), "h100")
    with cinnpy.Tuner(work, "h100", database=database) as tuner:
        tuner.tell([large, small], [1e-6, 2e-6])
    assert cinnpy.tune(work, "h100", 0, database=database).candidate.key == large.key
    assert cinnpy.tune(work, SMALL_H100, 0, database=database).candidate.key == small.key

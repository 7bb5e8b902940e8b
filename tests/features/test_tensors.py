import numpy as np
import pytest

import cinnpy
from tests.features.gpu_cases import matmul

SOME = cinnpy.search_space("conv2d:n=1,c=8,h=14,w=14,f=8,kh=3,kw=3,pad=1", "h100").sample(30, 0)
KINDS = ["loops", "accesses", "trace", "target"]


def test_the_accesses_of_a_matmul_are_as_worked_by_hand():
    """Its fourth store is acc[i, j] += a_shared[.. + i, k1] * b_shared[k1, thread % 8 * 2 + j]."""
    found = cinnpy.extract_tensors([matmul()], "accesses")
    expected = {
        "writes": [1, 0, 0],
        "is_shared": [0, 1, 1],
        "trips": [512] * 3,
        "inner_stride": [1, 0, 1],
        "thread_stride": [0, 0, 2],
        "unrolled_cells": [8, 4, 2],
        "tile_cells": [8, 4 * 8, 8 * 2],
        "block_cells": [8, 32 * 8, 8 * 16],
        "bank_conflicts": [0, 4, 1],
    }
    assert {name: found[name][found["store"] == 3].tolist() for name in expected} == expected


def test_a_loop_says_what_it_touches():
    found = cinnpy.extract_tensors([matmul()], "loops")
    k0, k1 = np.flatnonzero(found["is_reduction"][0])
    assert found["length"][0, [k0, k1]].tolist() == [8, 8]
    assert found["arithmetic"][0, [k0, k1]].tolist() == [64, 8]
    assert found["shared_bytes"][0, k1] == 4 * (4 * 8 + 8 * 2)


def test_loops_that_run_once_have_no_row():
    found = cinnpy.extract_tensors(SOME, "loops")
    old, mask = cinnpy.loop_tensors(SOME)
    lengths = old[:, :, cinnpy.LOOP_COLUMNS.index("length")]
    assert found["length"][found.mask].tolist() == lengths[mask & (lengths > 1)].tolist()
    assert not found.values[~found.mask].any()


def test_a_trace_has_its_steps_and_their_numbers():
    found = cinnpy.extract_tensors([matmul()], "trace")
    assert found.mask.sum() == len(matmul().schedule.trace)
    assert [found[name][0, 1] for name in ("is_split", "number_1", "number_0")] == [1, 8, 4]
    assert found["to_threadIdx.x"].sum() == 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_candidates_rows_do_not_depend_on_its_company(kind, small_data):
    mixed = cinnpy.Candidates.concat([SOME, small_data.candidates[::60]])
    together = cinnpy.extract_tensors(mixed, kind)
    assert np.isfinite(together.values).all()
    for number in (0, 17, len(mixed) - 1):
        alone = cinnpy.extract_tensors([mixed[number]], kind)
        assert (together.values[number, together.mask[number]] == alone.values[0]).all()
    assert len(cinnpy.extract_tensors(small_data[:0], kind).values) == 0


def test_a_user_adds_a_column():
    found = cinnpy.extract_tensors(SOME, "accesses", {"rank": lambda access, _: len(access.shape)})
    assert found["rank"][found["is_global"] > 0].tolist().count(4) == found["is_global"].sum()


@pytest.mark.parametrize(
    ("kind", "columns", "cause"),
    [
        ("stores", {}, "one of loops"),
        ("loops", {"length": lambda *_: 1}, "already"),
        ("loops", {"mine": lambda *_: np.ones(99)}, "one number for each"),
    ],
)
def test_a_mistake_is_named(kind, columns, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        cinnpy.extract_tensors(SOME, kind, columns)

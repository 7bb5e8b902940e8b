from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cinnpy
from cinnpy.features import LOOP_COLUMNS, catalog
from cinnpy.features.hardware import hardware_features
from cinnpy.features.walk import Walk
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import contains
from cinnpy.ir.simplify import simplify
from cinnpy.measure.inputs import make_inputs
from tests import cases
from tests.helpers import by_hand
from tests.interpreter import interpret


def start(name):
    return cinnpy.Schedule.of(cinnpy.workload(name))


def raw_counts(candidate):
    return np.round(2 ** cinnpy.extract_features([candidate], "cinn").iloc[0] - 1)


def nonzero(candidate):
    return {index: value for index, value in enumerate(raw_counts(candidate)) if value}


def test_cinns_copy_example():
    a = cinnpy.placeholder((32, 32))
    copy = by_hand(
        cinnpy.Schedule.of(
            cinnpy.define("copy", [a], cinnpy.compute((32, 32), lambda i, j: a[i, j]))
        )
    )
    assert nonzero(copy) == {17: 1024, 18: 1024, 29: 3}
    frame = cinnpy.extract_features([copy], "cinn")
    assert frame.shape == (1, 42) and frame["mem_read"][0] == pytest.approx(10.001408)


def test_cinns_matmul_example():
    matmul = by_hand(start("matmul:m=2,n=2,k=4").bind("c.j", "threadIdx.x"), "h100")
    assert nonzero(matmul) == {0: 1, 1: 16, 2: 16, 17: 48, 18: 20, 29: 3, 30: 1, 37: 4}
    records = cinnpy.loop_records(matmul).set_index("loop")
    assert records.loc["c.k", ["parent", "length", "runs", "float_mul", "mem_read"]].tolist() == [
        "c.j",
        4,
        16,
        1,
        3,
    ]


def test_names_by_hand():
    counts = raw_counts(by_hand(start("matmul:m=4,n=4,k=4")))
    assert counts[
        ["float_mul", "float_add_or_sub", "mem_read", "mem_write", "serial_loops"]
    ].tolist() == [64, 64, 192, 80, 4]


def test_the_counting_defects_are_mended():
    assert raw_counts(by_hand(start("relu:shape=4..64")))["mem_write"] == 16
    assert raw_counts(by_hand(start("matmul:m=65536,n=65536,k=4")))["float_mul"] == 2**34
    x = cinnpy.placeholder((8,), "bfloat16")
    sign = cinnpy.Schedule.of(
        cinnpy.define(
            "sign", [x], cinnpy.compute((8,), lambda i: cinnpy.where(x[i] > 0, x[i] * 2, 0))
        )
    )
    assert raw_counts(by_hand(sign))[["float_cmp", "float_mul", "int_cmp", "int_mul"]].tolist() == [
        8,
        8,
        0,
        0,
    ]
    assert (
        raw_counts(by_hand(start("relu:shape=2x4").fuse(["y.i0", "y.i1"])))["int_div_or_mod"] == 16
    )


@pytest.mark.parametrize("target", ["cpu", "h100", "mi50"])
def test_a_population_has_the_features_of_its_knob_free_members(target):
    for work in cases.everything()[("cpu", "h100", "mi50").index(target) :: 3]:
        population = cinnpy.search_space(work, target).sample(40, seed=0)
        frame = cinnpy.extract_features(population)
        assert np.isfinite(frame.to_numpy()).all()
        copies = [by_hand(candidate.schedule, target) for candidate in population[:2]]
        assert not copies[0].sketch.knobs
        # With a dynamic extent, max(a, b) of two knobs is just a once both are the same number,
        # and CINN's counts see that operation.
        names = "hardware" if work.sizes else "full"
        theirs = cinnpy.extract_features(copies, names)
        pd.testing.assert_frame_equal(frame[:2][list(theirs)], theirs, rtol=1e-9)


@pytest.mark.parametrize("target", ["cpu", "h100"])
@pytest.mark.parametrize(
    "name", ["matmul:m=8,n=32,k=4", "swiglu:rows=4,cols=256", "rms_norm:rows=4,cols=64"]
)
def test_counted_float_operations_are_those_that_run(name, target):
    work, checked = cinnpy.workload(name), 0
    for candidate in cinnpy.search_space(work, target).sample(60, seed=0):
        if checked < 3 and not contains(simplify(candidate.program), ir.If, ir.Select):
            ran, counts = interpret(candidate.program, make_inputs(work))[1], raw_counts(candidate)
            assert counts["float_add_or_sub"] == ran["+"] + ran["-"] + ran["neg"]
            assert counts[["float_mul", "float_div_or_mod"]].tolist() == [ran["*"], ran["/"]]
            assert counts["float_math_func"] == ran["exp"] + ran["rsqrt"]
            checked += 1
    assert checked


def tiled_transpose(tile):
    s = (
        start("transpose:rows=256,cols=256")
        .split("y.i", [tile])
        .split("y.j", [32])
        .reorder(["y.j.0", "y.i.1"])
    )
    s = s.fuse(["y.i.0", "y.j.0"]).bind("y.fused", "blockIdx.x").bind("y.j.1", "threadIdx.x")
    s = (
        s.cache_read("x", "shared", ["y"])
        .compute_at("x_shared", "y.fused")
        .fuse(["x_shared.d0", "x_shared.d1"])
    )
    s = s.split("x_shared.fused", [32]).bind("x_shared.fused.1", "threadIdx.x")
    return cinnpy.extract_features([by_hand(s, "v100")]).iloc[0]


def test_launch_bank_conflicts_and_coalescing_by_hand():
    square, odd = tiled_transpose(32), tiled_transpose(33)
    assert square[["blocks", "threads_per_block", "shared_bytes"]].tolist() == [64, 32, 4096]
    assert square[
        ["most_bank_conflicts", "store_bank_conflicts", "load_sectors", "store_coalescing"]
    ].tolist() == [32, 1, 4, 1]
    assert square[["blocks_by_shared", "global_traffic", "guards_per_work"]].tolist() == [
        24,
        2 * 256 * 256 * 4,
        0,
    ]
    assert odd["most_bank_conflicts"] == 1 and odd["guards_per_work"] > 0
    direct = (
        start("transpose:rows=256,cols=256").bind("y.i", "blockIdx.x").bind("y.j", "threadIdx.x")
    )
    assert cinnpy.extract_features([by_hand(direct, "v100")])["load_coalescing"][0] == 4 / 32


def test_a_cpu_register_tile_by_hand():
    target = replace(cinnpy.get_target("cpu:2"), vector_bytes=32, max_registers=16)
    s = start("matmul:m=18,n=32,k=100").split("c.i", [6]).split("c.j", [16])
    s = (
        s.reorder(["c.j.0", "c.k", "c.i.1", "c.j.1"])
        .parallel("c.i.0")
        .unroll("c.i.1")
        .vectorize("c.j.1")
    )
    row = cinnpy.extract_features([by_hand(s, target)]).iloc[0]
    assert row[
        ["accumulator_vectors", "vector_fill", "parallel_tasks", "core_balance"]
    ].tolist() == [12, 1, 3, 0.75]
    assert row["loads_per_work"] == pytest.approx(8 / 12 + 1 / 100)
    assert row[["edge_tile_share", "task_store_run"]].tolist() == [0, 6 * 32 * 4]


@pytest.mark.parametrize(
    ("m", "n", "tiles", "scalar"),
    [(20, 32, 1 / 4, False), (18, 24, 1 / 2, False), (18, 28, 1 / 2, True)],
)
def test_edges_that_cut_tiles_and_vectors(m, n, tiles, scalar):
    s = start(f"matmul:m={m},n={n},k=100").split("c.i", [6]).split("c.j", [16])
    s = s.reorder(["c.j.0", "c.k", "c.i.1", "c.j.1"]).unroll("c.i.1").vectorize("c.j.1")
    target = replace(cinnpy.get_target("cpu:2"), vector_bytes=32)
    row = cinnpy.extract_features([by_hand(s, target)]).iloc[0]
    assert row["edge_tile_share"] == pytest.approx(tiles)
    assert (row["edge_cells_per_work"] > 0) == scalar


def test_every_feature_is_defined_once_and_none_sees_a_name():
    computed = set()
    for target in ("cpu", "h100"):
        ((sketch, _, values),) = (
            cinnpy.search_space("matmul:m=64,n=64,k=64", target).sample(1, 0).groups()
        )
        computed |= set(hardware_features(Walk(sketch, values)))
    assert sorted(computed) == sorted(feature.name for feature in catalog.FEATURES)
    table = cinnpy.describe_features("full")
    assert table.index.is_unique and (table[["unit", "definition", "group"]] != "").all(axis=None)
    work = cinnpy.workload("conv2d:n=1,c=8,h=20,w=20,f=8,kh=3,kw=3")
    frames = [
        cinnpy.extract_features(cinnpy.search_space(w, "h100").sample(20, 0))
        for w in (work, replace(work, name="other"))
    ]
    pd.testing.assert_frame_equal(*frames)


def test_loop_tensors_are_padded():
    tensor, mask = cinnpy.loop_tensors(
        [by_hand(start("relu:shape=9")), by_hand(start("matmul:m=2,n=3,k=4"))]
    )
    assert mask.sum(axis=1).tolist() == [2, 4]
    assert tensor[:, :, LOOP_COLUMNS.index("length")].tolist() == [[1, 9, 0, 0], [1, 2, 3, 4]]

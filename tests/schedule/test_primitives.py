import math
from dataclasses import replace

import pytest

import cinnpy
from cinnpy import Schedule, ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import allocations
from cinnpy.ir.printer import show
from cinnpy.ir.simplify import simplify
from cinnpy.ir.verify import verify
from cinnpy.schedule.legality import check_structure
from tests import cases
from tests.helpers import by_hand, interpreted_fault
from tests.random_schedules import random_schedule


def start(name):
    return Schedule.of(cinnpy.workload(name))


def assert_right(schedule):
    verify(schedule.program)
    assert interpreted_fault(schedule.program, schedule.workload) is None, schedule
    assert interpreted_fault(simplify(schedule.program), schedule.workload) is None, schedule


def chain(n):
    x = cinnpy.placeholder((n,))
    a = cinnpy.compute((n,), lambda i: x[i] + 1, "a")
    b = cinnpy.compute((n,), lambda i: a[i] * 2, "b")
    return Schedule.of(cinnpy.define("chain", [x], cinnpy.compute((n,), lambda i: b[i] - 3, "c")))


def test_a_split_that_does_not_divide_is_guarded():
    assert show(
        simplify(start("relu:shape=10").split("y.i0", [4]).program).kernels[0].body
    ).splitlines() == [
        "for y.i0.0 in range(3):",
        "  for y.i0.1 in range(4):",
        "    if y.i0.0 * 4 + y.i0.1 < 10:",
        "      y[y.i0.0 * 4 + y.i0.1] = max(x[y.i0.0 * 4 + y.i0.1], 0.0)",
    ]


@pytest.mark.parametrize("n", [1024, 1000])
def test_moving_stages_leaves_no_cell_out(n):
    forward = (
        chain(n)
        .split("a.i", [32])
        .reverse_compute_at("b", "a.i.0")
        .reverse_compute_at("c", "a.i.0")
    )
    backward = chain(n).split("c.i", [32]).compute_at("b", "c.i.0").compute_at("a", "c.i.0")
    for schedule in (forward, backward):
        assert_right(schedule)
        assert [b.shape for b in allocations(schedule.program.kernels[0], "local")] == [
            (ir.Const(32),)
        ] * 2


def test_a_second_cache_write_gives_the_copy_loops_of_its_own():
    twice = start("matmul:m=6,n=6,k=6").parallel("c.i").cache_write("c").cache_write("c")
    assert twice.loops("c_local") == ["c.i", "c.j", "c.k"]
    assert twice.loops("c") == ["c.i.copy", "c.j.copy"]
    assert_right(twice.compute_at("c_local", "c_local_2.j"))
    assert_right(twice.fuse(twice.loops("c")))


def test_a_cache_does_not_take_the_loop_names_of_one_that_was_inlined():
    first = start("relu:shape=8").cache_read("x", "local", ["y"]).reverse_inline("y", "x_local")
    second = first.cache_read("x", "local", ["y"])
    assert (second.loops("y"), second.loops("x_local")) == (["x_local.d0"], ["x_local.d0.copy"])
    assert_right(second.compute_at("x_local", "x_local.d0"))


def padded_window(op, fill, scaled=True):
    x, weight = cinnpy.placeholder((8,), name="x"), cinnpy.placeholder((3,), name="weight")
    padded = cinnpy.compute((9,), lambda i: cinnpy.where(i >= 1, x[i - 1], fill), "padded")

    def element(i):
        return cinnpy.reduce(
            op, [3], lambda k: padded[i + k] * weight[k] if scaled else padded[i + k]
        )

    work = cinnpy.define("window", [x, weight], cinnpy.compute((7,), element, "y"))
    return Schedule.of(work).inline("padded")


@pytest.mark.parametrize("window", [("sum", 0), ("sum", 0, False), ("max", -math.inf, False)])
def test_skipped_padding_becomes_a_guard(window):
    schedule = padded_window(*window).split("y.i", [3]).skip_padding("y")
    assert "1 <= y.i.0 * 3 + y.i.1 + y.k:" in schedule.loop_nest
    assert_right(schedule)
    assert_right(schedule.rfactor("y.k"))
    assert_right(schedule.cache_read("x", "local", ["y"]).compute_at("x_local", "y.i.0"))


@pytest.mark.parametrize("window", [("sum", 1), ("max", 0, False), ("max", -math.inf)])
def test_padding_that_may_change_the_result_is_not_skipped(window):
    with pytest.raises(ScheduleError, match="padding that changes nothing"):
        padded_window(*window).skip_padding("y")


def test_two_loops_of_one_name_are_refused():
    state = chain(4).state
    a, b, _ = state.stages
    with pytest.raises(ScheduleError, match=r"two loops would be called a\.i"):
        check_structure(state.swap(b, replace(b, roots=a.roots, loops=a.loops)))


@pytest.mark.parametrize("piece", ["y.k0.0", "y.k0.1"])
def test_factoring_a_guarded_reduction(piece):
    assert_right(start("reduction:shape=100,axes=0").split("y.k0", [32]).rfactor(piece))


def test_a_unit_piece_of_a_reduction_still_reduces():
    schedule = start("row_sum:rows=3,cols=2").split("y.k0", [2])
    with pytest.raises(ScheduleError, match=r"y\.k0\.0 is a reduction loop"):
        schedule.parallel("y.k0.0")


def shared_tiles(size):
    s = start(f"matmul:m={size},n={size},k={size}").cache_write("c")
    s = s.split("c.i", [32]).split("c.j", [32]).reorder(["c.j.0", "c.i.1"]).split("c_local.k", [32])
    for loop, axis in {
        "c.i.0": "blockIdx.y",
        "c.j.0": "blockIdx.x",
        "c.i.1": "threadIdx.y",
        "c.j.1": "threadIdx.x",
    }.items():
        s = s.bind(loop, axis)
    s = s.compute_at("c_local", "c.j.1")
    for name in "ab":
        s = s.cache_read(name, "shared", ["c_local"]).compute_at(f"{name}_shared", "c_local.k.0")
        s = s.bind(f"{name}_shared.d0", "threadIdx.y").bind(f"{name}_shared.d1", "threadIdx.x")
    return s


def test_a_cache_holds_one_tile():
    shapes = [b.shape for b in allocations(shared_tiles(1024).program.kernels[0], "shared")]
    assert shapes == [(ir.Const(32), ir.Const(32))] * 2
    assert_right(shared_tiles(45))


MATMUL = start("matmul:m=32,n=16,k=8")
CACHED = MATMUL.cache_read("a", "shared", ["c"]).compute_at("a_shared", "c.i")


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda: MATMUL.split("c.x", [2]), "no loop 'c.x'"),
        (lambda: MATMUL.split("c.i", [0]), "from 1 up"),
        (lambda: MATMUL.unroll("c.i").split("c.i", [2]), "already a unroll loop"),
        (lambda: MATMUL.fuse(["c.i", "c.k"]), "adjacent"),
        (lambda: MATMUL.fuse(["c.j", "c.k"]), "cannot be fused with a reduction"),
        (lambda: CACHED.fuse(["c.i", "c.j"]), "a_shared is computed between"),
        (lambda: MATMUL.reorder(["c.i", "c.i"]), "distinct"),
        (lambda: MATMUL.bind("c.i", "warp"), "axis must be"),
        (lambda: MATMUL.bind("c.k", "blockIdx.x"), "reduction loop"),
        (
            lambda: MATMUL.bind("c.i", "threadIdx.x").bind("c.j", "threadIdx.x"),
            r"c\.i and c\.j are nested",
        ),
        (
            lambda: CACHED.bind("c.j", "threadIdx.x").bind("a_shared.d1", "threadIdx.x"),
            r"c\.j has 16 .* a_shared\.d1 has 8",
        ),
        (lambda: MATMUL.parallel("c.i").parallel("c.j"), "both parallel"),
        (lambda: MATMUL.vectorize("c.j"), "must be the innermost"),
        (
            lambda: CACHED.vectorize("c.k").compute_at("a_shared", "c.k"),
            r"compute_at\(a_shared, c\.k\): c\.k is vectorized",
        ),
        (lambda: MATMUL.cache_read("c", "local", ["c"]), "must read c"),
        (lambda: MATMUL.cache_read("a", "texture", ["c"]), "local or shared"),
        (lambda: CACHED.cache_write("a_shared"), "must come first"),
        (lambda: MATMUL.inline("c"), "a reduction"),
        (lambda: chain(4).inline("c"), "an output"),
        (lambda: chain(4).compute_at("a", "c.i"), "b reads a but is not inside"),
        (lambda: chain(4).compute_at("b", "c.i").bind("b.i", "threadIdx.x"), "cannot span threads"),
        (lambda: MATMUL.cache_write("c").reverse_compute_at("c", "c_local.k"), "complete a tile"),
        (
            lambda: (
                chain(8)
                .split("a.i", [2])
                .reorder(["a.i.1", "a.i.0"])
                .reverse_compute_at("b", "a.i.1")
            ),
            "dense range",
        ),
        (lambda: MATMUL.rfactor("c.i"), "not a reduction loop"),
        (lambda: start("relu:shape=1..9").vectorize("y.i0"), "dynamic extent"),
        (lambda: by_hand(MATMUL.bind("c.i", "blockIdx.x")).source(), "cannot run"),
    ],
)
def test_an_illegal_step_is_refused_with_its_reason(step, cause):
    with pytest.raises(ScheduleError, match=cause):
        step()


TINY = [
    "matmul_bias_relu:m=5,n=6,k=4",
    "conv2d:n=1,c=2,h=4,w=5,f=2,kh=2,kw=2,stride=2,pad=1",
    "softmax:rows=3,cols=7",
    "reduction:shape=3x4x5,axes=0x2,dtype=float16",
]


@pytest.mark.parametrize("target", ["cpu", "h100"])
def test_any_accepted_steps_keep_the_result_and_replay_exactly(target):
    works = [*map(cinnpy.workload, TINY), next(cases.own_operators())]
    for seed in range(6):
        # Large factors pad the loops, and the interpreter is slow.
        schedule = random_schedule(works[seed % len(works)], target, seed, factors=(1, 2, 3))
        assert_right(schedule)
        assert Schedule.from_json(schedule.workload, schedule.json).program == schedule.program


def test_a_shared_stage_that_reads_another_waits_for_it():
    x = cinnpy.placeholder((8,))
    a = cinnpy.compute((8,), lambda i: x[i] + 1, "a")
    y = cinnpy.compute((8,), lambda i: a[7 - i] * 2, "y")
    z = cinnpy.compute((8,), lambda i: y[i] + y[7 - i], "z")
    s = Schedule.of(cinnpy.define("f", [x], z)).split("z.i", [8]).bind("z.i.1", "threadIdx.x")
    s = s.cache_read("y", "shared", ["z"]).inline("y").compute_at("y_shared", "z.i.0")
    s = s.cache_read("a", "shared", ["y_shared"]).inline("a").compute_at("a_shared", "z.i.0")
    s = s.bind("y_shared.d0", "threadIdx.x").bind("a_shared.d0", "threadIdx.x")
    assert cinnpy.emulate(by_hand(s, "h100")) is None


def test_a_stage_hosted_under_a_padded_fused_loop_stays_inside_the_tile_that_it_reads():
    x = cinnpy.placeholder((6, 5))
    a = cinnpy.compute((6, 5), lambda i, j: x[i, j] + 1, "a")
    y = cinnpy.compute((6, 5), lambda i, j: a[i, j] * 2, "y")
    s = Schedule.of(cinnpy.define("f", [x], y)).split("y.i", [2])
    s = s.fuse(["y.i.1", "y.j"], "y.cell").split("y.cell", [4]).compute_at("a", "y.cell.1")
    assert_right(s.cache_read("x", "local", ["a"]).compute_at("x_local", "y.i.0"))


@pytest.mark.parametrize(
    "text", ['[["system", "ls"]]', '[["split", "c.i"]]', '[["split", "c.i", ["i"]]]', "{", "[3]"]
)
def test_a_damaged_trace_is_refused(text):
    with pytest.raises(cinnpy.InputError, match="does not replay"):
        Schedule.from_json(MATMUL.workload, text)


def test_a_stored_trace_that_ends_in_an_illegal_state_is_refused():
    legal = CACHED.bind("c.j", "threadIdx.x").bind("a_shared.d1", "threadIdx.y")
    with pytest.raises(cinnpy.CinnpyError, match=r"c\.j has 16 .* a_shared\.d1 has 8"):
        Schedule.from_json(MATMUL.workload, legal.json.replace("threadIdx.y", "threadIdx.x"))


def test_a_cache_takes_over_the_loops_of_a_tiled_stage():
    tiled = MATMUL.split("c.i", [5]).split("c.j", [4]).reorder(["c.j.0", "c.i.1"])
    cached = tiled.cache_write("c").reverse_compute_at("c", "c.j.0")
    (cache,) = allocations(cached.program.kernels[0], "local")
    assert cache.shape == (ir.Const(5), ir.Const(4))
    assert_right(cached)


def test_a_stage_is_held_in_the_scope_that_is_set():
    moved = chain(64).split("c.i", [8]).bind("c.i.0", "blockIdx.x").compute_at("b", "c.i.0")
    shared = moved.set_scope("b", "shared")
    assert [b.name for b in allocations(shared.program.kernels[-1], "shared")] == ["b"]
    assert_right(shared)
    with pytest.raises(ScheduleError, match="scope must be"):
        moved.set_scope("b", "texture")


@pytest.mark.parametrize(
    ("shape", "cell"),
    [
        ((6, 8), lambda a: lambda i, j: a[i, j]),
        ((8, 6), lambda a: lambda j, i: a[i, j]),
        ((2, 4, 6), lambda a: lambda h, d, i: a[i, 4 * h + d]),
        ((48, 1), lambda a: lambda n, unit: a[n // 8, n % 8]),
    ],
)
def test_a_consumer_is_inlined_into_its_producers_loops(shape, cell):
    x = cinnpy.placeholder((6, 8))
    a = cinnpy.compute((6, 8), lambda i, j: x[i, j] * 2, "a")
    y = cinnpy.compute(shape, cell(a), "y")
    tiled = Schedule.of(cinnpy.define("reshaped", [x], y)).split("a.j", [3])
    merged = tiled.reverse_inline("y", "a")
    assert len(merged.program.kernels) == 1 and merged.loops("y")[-2:] == ["a.j.0", "a.j.1"]
    assert_right(merged)


def test_only_a_sole_reader_is_inlined_into_its_producer():
    with pytest.raises(ScheduleError, match="one reader"):
        chain(8).reverse_inline("c", "a")


@pytest.mark.parametrize(("tile", "cells"), [(8, 2), (6, 3), (2, 2)])
def test_a_window_through_a_quotient_holds_only_what_a_tile_reads(tile, cells):
    x = cinnpy.placeholder((12,))
    a = cinnpy.compute((12,), lambda i: x[i] + 1, "a")
    work = cinnpy.define("repeat", [x], cinnpy.compute((48,), lambda i: a[i // 4], "y"))
    schedule = Schedule.of(work).split("y.i", [tile]).compute_at("a", "y.i.0")
    assert allocations(schedule.program.kernels[0], "local")[0].shape == (ir.Const(cells),)
    assert_right(schedule)


def test_a_shared_sum_is_no_longer_than_its_axis():
    x = cinnpy.placeholder((3, 5))
    total = cinnpy.compute((3,), lambda i: cinnpy.reduce("sum", (5,), lambda k: x[i, k]), "total")
    work = cinnpy.define("mean", [x], cinnpy.compute((3,), lambda i: total[i] / 5, "y"))
    moved = Schedule.of(work).split("y.i", [8]).bind("y.i.0", "blockIdx.x")
    shared = moved.compute_at("total", "y.i.0").set_scope("total", "shared")
    assert allocations(shared.program.kernels[0], "shared")[0].shape == (ir.Const(3),)
    assert_right(shared)

"""Small CPU kernels, with the values that follow from their features' definitions.

Each case returns a candidate and those values. None is copied from the extractor's output.
"""

from dataclasses import replace

import cinnpy
from cinnpy.targets import Target
from tests.features.gpu_cases import doubled_transpose, roofline
from tests.helpers import by_hand

# Made up, for easy sums: a cycle is a nanosecond, a vector holds 8 floats, and a line 16.
CPU = Target(
    "toy",
    "cpu",
    cores=2,
    ghz=1.0,
    gflops=64,
    gbps=10,
    l1_bytes=4096,
    l2_bytes=128 << 10,
    vector_bytes=32,
    max_registers=16,
)


def matmul():
    """c[12, 32] = a[12, 64] @ b[64, 32], in 6 tiles of 4 x 16 cells, which are 8 vectors.

    for i0 in parallel(3):
      for j0 in range(2):
        c[4, 16] = 0                               # Unrolled, in vectors.
        for k in range(64):
          c[4, 16] += a[4, k] * b[k, 16]           # Unrolled, in vectors.
    """
    s = cinnpy.Schedule.of(cinnpy.workload("matmul:m=12,n=32,k=64"))
    s = s.split("c.i", [4]).split("c.j", [16]).reorder(["c.j.0", "c.k", "c.i.1", "c.j.1"])
    return by_hand(s.parallel("c.i.0").unroll("c.i.1").vectorize("c.j.1"), CPU)


WORK = 12 * 32 * 64 // 8  # Its multiply-adds, in vectors.
# Each turn of k loads 4 cells of a and 2 vectors of b. A tile of c is loaded once, before them.
LOADS = 6 * (64 * (4 + 2) + 8)
STORES = 6 * (8 + 8)  # A tile is stored as zeros, and again after its last update.
BRANCHES = 3 + 6 + 6 * 64
INSTRUCTIONS = WORK + LOADS + STORES + 2 * BRANCHES  # A loop's turn is a step and a branch.
# The k loop touches 4 rows of a, a line in each row of b, and a line in 4 rows of c.
K_LOOP_BYTES = 4 * 256 + 64 * 64 + 4 * 64
A_BYTES, B_BYTES, C_BYTES = 4 * 12 * 64, 4 * 64 * 32, 4 * 12 * 32
# That is more than L1 holds, so each tile fetches it anew. Zeroing fetches c once more.
L1_BYTES = 6 * K_LOOP_BYTES + C_BYTES
L2_BYTES = (A_BYTES + B_BYTES + C_BYTES) + C_BYTES  # Everything fits, so each store fetches once.


def mean(of_update, of_zeroing):
    """For each cell of c, the update has 64 stores and 64 multiply-adds, and zeroing 1 store."""
    return (128 * of_update + of_zeroing) / 129


def matmul_launch():
    return matmul(), {
        "parallel_tasks": 3,
        "task_work": WORK / 3,
        "core_balance": 1.5 / 2,  # One core takes 2 of the 3 tasks.
        "local_bytes": 0,
    }


def matmul_work_and_unrolling():
    return matmul(), {
        # 8 accumulators, 2 vectors of b and one cell of a. Zeroing has the 8, and a zero.
        "register_pressure": mean(8 + 2 + 1, 8 + 1) / 16,
        "instructions_per_work": INSTRUCTIONS / WORK,
        "vector_lanes": 16,
        "vector_fill": 1,
        "guarded_share": 0,
        "guards_per_work": 0,
        "edge_tile_share": 0,
        "straight_steps": 8,
        "inner_loop_trips": mean(64, 2),  # Around the zeroing, the innermost loop is j0.
        "code_size": 8 + 8,
        "branches_per_work": BRANCHES / WORK,
        "accumulator_vectors": 8,
        "updates_in_registers": mean(64, 1),
    }


def matmul_loads_and_stores():
    return matmul(), {
        "loads_per_work": LOADS / WORK,
        "stores_per_work": STORES / WORK,
        "copies_per_work": 6 * 8 / WORK,  # The zeroing.
        "gathers_per_work": 0,
        "split_loads_per_work": 0,
        "task_store_run": 4 * 32 * 4,  # Four whole rows of c.
        "inner_stride": mean(32 * 4, 0),  # A row of b. Zeroing loads nothing.
    }


def matmul_traffic():
    return matmul(), {
        "inner_footprint": mean(K_LOOP_BYTES, 4 * 128),
        "task_footprint": A_BYTES / 3 + B_BYTES + C_BYTES / 3,
        "l1_misses_per_work": L1_BYTES / 64 / WORK,
        "l2_misses_per_work": L2_BYTES / 64 / WORK,
        # A tile's rows of a are one stretch; its 64 of b and 4 of c are apart. Zeroing is one.
        "stream_starts_per_work": (6 * (1 + 64 + 4) + 1) / WORK,
        "global_traffic": L1_BYTES,
        "memory_traffic": L2_BYTES,
        "shared_traffic": 0,
    }


def matmul_roofline():
    busy_cores = 1.5
    nanoseconds = {
        "compute": WORK / 2 / busy_cores,
        "issue": INSTRUCTIONS / 4 / busy_cores,
        "shared": 0,
        "l1": (LOADS / 2 + STORES) / busy_cores,
        "l2": (L1_BYTES / 24 + L2_BYTES / 10) / busy_cores,
        "memory": L2_BYTES / 10,
        "latency": 4 * WORK / 8 / busy_cores,  # The 8 accumulators wait side by side.
    }
    computing, moving = 2 * 12 * 32 * 64 / 64, (A_BYTES + B_BYTES + C_BYTES) / 10
    return matmul(), {
        **roofline(nanoseconds, bound=moving, launch=1000),
        "compute_intensity": computing / moving,
        "device_balance": 64 / 10,
        "warp_size": 0,
        "l1_capacity": 4096,
    }


def rows_a_page_apart():
    # Each row of y is 64 cells of work. It takes 4 lines of y, and a line in each row of x.
    return by_hand(doubled_transpose(64, 1024), replace(CPU, l1_bytes=8192)), {
        "inner_stride": 4096,
        "inner_footprint": (64 + 4) * 64,
        "inner_pages": 64 + 256 / 4096,
        # Those 68 lines fit in either cache, so the next 15 rows of y find x's lines there.
        "l1_misses_per_work": (64 / 16 + 4) / 64,
        "l2_misses_per_work": (64 / 16 + 4) / 64,
        # But lines 4 KB apart share a set. 64 of them need a cache of 256 KB, so none is kept.
        "l1_conflicts_per_work": (64 + 4) / 64,
        "l2_conflicts_per_work": (64 + 4) / 64,
    }


def rows_that_crowd_only_the_first_cache():
    target = replace(CPU, l1_bytes=8192, l2_bytes=1 << 20)
    return by_hand(doubled_transpose(64, 1024), target), {
        "l1_conflicts_per_work": (64 + 4) / 64,
        "l2_conflicts_per_work": (64 / 16 + 4) / 64,
    }


def whole_rows_count_as_one_row_of_pages():
    s = cinnpy.Schedule.of(cinnpy.workload("relu:shape=1024x4")).unroll("y.i1")
    # The loop over rows covers 16 KB of x and of y, which are 8 pages. But each is one stretch,
    # and counts as one row of 16 bytes. This undercount is released, and stays.
    return by_hand(s, CPU), {"inner_pages": 2 * 16 / 4096}


def vectors_gathered_from_a_column():
    s = doubled_transpose(8, 8).vectorize("y.j")
    # For each multiplication, 8 cells are loaded and each is inserted into the vector.
    return by_hand(s, CPU), {"gathers_per_work": 8 * 2, "loads_per_work": 16, "stores_per_work": 1}


def relu_in_vectors(cols, lanes):
    s = cinnpy.Schedule.of(cinnpy.workload(f"relu:shape=2x{cols}"))
    return by_hand(s.split("y.i1", [lanes]).vectorize("y.i1.1"), CPU)


def an_edge_through_a_vector():
    # Each row of 20 cells is 3 vectors of 8, and the edge cuts the last. The work is 40 / 8 = 5.
    return relu_in_vectors(cols=20, lanes=8), {
        "guarded_share": 4 / 24,
        "edge_tile_share": 1 / 3,
        "edge_cells_per_work": 40 * (1 / 3) / 5,
        "guards_per_work": (5 + 4 * 40 * (4 / 24)) / 5,
        "split_loads_per_work": 5 / 5,  # A row of 80 bytes is no whole number of vectors.
    }


def vectors_that_are_not_full():
    # 12 lanes are a vector of 8 and one of 4.
    return relu_in_vectors(cols=24, lanes=12), {"vector_lanes": 12, "vector_fill": 12 / 16}


def a_local_row_unrolled_by_a_limit():
    s = cinnpy.Schedule.of(cinnpy.workload("relu:shape=100x6")).cache_write("y")
    s = s.compute_at("y_local", "y.i0").auto_unroll("y", 6)
    # Both loops over the row have 6 stores, and are unrolled. The work is 600.
    return by_hand(s, CPU), {
        "local_bytes": 6 * 4,
        "unroll_limit": 6,
        "code_size": 6 + 6,
        "branches_per_work": 100 / 600,
        # Neither stage is a reduction. Each loads 600 cells, and y stores them. The loop over rows
        # writes the same 6 local cells in every turn, so those count once.
        "copies_per_work": (600 + 6 + 600 + 600) / 600,
    }


CASES = [
    matmul_launch,
    matmul_work_and_unrolling,
    matmul_loads_and_stores,
    matmul_traffic,
    matmul_roofline,
    rows_a_page_apart,
    rows_that_crowd_only_the_first_cache,
    whole_rows_count_as_one_row_of_pages,
    vectors_gathered_from_a_column,
    an_edge_through_a_vector,
    vectors_that_are_not_full,
    a_local_row_unrolled_by_a_limit,
]

"""Small GPU kernels, with the values that follow from their features' definitions.

Each case returns a candidate and those values. None is copied from the extractor's output.
"""

import math
from dataclasses import replace

import cinnpy
from cinnpy.targets import Target
from tests.helpers import by_hand, edited, on_tensor_cores

# Made up, for easy sums: a cycle is a nanosecond, and an SM has 64 lanes (2 x 64 x 5 = 640).
GPU = Target(
    "toy",
    "cuda",
    cores=5,
    ghz=1.0,
    gflops=640,
    gbps=100,
    l1_bytes=32768,
    l2_bytes=1 << 20,
    shared_bytes=16384,
    shared_bytes_per_core=16384,
    threads_per_core=1024,
    blocks_per_core=16,
    registers_per_core=20480,
)


def copy_to_shared(s, tensor, reader, at, threads, lanes):
    """The block's threads take turns along the tile, each with `lanes` adjacent cells."""
    copy = f"{tensor}_shared"
    s = s.cache_read(tensor, "shared", [reader]).compute_at(copy, at)
    s = s.fuse([f"{copy}.d0", f"{copy}.d1"]).split(f"{copy}.fused", [threads, lanes])
    return s.bind(f"{copy}.fused.1", "threadIdx.x").vectorize(f"{copy}.fused.2")


def copy_a_by_rows(s):
    """In each turn, the 64 threads copy 8 rows of 8 cells."""
    s = s.cache_read("a", "shared", ["c_local"]).compute_at("a_shared", "c_local.k.0")
    s = s.split("a_shared.d0", [8]).fuse(["a_shared.d0.1", "a_shared.d1"])
    return s.bind("a_shared.fused", "threadIdx.x")


def matmul(unroll=8, target=GPU, copy_a=copy_a_by_rows):
    """c[64, 96] = a[64, 64] @ b[64, 96]. A block makes 32 x 16 cells, and a thread 4 x 2.

    for block in 2 x 6:
      for thread in 8 x 8:                         # The first warp is 4 rows of 8 threads.
        acc[4, 2] = 0                              # Unrolled.
        for k0 in range(8):
          barrier
          a_shared[32, 8] = a[...]                 # 4 turns of one cell, unrolled.
          b_shared[8, 16] = b[...]                 # 1 turn of a vector of 2.
          barrier
          for k1 in range(8):
            for i in range(4), j in range(2):      # Unrolled.
              acc[i, j] += a_shared[thread // 8 * 4 + i, k1] * b_shared[k1, thread % 8 * 2 + j]
        c[...] = acc[4, 2]                         # Unrolled.
    """
    s = cinnpy.Schedule.of(cinnpy.workload("matmul:m=64,n=96,k=64")).cache_write("c")
    s = s.split("c.i", [8, 4]).split("c.j", [8, 2])
    s = s.reorder(["c.i.0", "c.j.0", "c.i.1", "c.j.1", "c.i.2", "c.j.2"])
    s = s.fuse(["c.i.0", "c.j.0"], "c.block").bind("c.block", "blockIdx.x")
    s = s.fuse(["c.i.1", "c.j.1"], "c.thread").bind("c.thread", "threadIdx.x")
    s = s.compute_at("c_local", "c.thread").split("c_local.k", [8])
    s = s.reorder(["c_local.k.0", "c_local.k.1", "c_local.i", "c_local.j"])
    s = copy_a(s)
    s = copy_to_shared(s, "b", "c_local", "c_local.k.0", threads=64, lanes=2)
    return by_hand(s.auto_unroll("c", unroll), target)


WORK = 4 * 2 * 64  # The multiply-adds of one thread of that matmul.


def matmul_launch():
    return matmul(), {
        "blocks": 2 * 6,
        "threads_per_block": 8 * 8,
        "warps_per_block": 2,
        "warp_fill": 1,
        "scheduler_fill": 2 / 4,
        "vthreads": 1,
        "shared_bytes": 4 * (32 * 8 + 8 * 16),
        "local_bytes": 4 * (4 * 2),
        # 12 blocks on 5 SMs are 2.4 each on average, and 3 on the busiest.
        "core_balance": 2.4 / 3,
    }


def matmul_occupancy():
    return matmul(), {
        # One update of the 4 x 2 tile reads 4 cells of a and 2 of b.
        "operand_registers": 4 + 2,
        # The base, accumulators, operands, and addresses of the 4 + 2 cells that are copied.
        "registers": 24 + 8 + 6 + 6,
        # The SM has 20480 / 64 = 320 for each thread of a block, so the limit of 255 binds.
        "register_pressure": 44 / 255,
        "accumulator_pressure": 8 / 255,
        "spills_per_work": 0,
        "blocks_by_shared": 16384 // 1536,
        "blocks_by_registers": 20480 // (48 * 64),  # 44 rounds up to 48.
        "resident_blocks": 6,  # Shared memory allows 10, threads 16 and registers 6.
        # Though 6 blocks fit, the busiest SM gets only 3. It could hold 32 warps.
        "active_warps": 3 * 2,
        "occupancy": 6 / 32,
        "shared_fill": 3 * 1536 / 16384,
        "independent_work": 6 * 8,
        "blocks_per_core": 12 / 5,
        "waves": 12 / (5 * 6),
        "wave_fill": 0.4 / 1,
        "compiled_registers": round(24 + 0.85 * 8 + 1.5 * 6 + 0.65 * 6),
        # A partition's 5120 registers hold 3 warps of 48 x 32, so the SM holds 12 warps.
        "fitting_blocks": 12 // 2,
        "fitting_occupancy": 6 / 32,
        "fitting_waves": 12 / (5 * 6),
        "last_wave_share": 1,
    }


def matmul_that_spills():
    # It wants 44 registers and gets 40, so 4 / 44 of each thread's 8 accumulators spill.
    spilled = 4 / 44
    bytes_of_an_sm = spilled * 8 * 4 * (6 * 32)
    return matmul(target=replace(GPU, max_registers=40)), {
        "registers": 40,
        "register_pressure": 44 / 40,
        "accumulator_pressure": 8 / 40,
        # The k1 loop is short, so each is loaded and stored once in each of the 8 turns of k0.
        "spills_per_work": spilled * 8 * 2 * 8 / WORK,
        "spills_over_l1": bytes_of_an_sm / 32768,
        "spills_over_l2": 5 * bytes_of_an_sm / 2**20,
    }


def matmul_work_and_unrolling():
    return matmul(), {
        "thread_work": WORK,
        "barriers": 8 * 2,
        "work_per_barrier": WORK / 16,
        # The tiles divide the matrices, so no guard can fail.
        "guarded_share": 0,
        "guards_per_work": 0,
        "unroll_limit": 8,
        # The nest of i and j has 8 stores, and is unrolled. k1 and k0 stay loops.
        "straight_steps": 4 * 2,
        "inner_loop_trips": 8,
        "rolled_loops": 2,
        "code_size": 8 + 4 + 2 + 8 + 8,  # Zeroing, the two copies, the update and the output.
        "branches_per_work": (8 + 8 * 8) / WORK,
        "unrolled_accumulators": 1,
        "update_distance": 4 * 2,  # The accumulators take turns.
    }


def matmul_with_only_j_unrolled():
    return matmul(unroll=2), {
        "straight_steps": 2,
        "inner_loop_trips": 4,
        "rolled_loops": 3,
        "unrolled_accumulators": 2 / 8,
        # Each of the 256 turns of i loads 1 cell of a and 2 of b.
        "shared_loads_per_work": 256 * (1 + 2) / WORK,
        # Between two barriers, a thread needs only 4 x 8 cells of a and 8 x 2 of b.
        "ideal_shared_loads_per_work": 8 * (32 + 16) / WORK,
        "rolled_copies": 1,  # That of a, with its 4 turns.
        "major_copy_straight": 1,
    }


def matmul_shared_memory():
    # Each of the 64 turns of k1 loads a column of 4 cells of a, and 2 adjacent cells of b.
    a_cells, b_cells = 64 * 4, 64 * 2
    # In a, the warp's 4 rows of threads ask for words 0, 32, 64 and 96, all in one bank: 4 passes.
    # In b, its 8 columns ask for words 0, 2, ..., 14, in 8 banks: 1 pass, even for pairs.
    return matmul(), {
        "shared_loads_per_work": (a_cells + b_cells) / WORK,
        "tile_loads_per_work": 6 / 8,
        "shared_instructions_per_work": (a_cells + b_cells / 2) / WORK,
        "shared_cycles_per_work": (a_cells * 4 + b_cells / 2) / WORK,
        "ideal_shared_cycles_per_work": (a_cells * 4 + b_cells) / WORK,
        # With k1 unrolled too, a thread reads whole rows of a, 4 cells at a time.
        "eager_shared_instructions_per_work": (a_cells / 4 + b_cells / 2) / WORK,
        "eager_shared_cycles_per_work": (a_cells / 4 * 4 + b_cells / 2) / WORK,
        # In each turn of k0, the warp stores 32 adjacent words 4 times, and then 64 at once.
        "shared_store_cycles_per_work": 8 * (4 * 1 + 2) / WORK,
        "store_bank_conflicts": 64 / 32,
        "shared_load_width": (a_cells * 1 + b_cells * 2) / (a_cells + b_cells),
        "mean_bank_conflicts": (a_cells * 4 + b_cells * 1) / (a_cells + b_cells),
        "most_bank_conflicts": 4,
        "most_warp_words": 8,
        "fewest_warp_words": 4,
        "most_operands": 4,
        "fewest_operands": 2,
    }


def matmul_loads():
    # A thread makes 32 loads of a. In each, the warp takes 4 rows of 32 bytes: 4 sectors, 4 lines.
    # It makes 8 loads of b, of 2 cells. The warp takes 4 rows of 64 bytes: 8 sectors, 4 lines.
    def mean(of_a, of_b):
        return (2 * of_a + of_b) / 3  # The tile of a is twice that of b, and so is its traffic.

    return matmul(), {
        "global_loads_per_work": (32 + 8 * 2) / WORK,
        "load_sectors_per_work": (32 * 4 + 8 * 8) / WORK,
        "load_lines_per_work": (32 * 4 + 8 * 4) / WORK,
        "load_sectors": mean(4, 8),
        "load_coalescing": 1,
        "worst_load_coalescing": 1,
        "load_width": mean(1, 2),
        "load_thread_run": mean(4, 8),
        "load_tile_run": mean(32, 64),
        "shortest_load_tile_run": 32,
        "load_sector_use": 1,
    }


def matmul_with_a_fused_and_unrolled_copy():
    def copy_a(s):
        return copy_to_shared(s, "a", "c_local", "c_local.k.0", threads=64, lanes=1)

    # A thread copies the same 4 cells of a as before. But now both the row and the column are
    # worked out from the turn, so they count as 4 x 4. This overcount is released, and stays.
    return matmul(copy_a=copy_a), {
        "global_loads_per_work": 8 * (4 * 4 + 2) / WORK,
        "shared_store_cycles_per_work": 8 * (4 * 4 + 2) / WORK,
        "copy_cells": 4 + 2,
    }


def matmul_stores():
    # A thread stores its 8 cells one by one. Each time, the warp writes every other cell of 4 rows
    # of 64 bytes: 128 bytes, in 8 sectors and 4 lines.
    return matmul(), {
        "global_stores_per_work": 8 / WORK,
        "store_sectors_per_work": 8 * 8 / WORK,
        "store_lines_per_work": 8 * 4 / WORK,
        "store_sectors": 8,
        "store_coalescing": 128 / (8 * 32),
        "worst_store_coalescing": 128 / (8 * 32),
        "store_width": 1,
        "store_thread_run": 2 * 4,
        "store_tile_run": 16 * 4,
        "shortest_store_tile_run": 16 * 4,
        "store_sector_use": 1,  # The block's whole tile fills its sectors.
    }


def matmul_copies():
    # The larger tile is that of a: 256 cells against 128.
    return matmul(), {
        "copy_cells": 4 + 2,
        "most_copy_turns": 4,
        "copy_fill": 1,
        "worst_copy_fill": 1,
        "most_copy_lanes": 2,
        "fewest_copy_lanes": 1,
        "broken_vector_share": 0,
        "rolled_copies": 0,
        "copy_divisions": 0,
        # One for each of the 8 x 6 cells, and 4 for each of the 6 indices, which are then kept.
        "copy_instructions_per_work": (8 * 6 + 4 * 6) / WORK,
        "copy_balance": 128 / 256,
        "major_copy_cells": 4,
        "major_copy_lanes": 1,
        "major_copy_fill": 1,
        "major_copy_broken": 0,
        "major_copy_sectors": 4,
        "major_copy_tests": 0,
        "major_copy_straight": 4,
    }


A_BYTES, B_BYTES, C_BYTES = 4 * 64 * 64, 4 * 64 * 96, 4 * 64 * 96
# 6 columns of blocks each read all of a, and 2 rows all of b. Stores send half-used sectors.
GLOBAL_BYTES = 6 * A_BYTES + 2 * B_BYTES + 2 * C_BYTES
MEMORY_BYTES = A_BYTES + B_BYTES + C_BYTES  # They all fit in L2, so each moves once.


def matmul_traffic():
    return matmul(), {
        # Each of the 768 threads reads 2 cells for a multiply-add, and writes 8 x 6.
        "shared_traffic": 768 * 4 * (2 * WORK + 48),
        "global_traffic": GLOBAL_BYTES,
        "memory_traffic": MEMORY_BYTES,
        "most_rereads": 6,
        "fewest_rereads": 2,
    }


def matmul_roofline():
    # The counts are those of the cases above.
    instructions = (
        WORK
        + (128 + 40)  # Shared loads and stores, with short loops unrolled.
        + (40 + 8)  # Global loads and stores.
        + (72 + 8)  # The indices of the copies, and of the output.
        + 2 * 72  # A step and a branch for each turn of k0 and k1.
        + 16  # Barriers.
    )
    # Loads overlap in fours, so the 32 + 16 cells are 12 waits for global memory.
    waiting = 12 * 500 + 16 * 40
    nanoseconds = {
        # The busiest SM runs 6 warps.
        "compute": 6 * 32 * WORK / 64,
        "issue": 6 * instructions / 4,
        "shared": 6 * (320 + 48),  # Passes of loads and of stores.
        "l1": 6 * (40 + 8) * 4,  # Each load and store takes 4 lines.
        "l2": GLOBAL_BYTES / (2.5 * 100),
        "memory": MEMORY_BYTES / 100,
        "latency": waiting + 3 * instructions,  # Of the one wave.
    }
    computing, moving = 2 * 64 * 96 * 64 / 640, MEMORY_BYTES / 100
    return matmul(), {
        "instructions_per_work": instructions / WORK,
        "wait_per_instruction": waiting / instructions,
        # A scheduler has 6 / 4 warps, each of them ready whenever it does not wait.
        "latency_cover": 6 / 4 * instructions / (instructions + waiting),
        **roofline(nanoseconds, bound=computing, launch=3000),
        "compute_intensity": computing / moving,
        "device_balance": 640 / 100,
        "warp_size": 32,
        "l1_capacity": 32768,
    }


def roofline(nanoseconds, bound, launch):
    """The roofline features of a lone kernel, from the time that it needs of each resource."""
    total = math.hypot(*nanoseconds.values()) + launch
    return {
        **{f"{name}_over_bound": time / (bound + launch) for name, time in nanoseconds.items()},
        **{f"{name}_share": time / total for name, time in nanoseconds.items()},
        "kernels": 1,
        "slowest_kernel_share": 1,
        "estimated_seconds": total * 1e-9,
        "estimate_over_bound": total / (bound + launch),
        "bound_seconds": (bound + launch) * 1e-9,
    }


def doubled_transpose(rows, cols):
    """y[i, j] = 2 * x[j, i], which has one multiplication for its work."""
    x = cinnpy.placeholder((rows, cols), name="x")
    y = cinnpy.compute((cols, rows), lambda i, j: 2 * x[j, i], name="y")
    return cinnpy.Schedule.of(cinnpy.define("doubled_transpose", [x], y))


def transpose_in_tiles(rows, cols, width, lanes):
    """A block copies `width` columns of x to shared memory, and each thread takes a row of them."""
    s = doubled_transpose(rows, cols).split("y.i", [width])
    s = s.bind("y.i.0", "blockIdx.x").bind("y.j", "threadIdx.x")
    return by_hand(copy_to_shared(s, "x", "y", "y.i.0", threads=rows, lanes=lanes), GPU)


def tiles_that_divide_nothing():
    # 4 blocks take 6 columns each, of only 20. 30 threads copy the 180 cells in 2 turns of 4.
    return transpose_in_tiles(rows=30, cols=20, width=6, lanes=4), {
        "warp_fill": 30 / 32,
        "thread_work": 6,
        "guarded_share": 4 / 24,
        # Each of the 8 cells is tested against the tile's end, x's last row and its last column.
        # Each of the 6 outputs is tested once.
        "major_copy_tests": 3,
        "guards_per_work": (8 * 3 + 6) / 6,
        "copy_cells": 2 * 4,
        "most_copy_turns": 2,
        "copy_fill": 180 / 240,
        "worst_copy_fill": 180 / 240,
        "major_copy_fill": 180 / 240,
        # Every third vector of 4 runs over the end of a row of 6.
        "broken_vector_share": 1,
        "major_copy_broken": 1,
        "load_width": 1,
        "rolled_copies": 1,
        "copy_divisions": 2,  # The row runs to 240 / 6 = 40, and the column to 6.
        # Thread t reads word 6t, and 6 x 16 is a multiple of 32: t and t + 16 share a bank.
        "most_bank_conflicts": 2,
        "most_warp_words": 30,
        # A row of 24 bytes starts 0, 8, 16 or 24 bytes into a sector, so it takes 1, 1, 2 or 2.
        "load_tile_run": 24,
        "load_sector_use": 24 / (1.5 * 32),
    }


def a_tile_whose_height_is_no_power_of_two():
    return transpose_in_tiles(rows=24, cols=16, width=8, lanes=1), {
        "copy_divisions": 1,  # The row runs to 24, and the column to 8.
    }


def loads_down_a_column():
    # Two virtual threads each give a thread one cell. The warp's loads lie 256 bytes apart.
    s = doubled_transpose(64, 64).split("y.j", [32]).bind("y.i", "blockIdx.x")
    s = s.bind("y.j.0", "vthread").bind("y.j.1", "threadIdx.x")
    return by_hand(s, GPU), {
        "vthreads": 2,
        "thread_work": 2,
        "load_sectors": 32,
        "load_lines_per_work": 2 * 32 / 2,
        "load_coalescing": 4 / 32,
        "worst_load_coalescing": 4 / 32,
        "load_sector_use": 4 / 32,
        "most_rereads": 32 / 4,  # Eight blocks fetch each sector, for one cell each.
        "store_sectors": 4,
        "store_coalescing": 1,
    }


def a_warp_for_each_row_of_a_sum():
    s = cinnpy.Schedule.of(cinnpy.workload("row_sum:rows=600,cols=128"))
    s = s.bind("y.i0", "blockIdx.x").split("y.k0", [32]).bind("y.k0.1", "threadIdx.x")
    return by_hand(s, GPU), {
        "thread_work": 128 / 32,
        "shuffles_per_work": 5 / 4,  # 32 partial sums are halved 5 times.
        "update_distance": 1,
        # Blocks this small meet the SM's limit of 16 first, and leave half of its warps unused.
        "resident_blocks": 16,
        "occupancy": 16 / 32,
        "waves": 600 / (5 * 16),
        "wave_fill": 7.5 / 8,
    }


def two_kernels(second):
    """t = 2 * x and then y = second(t), over 4 blocks of 32 cells."""
    x = cinnpy.placeholder((4, 32), name="x")
    t = cinnpy.compute((4, 32), lambda i, j: 2 * x[i, j], name="t")
    y = cinnpy.compute((4, 32), lambda i, j: second(t[i, j]), name="y")
    s = cinnpy.Schedule.of(cinnpy.define("two_kernels", [x], y))
    for stage in "ty":
        s = s.bind(f"{stage}.i", "blockIdx.x").bind(f"{stage}.j", "threadIdx.x")
    return by_hand(s, GPU)


def two_equal_kernels():
    return two_kernels(lambda t: 2 * t), {
        "kernels": 2,
        "slowest_kernel_share": 1 / 2,
        "global_traffic": 2 * (512 + 512),  # Each reads 512 bytes and writes as many.
        # The workload needs only x and y moved, which takes longer than its 2 x 2 x 128 flops.
        "bound_seconds": (1024 / 100 + 3000) * 1e-9,
        "compute_intensity": (512 / 640) / (1024 / 100),
    }


def the_slower_kernel_is_described():
    return two_kernels(cinnpy.exp), {"thread_work": 8}  # What a math function counts for.


HALF_MATMUL = "matmul:m=64,n=64,k=128,dtype=float16"


def matmul_on_tensor_cores():
    """4 blocks of 2 warps. Each warp makes 16 x 32 cells, in 4 steps of 32 terms."""
    terms = 16 * 32 * 128 / 32  # Of a thread.
    mma = 4 * 8  # Of a warp: 4 tiles across, and 8 along the sum.
    # An A100's tensor core takes 8 cycles for one, and each warp has its own.
    # The bound is without them, so a term has two casts beside its multiply-add.
    bound = 3 * 2 * 64 * 64 * 128 / cinnpy.get_target("a100").gflops / 1e9 + 3e-6
    return on_tensor_cores(HALF_MATMUL), {
        "mma_instructions": mma * 8,
        "mma_per_step": mma / 4,
        "tensor_share": terms / (terms + 16),  # It also rounds 16 results.
        "warp_tile_cells": 16 * 32,
        "ldmatrix_per_mma": (1 + 2) / 4,
        "ldmatrix_conflicts": 1,
        "pipeline_depth": 3,
        "async_share": 1,
        "swizzled_share": 1,
        "shared_bytes": 3 * 2 * 32 * 32 * 2,
        "barriers": 4,
        # 16 sums, fragments of 4 and 8, and an address of 2 for each of 4 copies.
        "registers": 24 + 16 + 4 + 8 + 4 * 2,
        "compute_over_bound": mma * 8 / 1.41e9 / bound,
    }


def tensor_cores_with_plain_rows():
    """Rows of 64 bytes: every second one of a tile's 8 falls in the same banks."""
    plain = edited(on_tensor_cores(HALF_MATMUL), '_shared", [], 0, 1]', '_shared", [], 0, 0]')
    return by_hand(plain, "a100"), {"ldmatrix_conflicts": 4, "swizzled_share": 0}


def tensor_cores_with_padded_rows():
    padded = edited(on_tensor_cores(HALF_MATMUL), '_shared", [], 0, 1]', '_shared", [], 8, 0]')
    return by_hand(padded, "a100"), {"ldmatrix_conflicts": 1, "shared_bytes": 3 * 2 * 32 * 40 * 2}


def tensor_cores_with_an_odd_row():
    """No vector of b is aligned, and cp.async cannot move 2 bytes. The tiles of a are as large."""
    return on_tensor_cores("matmul:m=64,n=63,k=128,dtype=float16"), {"async_share": 0.5}


CASES = [
    matmul_on_tensor_cores,
    tensor_cores_with_plain_rows,
    tensor_cores_with_padded_rows,
    tensor_cores_with_an_odd_row,
    matmul_launch,
    matmul_occupancy,
    matmul_that_spills,
    matmul_work_and_unrolling,
    matmul_with_only_j_unrolled,
    matmul_shared_memory,
    matmul_loads,
    matmul_with_a_fused_and_unrolled_copy,
    matmul_stores,
    matmul_copies,
    matmul_traffic,
    matmul_roofline,
    tiles_that_divide_nothing,
    a_tile_whose_height_is_no_power_of_two,
    loads_down_a_column,
    a_warp_for_each_row_of_a_sum,
    two_equal_kernels,
    the_slower_kernel_is_described,
]

"""Descriptions of the two kernels whose whole spaces are in `gpu-spaces`.

Each function takes a GPU and a size, and returns a `describe` for `knob_space` or `import_table`.
The facts are from the kernels in AutoTuningAssociation/benchmark_hub.
"""

from functools import cache

import cinnpy
from cinnpy import Candidate, Knob, Schedule, Sketch

FILTER = 15
BANKS = 32


def gemm(target, size):
    """CLBlast's matrix product. Its m is the adjacent axis, which is our j, and its A is our b.

    A block has MWG x NWG sums and MDIMC x NDIMC threads. Along m, with MWG=32, MDIMC=4 and vectors
    of VWM=2, the threads that own the cells are:

        STRM=0   0000 0000 1111 1111 2222 2222 3333 3333    1 vthread, 4 vectors side by side
        STRM=1   0011 2233 0011 2233 0011 2233 0011 2233    4 vthreads, 1 vector each
    """
    work = cinnpy.workload("matmul", m=size, n=size, k=size, layout="tn")

    @cache
    def sketch(shares_a, shares_b):
        s = Schedule.of(work).cache_write("c")
        for loop, axis in (("c_local.i", "N"), ("c_local.j", "M")):
            levels = (f"vthreads_{axis}", f"{axis}DIMC", f"vectors_{axis}", f"VW{axis}")
            s = s.split(loop, [Knob(name) for name in levels])
        s = s.split("c_local.k", [Knob("KWG") // Knob("KWI"), Knob("KWI")])
        i, j, k = ([f"c_local.{axis}.{level}" for level in range(5)] for axis in "ijk")
        s = s.reorder([i[0], j[0], i[1], j[1], i[2], j[2], *k[:3], i[3], i[4], j[3], j[4]])
        s = s.reverse_compute_at("c", j[2])
        s = s.fuse([i[0], j[0]], "block").bind("block", "blockIdx.x")
        s = s.fuse([i[1], j[1]], "vthread").bind("vthread", "vthread")
        s = s.fuse([i[2], j[2]], "thread").bind("thread", "threadIdx.x")
        s = s.unroll(k[2]).unroll(i[3]).unroll(i[4]).unroll(j[3]).vectorize(j[4])
        rows, columns = s.loops("c")[-2:]
        s = s.split(columns, [Knob("VWM")]).vectorize(f"{columns}.1")
        s = s.unroll(rows).unroll(f"{columns}.0")
        if shares_a:
            s = _copied_by_regrouped_threads(s, "b", "M", Knob("MDIMA"))
        if shares_b:
            s = _copied_by_regrouped_threads(s, "a", "N", Knob("NDIMB"))
        return Sketch(s, target)

    def describe(config):
        values = dict(config)
        for axis, across in (("M", config["MDIMA"]), ("N", config["NDIMB"])):
            vectors = config[f"{axis}WG"] // config[f"VW{axis}"]
            is_strided = config[f"STR{axis}"]
            computed, copied = vectors // config[f"{axis}DIMC"], vectors // across
            values[f"vthreads_{axis}"] = computed if is_strided else 1
            values[f"vectors_{axis}"] = 1 if is_strided else computed
            values[f"copied_vectors_{axis}"] = 1 if is_strided else copied
            values[f"copied_rows_{axis}"] = (
                config["KWG"] * across // (config["MDIMC"] * config["NDIMC"])
            )
        return Candidate(sketch(config["SA"], config["SB"]), values)

    return describe


def _copied_by_regrouped_threads(s, tensor, axis, across):
    """Copy a factor's tile to shared memory, with `across` threads along its adjacent axis."""
    copy = f"{tensor}_shared"
    s = s.cache_read(tensor, "shared", ["c_local"]).compute_at(copy, "c_local.k.0")
    rows, columns = s.loops(copy)[-2:]
    s = s.split(rows, [Knob(f"copied_rows_{axis}")])
    s = s.split(columns, [across, Knob(f"copied_vectors_{axis}"), Knob(f"VW{axis}")])
    own = [f"{columns}.0", f"{columns}.2", f"{rows}.1"]
    s = s.reorder([f"{rows}.0", f"{columns}.1", *own])
    s = s.fuse([f"{rows}.0", f"{columns}.1"], f"{copy}.thread")
    s = s.bind(f"{copy}.thread", "threadIdx.x").vectorize(f"{columns}.3")
    for loop in own:
        s = s.unroll(loop)
    return s


def image_filter(target, size):
    """A 15 x 15 filter. A block copies its window of the image to shared memory, once.

    The primitives cannot say that the weights are in constant memory, nor what `read_only` does.
    """
    image = cinnpy.placeholder((size + FILTER - 1, size + FILTER - 1), name="image")
    weights = cinnpy.placeholder((FILTER, FILTER), name="weights")

    def cell(y, x):
        return cinnpy.reduce(
            "sum", (FILTER, FILTER), lambda i, j: image[y + i, x + j] * weights[i, j]
        )

    work = cinnpy.define(
        "image_filter", [image, weights], cinnpy.compute((size, size), cell, "out")
    )

    @cache
    def sketch(is_shared):
        s = Schedule.of(work).cache_write("out")
        *cells, i, j = s.loops("out_local")
        for loop, axis in zip(cells, "yx", strict=True):
            s = s.split(loop, [Knob(f"tile_size_{axis}"), Knob(f"block_size_{axis}")])
        y, x = ([f"{loop}.{level}" for level in range(3)] for loop in cells)
        s = s.reorder([y[0], x[0], y[1], x[1], y[2], x[2]]).reverse_compute_at("out", x[2])
        s = s.fuse([y[0], x[0]], "block").bind("block", "blockIdx.x")
        s = s.fuse([y[1], x[1]], "vthread").bind("vthread", "vthread")
        s = s.bind(y[2], "threadIdx.y").bind(x[2], "threadIdx.x").unroll(i).unroll(j)
        if is_shared:
            s = s.cache_read("image", "shared", ["out_local"]).compute_at("image_shared", "block")
            rows, columns = s.loops("image_shared")[-2:]
            s = s.split(rows, [Knob("block_size_y")]).split(columns, [Knob("block_size_x")])
            s = s.bind(f"{rows}.1", "threadIdx.y").bind(f"{columns}.1", "threadIdx.x")
            s = s.unroll(f"{rows}.0").unroll(f"{columns}.0")
            s = s.layout("image_shared", padding=Knob("padding"))
        return Sketch(s, target)

    def describe(config):
        threads = config["block_size_x"]
        row = threads * config["tile_size_x"] + FILTER - 1
        # With this padding, a warp that spans two rows goes on in the bank where it left off.
        is_padded = config["use_padding"] and threads % BANKS
        padding = (threads - row) % BANKS if is_padded else 0
        return Candidate(sketch(config["use_shmem"]), config | {"padding": padding})

    return describe

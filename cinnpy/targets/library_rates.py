"""The rates that a GPU offers its vendor's libraries, which use more of it than our kernels do."""

from cinnpy.targets.target import GEFORCE_TENSOR_FLOPS, Target

# The flops of a core's matrix units in a cycle, where our kernels do not use them.
MATRIX_FLOPS = {
    "float16": {"sm_70": 1024, "sm_75": 1024, "gfx908": 1024, "gfx90a": 1024, "gfx942": 2048},
    "bfloat16": {"gfx908": 512, "gfx90a": 1024, "gfx942": 2048},
    "float32": {"gfx908": 256, "gfx90a": 256},
}
# The process that an architecture is made in. One that is not listed is taken to be recent.
NANOMETRES = {"sm_30": 28, "sm_37": 28, "sm_60": 16, "sm_61": 16, "sm_70": 12, "sm_75": 12}
NANOMETRES |= {"sm_86": 8} | dict.fromkeys(("sm_80", "gfx906", "gfx908", "gfx90a", "gfx1032"), 7)
RECENT_NANOMETRES = 5
# From the data sheet of the V100 for PCIe, which just holds its top clock: 14,130 in 250 watts.
GFLOPS_PER_WATT_AT_12_NM = 56
# How many multiplications of each type take the energy of one in float32.
THRIFT = {"float32": 1.0, "tfloat32": 1.5, "float16": 2.5, "bfloat16": 2.5}


def library_gflops(target: Target, dtype: str) -> float:
    """Return the peak rate of a matrix product of this type, on whatever unit is the fastest."""
    if dtype == "tfloat32":
        halves = target.peak_gflops("float16") / 2
        return max(halves, target.gflops) if target.has_mma else library_gflops(target, "float32")
    each_cycle = MATRIX_FLOPS[dtype].get(target.arch.partition(":")[0], 0)
    return max(target.peak_gflops(dtype), each_cycle * target.cores * target.ghz)


def has_throttled_tensor_cores(target: Target) -> bool:
    """Return whether the card adds up float32 at half of what its chip could, as a GeForce does."""
    each_cycle = target.peak_gflops("float16") / (target.cores * target.ghz)
    return target.has_mma and round(each_cycle) <= GEFORCE_TENSOR_FLOPS


def issue_pressure(target: Target) -> float:
    """Return the share of a core's cycles in which it must issue arithmetic to reach its peak rate.

    A scheduler issues one instruction for 32 lanes in a cycle. The V100 has 16 lanes for each, so
    every other cycle is free for a load. The H100 has 32, so each load costs it a multiplication.
    """
    lanes = target.gflops / (2 * target.cores * target.ghz)
    schedulers = 2 if target.arch == "sm_60" else 4
    return round(lanes / (32 * schedulers), 2)


def power_headroom(target: Target, dtype: str, gflops: float) -> float:
    """Return a card's power limit, over what products of this type would draw at this peak rate.

    Below 1, it must lower its clock. The T4 is made as the V100 is, so its 8,141 GFLOP/s in float32
    would take 145 watts. It has 70, which gives 0.48. An unknown limit is taken to be enough.
    """
    if not target.watts:
        return 1.0
    nanometres = NANOMETRES.get(target.arch.partition(":")[0], RECENT_NANOMETRES)
    gflops_per_watt = GFLOPS_PER_WATT_AT_12_NM * 12 / nanometres
    if gflops > target.gflops:  # A larger matrix unit uses each operand more often.
        gflops_per_watt *= THRIFT[dtype] * (gflops / target.gflops) ** 0.5
    return target.watts * gflops_per_watt / gflops

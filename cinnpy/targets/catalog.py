"""Common GPUs, from their makers' data sheets.

The K80, the MI250 and the MI250X are one of the board's two chips. The RTX PRO 6000 is the server's
edition. A laptop's clock and power are the highest that its makers may choose.

Features are computed from these numbers, so a released number does not change.
"""

from typing import Any

from cinnpy.targets.target import Target

KB, MB = 1 << 10, 1 << 20

# Per architecture: shared KB of a block and of an SM, threads and blocks of an SM, L1 KB.
ARCHITECTURES = {
    "sm_30": (48, 48, 2048, 16, 16),
    "sm_37": (48, 112, 2048, 16, 16),
    "sm_60": (48, 64, 2048, 32, 24),
    "sm_70": (96, 96, 2048, 32, 128),
    "sm_75": (64, 64, 1024, 16, 96),
    "sm_80": (163, 164, 2048, 32, 192),
    "sm_86": (99, 100, 1536, 16, 128),
    "sm_89": (99, 100, 1536, 24, 128),
    "sm_90": (227, 228, 2048, 32, 256),
    "sm_100": (227, 228, 2048, 32, 256),
    "sm_120": (99, 100, 1536, 24, 128),
    "gfx906": (64, 64, 2560, 40, 16),
    "gfx908": (64, 64, 2560, 40, 16),
    "gfx90a": (64, 64, 2048, 32, 16),
    "gfx942": (64, 64, 2048, 32, 32),
    "gfx1032": (64, 64, 1024, 16, 16),
}
# Float32 lanes of an SM or compute unit, which a device does not report.
USUAL_LANES = 128
OTHER_LANES = {"sm_30": 192, "sm_37": 192} | dict.fromkeys(
    ("sm_60", "sm_70", "sm_72", "sm_75", "sm_80", "gfx906", "gfx908", "gfx90a", "gfx1032"), 64
)


def peak_gflops(arch: str, cores: int, ghz: float) -> float:
    """Each lane does one multiply and one add in a cycle."""
    return 2 * OTHER_LANES.get(arch, USUAL_LANES) * cores * ghz


def architecture_fields(arch: str) -> dict[str, Any]:
    """Return the fields of a target that a listed architecture settles."""
    block_kb, core_kb, threads, blocks, l1_kb = ARCHITECTURES[arch]
    return {
        "l1_bytes": l1_kb * KB,
        "warp_size": 64 if arch.startswith("gfx9") else 32,
        "shared_bytes": block_kb * KB,
        "shared_bytes_per_core": core_kb * KB,
        "threads_per_core": threads,
        "blocks_per_core": blocks,
        "registers_per_core": 131072 if arch in ("sm_37", "gfx90a", "gfx942") else 65536,
        "max_registers": 63 if arch == "sm_30" else 255,
    }


def _gpu(
    name: str, arch: str, cores: int, ghz: float, gbps: float, l2: float, watts: float,
    tensor_gflops: float = 0,
) -> Target:  # fmt: skip
    return Target(
        name,
        "hip" if arch.startswith("gfx") else "cuda",
        cores,
        round(peak_gflops(arch, cores, ghz)),
        gbps,
        l2_bytes=int(l2 * MB),
        ghz=ghz,
        arch=arch,
        tensor_gflops=tensor_gflops,
        watts=watts,
        **architecture_fields(arch),
    )


GPUS = {
    gpu.name: gpu
    for gpu in (
        # Name, architecture, SMs, boost GHz, GB/s, L2 MB, watts.
        _gpu("gtx680", "sm_30", 8, 1.058, 192, 0.5, 195),
        _gpu("k80", "sm_37", 13, 0.875, 240, 1.5, 150),
        _gpu("p100", "sm_60", 56, 1.48, 732, 4, 300),
        _gpu("p100-pcie", "sm_60", 56, 1.303, 732, 4, 250),
        _gpu("v100", "sm_70", 80, 1.53, 900, 6, 300),
        _gpu("v100-pcie", "sm_70", 80, 1.38, 900, 6, 250),
        _gpu("t4", "sm_75", 40, 1.59, 320, 4, 70),
        _gpu("gtx1650", "sm_75", 14, 1.665, 128, 1, 75),
        _gpu("rtx2080ti", "sm_75", 68, 1.545, 616, 5.5, 250),
        _gpu("a100", "sm_80", 108, 1.41, 1555, 40, 400),
        _gpu("a100-80gb", "sm_80", 108, 1.41, 2039, 40, 400),
        _gpu("a100-pcie", "sm_80", 108, 1.41, 1555, 40, 250),
        _gpu("a100-80gb-pcie", "sm_80", 108, 1.41, 1935, 40, 300),
        _gpu("rtx3060laptop", "sm_86", 30, 1.702, 336, 3, 115),
        _gpu("a4000", "sm_86", 48, 1.56, 448, 4, 140),
        _gpu("a10", "sm_86", 72, 1.695, 600, 6, 150),
        _gpu("a40", "sm_86", 84, 1.74, 696, 6, 300),
        _gpu("rtx3080", "sm_86", 68, 1.71, 760, 5, 320),
        _gpu("rtx3090", "sm_86", 82, 1.695, 936, 6, 350),
        _gpu("rtx4090", "sm_89", 128, 2.52, 1008, 72, 450),
        _gpu("l4", "sm_89", 58, 2.04, 300, 48, 72),
        _gpu("l40s", "sm_89", 142, 2.52, 864, 96, 350, tensor_gflops=362_000),
        _gpu("h100", "sm_90", 132, 1.98, 3350, 50, 700),
        _gpu("h100-pcie", "sm_90", 114, 1.755, 2000, 50, 350),
        _gpu("h200", "sm_90", 132, 1.98, 4800, 50, 700),
        _gpu("b200", "sm_100", 148, 1.965, 7670, 126, 1000, tensor_gflops=2_250_000),
        _gpu("rtx5090", "sm_120", 170, 2.407, 1792, 96, 575),
        _gpu("rtxpro6000", "sm_120", 188, 2.43, 1597, 128, 600),
        _gpu("rtxpro6000-maxq", "sm_120", 188, 2.28, 1792, 128, 300),
        _gpu("mi50", "gfx906", 60, 1.725, 1024, 4, 300),
        _gpu("mi100", "gfx908", 120, 1.502, 1229, 8, 300),
        _gpu("mi210", "gfx90a", 104, 1.7, 1638, 8, 300),
        _gpu("mi250", "gfx90a", 104, 1.7, 1638, 8, 280),
        _gpu("mi250x", "gfx90a", 110, 1.7, 1638, 8, 280),
        _gpu("mi300x", "gfx942", 304, 2.1, 5300, 32, 750),
        _gpu("w6600", "gfx1032", 28, 2.903, 224, 2, 130),
    )
}

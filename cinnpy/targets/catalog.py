"""Common GPUs, from their makers' data sheets. The K80 is one of that board's two chips."""

from cinnpy.targets.target import Target

KB, MB = 1 << 10, 1 << 20

# Per architecture: shared KB of a block and of an SM, threads and blocks of an SM, L1 KB.
ARCHITECTURES = {
    "sm_37": (48, 112, 2048, 16, 16),
    "sm_60": (48, 64, 2048, 32, 24),
    "sm_70": (96, 96, 2048, 32, 128),
    "sm_75": (64, 64, 1024, 16, 96),
    "sm_80": (163, 164, 2048, 32, 192),
    "sm_86": (99, 100, 1536, 16, 128),
    "sm_89": (99, 100, 1536, 24, 128),
    "sm_90": (227, 228, 2048, 32, 256),
    "gfx906": (64, 64, 2560, 40, 16),
    "gfx90a": (64, 64, 2048, 32, 16),
}


def _gpu(
    name: str, arch: str, cores: int, ghz: float, lanes: int, gbps: float, l2: float
) -> Target:
    block_kb, core_kb, threads, blocks, l1_kb = ARCHITECTURES[arch]
    amd = arch.startswith("gfx")
    return Target(
        name,
        "hip" if amd else "cuda",
        cores,
        round(2 * lanes * cores * ghz),
        gbps,
        l1_bytes=l1_kb * KB,
        l2_bytes=int(l2 * MB),
        ghz=ghz,
        arch=arch,
        warp_size=64 if amd else 32,
        shared_bytes=block_kb * KB,
        shared_bytes_per_core=core_kb * KB,
        threads_per_core=threads,
        blocks_per_core=blocks,
        registers_per_core=131072 if arch in ("sm_37", "gfx90a") else 65536,
    )


GPUS = {
    gpu.name: gpu
    for gpu in (
        # Name, architecture, SMs, boost GHz, float32 lanes of an SM, GB/s, L2 MB.
        _gpu("k80", "sm_37", 13, 0.875, 192, 240, 1.5),
        _gpu("p100", "sm_60", 56, 1.48, 64, 732, 4),
        _gpu("v100", "sm_70", 80, 1.53, 64, 900, 6),
        _gpu("t4", "sm_75", 40, 1.59, 64, 320, 4),
        _gpu("gtx1650", "sm_75", 14, 1.665, 64, 128, 1),
        _gpu("rtx2080ti", "sm_75", 68, 1.545, 64, 616, 5.5),
        _gpu("a100", "sm_80", 108, 1.41, 64, 1555, 40),
        _gpu("rtx3080", "sm_86", 68, 1.71, 128, 760, 5),
        _gpu("rtx3090", "sm_86", 82, 1.695, 128, 936, 6),
        _gpu("rtx4090", "sm_89", 128, 2.52, 128, 1008, 72),
        _gpu("h100", "sm_90", 132, 1.98, 128, 3350, 50),
        _gpu("h200", "sm_90", 132, 1.98, 128, 4800, 50),
        _gpu("mi50", "gfx906", 60, 1.725, 64, 1024, 4),
        _gpu("mi210", "gfx90a", 104, 1.7, 64, 1638, 8),
    )
}

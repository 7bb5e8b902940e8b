"""This machine's CPU and GPU, described as targets."""

import os
import platform
import re
from pathlib import Path
from typing import Any

from cinnpy.errors import SetupError
from cinnpy.targets.catalog import GPUS
from cinnpy.targets.target import Target

NOMINAL_GHZ = 3.0  # The clock varies with load, and a description must not.


def host_cpu(threads: int | None = None) -> Target:
    """Outside Linux, the caches and the vector width keep common defaults."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    arch = next((flag for flag in ("avx512f", "avx2") if f" {flag}" in text), platform.machine())
    vector_bytes = {"avx512f": 64, "avx2": 32}.get(arch, 16)
    caches = {
        f"l{(folder / 'level').read_text().strip()}_bytes": int(size.read_text().strip("K\n")) << 10
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index[023]")
        if (size := folder / "size").exists()
    }
    cores = threads or usable_cores()
    return Target.from_fields(
        {
            "name": model[1] if model else platform.machine(),
            "kind": "cpu",
            "cores": cores,
            "gflops": cores * NOMINAL_GHZ * vector_bytes,  # Two multiply-add units a core.
            "gbps": 10.0 * min(cores, 8),
            "ghz": NOMINAL_GHZ,
            "arch": arch,
            "vector_bytes": vector_bytes,
            "max_registers": 16 if arch in ("avx2", "x86_64") else 32,
            "local_bytes": 1 << 20 if platform.system() == "Linux" else 1 << 18,  # On the stack.
            **caches,
        }
    )


def usable_cores() -> int:
    return len(allowed_cores()) or os.cpu_count() or 1


def allowed_cores() -> set[int]:
    """Those that this thread may run on. Only Linux says."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def allow_cores(cores: set[int]) -> None:
    if cores:
        os.sched_setaffinity(0, cores)


def import_cupy() -> Any:
    """CuPy, once it is known to see a GPU."""
    try:
        import cupy
    except ImportError:
        raise SetupError(
            "running on a GPU needs CuPy: install cinnpy's extra cuda12 or cuda13, to match the "
            "driver. Source, features and predictions need no GPU: name one, as in cuda:h100"
        ) from None
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            raise RuntimeError("the driver lists no device")
    except RuntimeError as error:
        raise SetupError(f"no GPU was found: {error}") from None
    return cupy


def host_gpu() -> Target:
    device = import_cupy().cuda.Device()
    properties = import_cupy().cuda.runtime.getDeviceProperties(device.id)
    name, limits = properties["name"].decode(), device.attributes
    arch, cores = f"sm_{device.compute_capability}", limits["MultiProcessorCount"]
    for known in GPUS.values():
        if (known.arch, known.cores) == (arch, cores) and known.name in re.sub(
            r"\W", "", name.lower()
        ):
            return known
    ghz = limits["ClockRate"] / 1e6
    lanes = 64 if arch in ("sm_60", "sm_70", "sm_75", "sm_80") else 128
    return Target(
        name,
        "cuda",
        cores,
        2 * lanes * cores * ghz,
        limits["MemoryClockRate"] * limits["GlobalMemoryBusWidth"] / 4e6,
        l1_bytes=limits["MaxSharedMemoryPerMultiprocessor"],
        l2_bytes=limits["L2CacheSize"],
        ghz=ghz,
        arch=arch,
        shared_bytes=limits["MaxSharedMemoryPerBlockOptin"],
        shared_bytes_per_core=limits["MaxSharedMemoryPerMultiprocessor"],
        threads_per_core=limits["MaxThreadsPerMultiProcessor"],
        registers_per_core=limits["MaxRegistersPerMultiprocessor"],
    )

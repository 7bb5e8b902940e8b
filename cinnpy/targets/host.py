"""This machine's CPU and GPU, described as targets."""

import math
import os
import platform
import re
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import loky

from cinnpy.errors import SetupError
from cinnpy.targets.catalog import ARCHITECTURES, GPUS, architecture_fields, peak_gflops
from cinnpy.targets.target import Target

NOMINAL_GHZ = 3.0  # The clock varies with load, and a description must not.
SAME_RATE = 0.05  # A clock or a bandwidth this close to a data sheet's is that product's.


def host_cpu(threads: int | None = None) -> Target:
    """This machine's CPU, with this many threads or else with all that we are allowed.

    Outside Linux, the caches and the vector width keep common defaults.
    """
    arch = next((flag for flag in ("avx512f", "avx2") if flag in cpu_flags()), platform.machine())
    caches: dict[str, Any] = {
        f"l{(folder / 'level').read_text().strip()}_bytes": int(size.read_text().strip("K\n")) << 10
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index[023]")
        if (size := folder / "size").exists()
    }
    cores = threads or min([usable_cores(), *openmp_limits()])
    return replace(described_cpu(_cpu_name(), arch, cores), **caches)


def _cpu_name() -> str:
    """Return the processor's model. Times from two models must never share a name."""
    if platform.system() == "Darwin":
        return _mac_cpu_name()
    text = _cpuinfo()
    # An ARM core states numbers in place of a name: 0x41 and 0xd0c are Arm's Neoverse N1.
    makers = re.findall(r"(?m)^CPU implementer\s*: (.*)", text)
    parts = re.findall(r"(?m)^CPU part\s*: (.*)", text)
    if cores := sorted({f"{maker}/{part}" for maker, part in zip(makers, parts, strict=False)}):
        return f"{platform.machine()} {'+'.join(cores)}"
    model = re.search(r"(?m)^(model name|cpu|uarch)\s*: (.*)", text)  # x86, POWER and RISC-V.
    return model[2] if model else platform.machine()


@cache
def _mac_cpu_name() -> str:
    command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
    name = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return name or platform.machine()


def described_cpu(name: str, arch: str, cores: int) -> Target:
    """A CPU with these vector instructions, a nominal clock and common caches."""
    vector_bytes = {"avx512f": 64, "avx2": 32}.get(arch, 16)
    return Target(
        name=name,
        kind="cpu",
        cores=cores,
        gflops=cores * NOMINAL_GHZ * vector_bytes,  # Two multiply-add units a core.
        gbps=10.0 * min(cores, 8),
        ghz=NOMINAL_GHZ,
        arch=arch,
        vector_bytes=vector_bytes,
        max_registers=16 if arch in ("avx2", "x86_64") else 32,
        local_bytes=1 << 20 if platform.system() == "Linux" else 1 << 18,  # On the stack.
    )


def cpu_flags() -> list[str]:
    """The extensions of the instruction set that this machine's CPU has. Only Linux says."""
    line = re.search(r"(?m)^(flags|Features)\s*: (.*)", _cpuinfo())
    return line[2].split() if line else []


def _cpuinfo() -> str:
    file = Path("/proc/cpuinfo")
    return file.read_text() if file.exists() else ""


def usable_cores() -> int:
    """How many cores this process can keep busy, by its affinity and its container's CPU quota."""
    return loky.cpu_count()


def openmp_limits() -> list[int]:
    """The limits on threads that the environment sets. Like OpenMP, ignore an invalid one."""
    limits = []
    for variable in ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT"):
        # A list such as 4,2 is for nested parallel loops, and a kernel has only the outer one.
        outermost = os.environ.get(variable, "").split(",")[0].strip()
        if outermost.isdecimal() and int(outermost) > 0:
            limits.append(int(outermost))
    return limits


def allowed_cores() -> set[int]:
    """The cores that this thread may run on. Only Linux says."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def allow_cores(cores: set[int]) -> None:
    """Let this thread run on just these cores. An empty set changes nothing."""
    if cores:
        os.sched_setaffinity(0, cores)


def import_cupy() -> Any:
    """CuPy, once it is known to see a GPU."""
    try:
        import cupy
    except ImportError as error:
        raise SetupError(
            "running on a GPU needs CuPy: install cinnpy's extra cuda12 or cuda13, to match the "
            "driver. Source, features and predictions need no GPU: name one, as in cuda:h100 "
            f"({' '.join(str(error).split())})"
        ) from None
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            raise RuntimeError("the driver lists no device")
    except RuntimeError as error:
        raise SetupError(f"no GPU was found: {error}") from None
    return cupy


def host_gpu() -> Target:
    """The current CUDA device, with the limits that it reports.

    A listed product gets the catalog's name and rates, so that its records meet other machines'.
    Any other keeps the name that the driver gives it.
    """
    cupy = import_cupy()
    device = cupy.cuda.Device()
    attributes = device.attributes
    limits = {
        "l2_bytes": attributes["L2CacheSize"],
        "max_threads": attributes["MaxThreadsPerBlock"],
        "shared_bytes": attributes["MaxSharedMemoryPerBlockOptin"],
        "shared_bytes_per_core": attributes["MaxSharedMemoryPerMultiprocessor"],
        "threads_per_core": attributes["MaxThreadsPerMultiProcessor"],
        "blocks_per_core": attributes["MaxBlocksPerMultiprocessor"],
        "registers_per_core": attributes["MaxRegistersPerMultiprocessor"],
    }
    arch = f"sm_{device.compute_capability}"
    cores = attributes["MultiProcessorCount"]
    ghz = attributes["ClockRate"] / 1e6  # Clocks are reported in kHz.
    transfers_per_second = 2 * 1e3 * attributes["MemoryClockRate"]  # On both edges of the clock.
    bytes_per_transfer = attributes["GlobalMemoryBusWidth"] / 8
    # No device reports its L1 cache, but shared memory is carved from it and is most of it.
    l1_bytes = limits["shared_bytes_per_core"]
    if arch in ARCHITECTURES:
        l1_bytes = architecture_fields(arch)["l1_bytes"]
    reported = Target(
        name=cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode(),
        kind="cuda",
        cores=cores,
        gflops=peak_gflops(arch, cores, ghz),
        gbps=transfers_per_second * bytes_per_transfer / 1e9,
        l1_bytes=l1_bytes,
        ghz=ghz,
        arch=arch,
        **limits,
    )
    for listed in GPUS.values():
        if _is_product(reported, listed):
            return replace(listed, **limits)
    return reported


def _is_product(reported: Target, listed: Target) -> bool:
    """A name does not settle it: an A100 with 80 GB has a third more bandwidth than one with 40."""
    # As whole words, spaced in any way: "RTX 2080 Ti" is an rtx2080ti, but "GH200" is no h200.
    model = listed.name.partition("-")[0]
    words = r"\b" + r"\W?".join(model) + r"\b"
    return (
        re.search(words, reported.name, re.IGNORECASE) is not None
        and (reported.arch, reported.cores) == (listed.arch, listed.cores)
        and math.isclose(reported.gbps, listed.gbps, rel_tol=SAME_RATE)
        and math.isclose(reported.ghz, listed.ghz, rel_tol=SAME_RATE)
    )

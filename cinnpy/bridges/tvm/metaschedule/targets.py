"""Chooses one of our targets from TVM's description of a target."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cinnpy.bridges.tvm.metaschedule.graph import refusing_damage
from cinnpy.errors import InputError
from cinnpy.targets import GPUS, Target
from cinnpy.targets.host import described_cpu

KINDS = {"llvm": "cpu", "c": "cpu", "cuda": "cuda", "nvptx": "cuda", "rocm": "hip"}
# These run on any maker's GPUs, with CUDA's blocks and threads, and name no architecture.
PORTABLE_KINDS = ("metal", "opencl", "vulkan", "webgpu")
# Parts of LLVM's names for CPUs, and of their extensions.
AVX512 = (
    "avx512",
    "cascadelake",
    "cooperlake",
    "icelake",
    "tigerlake",
    "rapids",
    "znver4",
    "znver5",
)
AVX2 = ("avx2", "haswell", "broadwell", "lake", "znver")
USUAL_GPUS = ("k80", "p100", "v100", "t4", "a100", "rtx3090", "rtx4090", "h100", "b200", "mi50")


def target_for(described: Mapping[str, Any] | None, device: Target | None) -> Target:
    """Return the user's device if it is of the right kind, or a likely one if none is named."""
    if described is None:
        if device is None:
            raise InputError("its record names no target; name the device")
        return device
    with refusing_damage("target"):
        if described["kind"] in PORTABLE_KINDS:
            if device is None or not device.is_gpu:
                raise InputError(
                    f"TVM's target is {described['kind']}; name its GPU with --device, "
                    "which also takes a target's .toml file"
                )
            return device
        if described["kind"] not in KINDS:
            raise InputError(f"cinnpy has no target of the kind {str(described['kind'])[:20]}")
        if device is None:
            return _likely_target(described)
        if KINDS[described["kind"]] != device.kind:
            raise InputError(f"TVM's target is {described['kind']}, which {device.key} is not")
        return device


def _likely_target(described: Mapping[str, Any]) -> Target:
    """Return a usual device of the described architecture.

    It is named after the architecture, so that its times are never mixed with a known device's.
    """
    if KINDS[described["kind"]] == "cpu":
        name = str(described.get("mcpu", "llvm"))
        features = f"{name} {described.get('mattr')}"
        arch = "avx2" if any(part in features for part in AVX2) else "x86_64"
        arch = "avx512f" if any(part in features for part in AVX512) else arch
        return described_cpu(name, arch, int(described.get("num-cores", 1)))
    arch = str(described.get("arch", described.get("mcpu")))
    for gpu in (*(GPUS[name] for name in USUAL_GPUS), *GPUS.values()):
        if gpu.arch == arch.rstrip("af") or gpu.arch == arch:
            return replace(gpu, name=arch)
    raise InputError(f"no GPU of the architecture {arch[:20]} is listed; name the device")

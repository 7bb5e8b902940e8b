"""Devices as plain data. Only the bare name "cuda" needs a GPU."""

import re
import tomllib
from pathlib import Path

from cinnpy.errors import InputError
from cinnpy.targets.catalog import GPUS
from cinnpy.targets.host import host_cpu, host_gpu
from cinnpy.targets.target import Target

__all__ = ["GPUS", "Target", "get_target"]


def get_target(name: str | Path | Target) -> Target:
    """The device of this name: cpu, cpu:THREADS, cuda, a GPU such as h100, or a TOML file.

    "cpu" has a thread for each core that this process may use, within its container's CPU quota
    and OMP_NUM_THREADS. "cpu:THREADS" has that many, whatever they say.
    """
    if isinstance(name, Target):
        return name
    text = str(name).lower()
    if text.endswith(".toml"):
        try:
            return Target.from_fields(tomllib.loads(Path(name).read_text(encoding="utf-8-sig")))
        except (OSError, ValueError) as error:
            raise InputError(f"{name}: {error}") from None
    if cpu := re.fullmatch(r"cpu(?::([1-9][0-9]{0,3}))?", text):
        return host_cpu(int(cpu[1] or 0))
    if text == "cuda":
        return host_gpu()
    for gpu in GPUS.values():
        if text in (gpu.name, gpu.key):
            return gpu
    known = ", ".join(gpu.key for gpu in GPUS.values())
    raise InputError(
        f"unknown target {name!r}; choose cpu, cpu:THREADS, cuda, {known} or a .toml file"
    )

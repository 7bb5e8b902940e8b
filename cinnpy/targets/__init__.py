"""Devices as plain data. Only the bare name "cuda" needs a GPU."""

import re
import tomllib
from pathlib import Path

from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.targets.catalog import ARCHITECTURES, GPUS, architecture_fields, peak_gflops
from cinnpy.targets.host import host_cpu, host_gpu
from cinnpy.targets.target import Target

__all__ = ["GPUS", "Target", "get_target"]

MOST_TOML_BYTES = 16 << 10  # The parser's memory grows with the square of a dotted key's length.
ARCH_FORMS = {"cuda": ("sm_[0-9]{2,3}[af]?", "sm_80"), "hip": ("gfx[0-9]+[a-f]?(:.*)?", "gfx90a")}


def get_target(name: str | Path | Target) -> Target:
    """The device of this name: cpu, cpu:THREADS, cuda, a GPU such as h100, or a TOML file.

    "cpu" has a thread for each core that this process may use, within its container's CPU quota
    and OMP_NUM_THREADS. "cpu:THREADS" has that many, whatever they say.
    """
    if isinstance(name, Target):
        return _with_known_arch(name)
    text = str(name).lower()
    if text.endswith(".toml"):
        try:
            return _with_known_arch(_read_target(Path(name)))
        except RecursionError:
            raise InputError(f"{name}: its values are nested too deeply") from None
        except UnicodeError:
            raise InputError(f"{name} is not UTF-8 text; save it as UTF-8") from None
        except (OSError, ValueError) as error:
            raise InputError(f"{name}: {cause_of(error)}") from None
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


def _read_target(path: Path) -> Target:
    """Read a TOML file. What it leaves out is taken from its architecture, if that is listed."""
    with path.open("rb") as file:
        content = file.read(MOST_TOML_BYTES + 1)
    if len(content) > MOST_TOML_BYTES:
        raise InputError(f"larger than the limit of {MOST_TOML_BYTES >> 10} KB for a target")
    given = tomllib.loads(content.decode("utf-8-sig"))
    target = Target.from_fields(given)
    arch = target.arch if target.kind == "hip" else target.arch.rstrip("af")
    if not target.is_gpu or arch not in ARCHITECTURES:
        return target
    ghz = target.gflops / peak_gflops(arch, target.cores, ghz=1)
    return Target.from_fields(architecture_fields(arch) | {"ghz": round(ghz, 3)} | given)


def _with_known_arch(target: Target) -> Target:
    """Refuse a GPU that would lose its tensor cores in silence. Stored targets open as they are."""
    if target.is_gpu and (target.arch or target.tensor_gflops):
        form, example = ARCH_FORMS[target.kind]
        if not re.fullmatch(form, target.arch):
            raise InputError(
                f"a {target.kind} target's arch must be written like {example}, not {target.arch!r}"
            )
    return target

"""From source to a binary: the C compiler for CPUs, NVRTC for NVIDIA GPUs."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from cinnpy.codegen import Generated, generate
from cinnpy.errors import CinnpyError, SetupError
from cinnpy.ir.analysis import dynamic_sizes
from cinnpy.ir.nodes import Program
from cinnpy.targets import Target

C_FLAGS = ("-std=c11", "-O2", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fopenmp")
BUILD_SECONDS = 60.0
MESSAGE_LENGTH = 2000  # A compiler's complaint is cut to this many characters.
NVRTC_WITH_CACHE = (12, 9)  # The first version that caches, and that knows --no-cache.
OLDEST_FOR_CUDA12 = 50  # sm_50, Maxwell. CUDA 13 starts at sm_75, Turing.

# One entry point for every kernel, which also keeps Python's call overhead out of the timings.
# Generated names are in lower case, so `Kernel` cannot hide one.
REPEAT = """
void cinnpy_repeat(void** arrays, const long long* sizes, long long times) {{
  __typeof__({name})* volatile Kernel = {name};
  while (times--) Kernel({arguments});
}}
"""


class BuildError(CinnpyError):
    """The compiler refused this source, or took too long over it."""


@dataclass(frozen=True)
class Binary:
    """Compiled code, with its source and what the compiler said of it."""

    generated: Generated
    image: bytes = field(repr=False)  # A shared library or a cubin.
    compiler: str
    registers: int | None = None
    spilled_bytes: int | None = None


def build(program: Program, target: Target) -> Binary:
    """Generate the program's source for the target, and compile it."""
    generated, size_count = generate(program, target), len(dynamic_sizes(program.inputs))
    if target.kind == "hip":
        raise SetupError("cinnpy generates and exports HIP source, but cannot run it")
    if target.is_gpu:
        return build_cubin(generated, target.arch)
    arguments = [f"arrays[{n}]" for n in range(len(program.buffers))] + [
        f"sizes[{n}]" for n in range(size_count)
    ]
    source = generated.source + REPEAT.format(name=generated.name, arguments=", ".join(arguments))
    return Binary(generated, build_library(source), compiler_of(target))


def compiler_command(variable: str = "CC", default: str = "cc") -> tuple[str, ...]:
    return tuple(shlex.split(os.environ.get(variable) or default))


def compiler_of(target: Target) -> str:
    """The compiler and its flags, as records state them."""
    if target.is_gpu:
        return _nvrtc_name(target.arch)
    return f"{_version(compiler_command())} {' '.join(C_FLAGS)}"


def c_compiler_identity() -> str:
    """Return all that the C compiler says of itself and of the instructions that it would use.

    With -march=native, machines that share a home folder may not share their binaries.
    """
    command = [*compiler_command(), *C_FLAGS, "-dM", "-E", "-x", "c", "-"]
    try:
        return f"{command} {sorted(run_compiler(command, tempfile.gettempdir()).splitlines())}"
    except (BuildError, SetupError):  # It then builds nothing that could be mistaken.
        return ""


@cache
def _version(command: tuple[str, ...]) -> str:
    try:
        return run_compiler([*command, "--version"], tempfile.gettempdir()).partition("\n")[0]
    except BuildError:
        return Path(command[0]).name


def build_library(source: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="cinnpy-") as folder:
        code, library = Path(folder, "kernel.c"), Path(folder, "kernel.so")
        code.write_text(source)
        run_compiler(
            [
                *compiler_command(),
                *C_FLAGS,
                "-pipe",
                "-shared",
                "-fPIC",
                str(code),
                "-o",
                str(library),
                "-lm",
            ],
            folder,
        )
        if not library.exists():
            raise BuildError("the compiler wrote no library")
        return library.read_bytes()


def run_compiler(command: Sequence[str], scratch: str) -> str:
    try:
        # In a group of its own, so that a time-out also ends the passes that it started.
        process = subprocess.Popen(
            command,
            env={**os.environ, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,
        )
    except OSError as error:
        raise SetupError(
            f"cannot run the compiler {command[0]!r} ({error.strerror}); "
            "install one, or name it in $CC"
        ) from None
    try:
        output, _ = process.communicate(timeout=BUILD_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        raise BuildError(f"the compiler ran for more than {BUILD_SECONDS:.0f} s") from None
    if process.returncode:
        raise BuildError(
            output.strip()[:MESSAGE_LENGTH]
            or f"{command[0]} exited with status {process.returncode}"
        )
    return output


def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise SetupError(
            f"compiling CUDA needs NVRTC: install cinnpy's extra nvrtc ({error})"
        ) from None
    return nvrtc


def _nvrtc_version() -> tuple[int, int]:
    _, major, minor = _nvrtc().nvrtcVersion()
    return major, minor


def _nvrtc_name(arch: str) -> str:
    major, minor = _nvrtc_version()
    return f"nvrtc {major}.{minor} -arch={arch}"


def _check_arch(arch: str) -> None:
    """Refuse an architecture that this NVRTC lacks, and say which one has it."""
    real = re.fullmatch(r"sm_(\d+)a?", arch)
    if not real:
        raise SetupError(f"NVRTC needs a real architecture such as sm_90, not {arch!r}")
    number = int(real[1])
    _, supported = _nvrtc().nvrtcGetSupportedArchs()
    if number in supported:
        return
    if number < OLDEST_FOR_CUDA12:
        advice = "neither CUDA 12 nor 13 can, so its kernels can only be exported or emulated"
    elif number < min(supported):
        advice = "install cinnpy's extra cuda12 in place of cuda13 or nvrtc"
    else:
        advice = "install a newer one, as with cinnpy's extra cuda13"
    major, minor = _nvrtc_version()
    raise SetupError(f"NVRTC {major}.{minor} cannot compile for {arch}: {advice}")


@cache
def _cuda_includes() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    folders = [find_nvidia_header_directory(library) for library in ("cudart", "cccl")]
    if folders[0] is None:
        raise SetupError(
            "16-bit floats need the CUDA runtime's headers: install cinnpy's extra nvrtc"
        )
    return [f"-I{folder}" for folder in folders if folder]


def build_cubin(generated: Generated, arch: str) -> Binary:
    """Needs no driver. `arch` is a real architecture such as sm_90: compute_90 gives no cubin."""
    nvrtc = _nvrtc()
    _check_arch(arch)
    options = [f"-arch={arch}", "--std=c++17", "--ptxas-options=-v"]
    if _nvrtc_version() >= NVRTC_WITH_CACHE:
        options.append("--no-cache")  # A cached result comes without its register counts.
    options += _cuda_includes() if "#include" in generated.source else []
    _, program = nvrtc.nvrtcCreateProgram(generated.source.encode(), b"kernel.cu", 0, [], [])

    def fetch(size_of: Any, read: Any) -> bytes:
        data = bytearray(size_of(program)[1])
        read(program, data)
        return bytes(data)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise BuildError(log.strip("\0\n")[:MESSAGE_LENGTH])
        cubin = fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)

    def most(pattern: str) -> int | None:
        return max(map(int, re.findall(pattern, log)), default=None)

    return Binary(
        generated,
        cubin,
        _nvrtc_name(arch),
        most(r"Used (\d+) registers"),
        most(r"(\d+) bytes spill stores"),
    )

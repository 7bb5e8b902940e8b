"""Runs CUDA or HIP text on the CPU, to check its results. It never gives a time."""

import math
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from cinnpy.codegen import Generated, generate
from cinnpy.errors import InputError
from cinnpy.ir.nodes import Program
from cinnpy.measure.build import compiler_command, run_compiler
from cinnpy.measure.check import Expected, bits_of, make_inputs, poison
from cinnpy.space import Candidate
from cinnpy.workloads import Workload, static_shape

HERE = Path(__file__).parent
# Local arrays have no fences around them, so the compiler checks their indices.
FLAGS = (
    "-std=c++17",
    "-w",
    "-fno-strict-aliasing",
    "-fsanitize=bounds",
    "-fsanitize-undefined-trap-on-error",
)
SIGNALS = {
    signal.SIGSEGV: "an access outside a global or shared array",
    signal.SIGBUS: "an access outside a global or shared array",
    signal.SIGILL: "an index outside a local array",
    signal.SIGTRAP: "an index outside a local array",
}
RUN_SECONDS = 120


def emulate(
    candidate: Candidate, shapes: Sequence[Mapping[str, int]] = ({},), source: str | None = None
) -> str | None:
    """What is wrong with a GPU candidate, or None.

    `shapes` are values for its dynamic sizes, and `source` stands in for its generated text.
    """
    sketch, program = candidate.sketch, candidate.program
    if not sketch.target.is_gpu:
        raise InputError("the emulator is for GPU candidates; a CPU runs its own")
    cases = [
        {size.name: shape.get(size.name, size.typical) for size in sketch.workload.sizes}
        for shape in shapes
    ]
    generated = generate(program, sketch.target)
    with tempfile.TemporaryDirectory(prefix="cinnpy-") as folder:
        code, runtime, binary = (
            Path(folder, name) for name in ("kernel.cpp", "runtime.o", "emulator")
        )
        text = re.sub(r"(?m)^#include <(cuda_|hip/).*$", "", source or generated.source)
        code.write_text(
            "#include "
            f'"emulator.h"\n{text}\n{_launches(generated, program, cases, sketch.target.warp_size)}'
        )
        runtime.write_bytes(_runtime())
        run_compiler(
            [
                *compiler_command("CXX", "c++"),
                *FLAGS,
                f"-I{HERE}",
                str(code),
                str(runtime),
                "-o",
                str(binary),
            ],
            folder,
        )
        for (number, sizes), order in product(enumerate(cases), ("forward", "backward")):
            if fault := _check(
                [str(binary), order, str(number)], program, sketch.workload.at(sizes), sizes, folder
            ):
                return f"{fault} (threads run {order}{f', at {sizes}' * bool(sizes)})"
    return None


def _check(
    command: list[str], program: Program, work: Workload, sizes: Mapping[str, int], folder: str
) -> str | None:
    expected, first = _expected(work), len(program.inputs)
    files = [Path(folder, f"array{number}") for number in range(len(program.buffers))]
    for file, array in zip(files, make_inputs(work, expected.signed), strict=False):
        file.write_bytes(array.tobytes())
    for file, buffer in zip(files[first:], program.buffers[first:], strict=True):
        np.full(
            math.prod(static_shape(buffer, sizes)), poison(buffer.dtype), bits_of(buffer.dtype)
        ).tofile(file)
    outputs = zip(files[first:], program.outputs, strict=False)
    return _run([*command, *map(str, files)]) or expected.fault(
        [np.fromfile(f, bits_of(b.dtype)) for f, b in outputs]
    )


def _run(command: list[str]) -> str | None:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=RUN_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return f"still running after {RUN_SECONDS} s"
    if done.returncode < 0:
        return SIGNALS.get(signal.Signals(-done.returncode), signal.strsignal(-done.returncode))
    return done.stderr if done.returncode else None


def _launches(
    generated: Generated, program: Program, cases: Sequence[Mapping[str, int]], warp_size: int
) -> str:
    """The table that the runtime reads: every kernel's launch, for each case in turn."""
    arrays = [f"Any{{a[{number}]}}" for number in range(len(program.buffers))]
    rows = [
        "{{[](char** a) {{ {}({}); }}, {{{}, {}, {}}}, {{{}, {}, {}}}, {}}}".format(
            launch.name,
            ", ".join([*arrays, *map(str, sizes.values())]),
            *launch.blocks(sizes),
            *launch.block,
            launch.shared_bytes,
        )
        for sizes in cases
        for launch in generated.launches
    ]
    return (
        "struct Any { char* p; template <typename T> operator T*() { return (T*)p; } };\n"
        f"const Launch launches[] = {{{', '.join(rows)}}};\n"
        f"const int launch_count = {len(generated.launches)}, warp_size = {warp_size};\n"
    )


@lru_cache(maxsize=16)
def _expected(work: Workload) -> Expected:
    return Expected.of(work)


@cache
def _runtime() -> bytes:
    with tempfile.TemporaryDirectory(prefix="cinnpy-") as folder:
        out = Path(folder, "runtime.o")
        command = ["-std=c++17", "-O1", "-w", "-c", str(HERE / "emulator.cpp"), "-o", str(out)]
        run_compiler([*compiler_command("CXX", "c++"), *command], folder)
        return out.read_bytes()

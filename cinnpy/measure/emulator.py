"""Runs CUDA or HIP text on the CPU, to check its results. It never gives a time."""

import math
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cache, lru_cache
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
    candidate: Candidate, sizes: Mapping[str, int] | None = None, source: str | None = None
) -> str | None:
    """What is wrong with a GPU candidate, or None. `source` stands in for its generated text."""
    sketch, program = candidate.sketch, candidate.program
    if not sketch.target.is_gpu:
        raise InputError("the emulator is for GPU candidates; a CPU runs its own")
    sizes = {
        size.name: (sizes or {}).get(size.name, size.typical) for size in sketch.workload.sizes
    }
    generated, work = generate(program, sketch.target), sketch.workload.at(sizes)
    expected = _expected(work)
    with tempfile.TemporaryDirectory(prefix="cinnpy-") as folder:
        code, runtime, binary = (
            Path(folder, name) for name in ("kernel.cpp", "runtime.o", "emulator")
        )
        text = re.sub(r"(?m)^#include <(cuda_|hip/).*$", "", source or generated.source)
        code.write_text(
            f'#include "emulator.h"\n{text}\n{_launches(generated, program, sizes, sketch.target.warp_size)}'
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
        files = [Path(folder, f"array{number}") for number in range(len(program.buffers))]
        inputs = make_inputs(work, expected.signed)
        for order in ("forward", "backward"):
            for file, array in zip(files, inputs, strict=False):
                file.write_bytes(array.tobytes())
            for file, buffer in zip(
                files[len(inputs) :], program.buffers[len(inputs) :], strict=True
            ):
                np.full(
                    math.prod(static_shape(buffer, sizes)),
                    poison(buffer.dtype),
                    bits_of(buffer.dtype),
                ).tofile(file)
            outputs = zip(files[len(inputs) :], program.outputs, strict=False)
            fault = _run([str(binary), order, *map(str, files)])
            if fault := fault or expected.fault(
                [np.fromfile(f, bits_of(b.dtype)) for f, b in outputs]
            ):
                return f"{fault} (threads run {order})"
    return None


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
    generated: Generated, program: Program, sizes: Mapping[str, int], warp_size: int
) -> str:
    arguments = ", ".join(
        [*(f"Any{{a[{n}]}}" for n in range(len(program.buffers))), *map(str, sizes.values())]
    )
    rows = [
        "{{[](char** a) {{ {}({}); }}, {{{}, {}, {}}}, {{{}, {}, {}}}, {}}}".format(
            launch.name, arguments, *launch.blocks(sizes), *launch.block, launch.shared_bytes
        )
        for launch in generated.launches
    ]
    return (
        "struct Any { char* p; template <typename T> operator T*() { return (T*)p; } };\n"
        f"const Launch launches[] = {{{', '.join(rows)}}};\n"
        f"const int launch_count = {len(rows)}, warp_size = {warp_size};\n"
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

"""Runs CUDA or HIP text on the CPU, to check its results. It never gives a time."""

import math
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from cinnpy.codegen import Generated, generate
from cinnpy.errors import CinnpyError, InputError
from cinnpy.ir.nodes import Program
from cinnpy.measure.build import compiler_command, run_compiler
from cinnpy.measure.cases import Cases, Sizes
from cinnpy.measure.check import bits_of, poison
from cinnpy.measure.inputs import make_inputs
from cinnpy.space import Candidate
from cinnpy.workloads import static_shape

HERE = Path(__file__).parent
# Local arrays have no fences around them, so the compiler checks their indices.
FLAGS = (
    "-std=c++17",
    "-w",
    "-fno-strict-aliasing",
    "-fsanitize=bounds",
    "-fsanitize-undefined-trap-on-error",
)
RUNTIME_FLAGS = ("-std=c++17", "-O2", "-w", "-fno-strict-aliasing")
SIGNALS = {
    signal.SIGSEGV: "an access outside a global or shared array",
    signal.SIGBUS: "an access outside a global or shared array",
    signal.SIGILL: "an index outside a local array",
    signal.SIGTRAP: "an index outside a local array",
}
INLINE_ASSEMBLY = re.compile(r'asm(?: volatile)?\(\s*(?P<text>(?:".*?"\s*)+)(?P<values>[^;]*);')
ORDERS = ("forward", "backward")
RUN_SECONDS = 120
LARGEST_PROBE_TERMS = 1 << 18  # The emulator is slow.

_cases = Cases()


class EmulatorFault(CinnpyError):
    """The kernel did what a GPU would not allow, such as an access outside an array."""


def emulate(
    candidate: Candidate, shapes: Sequence[Sizes] = ({},), source: str | None = None
) -> str | None:
    """Run a GPU candidate's source on the CPU. Returns what is wrong with it, or None.

    `shapes` are values for its dynamic sizes, and `source` stands in for its generated text. It is
    also tried on the probes that a measured candidate gets, where those are small.
    """
    work = candidate.sketch.workload
    typical = {size.name: size.typical for size in work.sizes}
    wanted = [({**typical, **shape}, 1.0) for shape in shapes]
    cases = _cases.timed(work, wanted) + _cases.probes(work, wanted, LARGEST_PROBE_TERMS)
    with tempfile.TemporaryDirectory(prefix="cinnpy-") as folder:
        emulator = Emulator(candidate, [case.sizes for case in cases], Path(folder), source)
        for case in cases:
            inputs = make_inputs(case.workload, case.expected.pattern)
            # A race shows in one order or the other whatever the inputs are, so probes need one.
            for order in ORDERS[:1] if case.weight is None else ORDERS:
                try:
                    fault = case.expected.fault(emulator.run(inputs, case.sizes, order))
                except EmulatorFault as error:
                    fault = str(error)
                if fault:
                    return f"{case.describe(fault)} (threads run {order})"
    return None


class Emulator:
    """A GPU candidate compiled for the CPU, in `folder`, with launches for each of `shapes`."""

    def __init__(
        self, candidate: Candidate, shapes: Sequence[Sizes], folder: Path, source: str | None = None
    ) -> None:
        target = candidate.sketch.target
        if not target.is_gpu:
            raise InputError("the emulator is for GPU candidates; a CPU runs its own")
        self.program, self.shapes, self.folder = candidate.program, list(shapes), folder
        generated = generate(self.program, target)
        text = re.sub(r"(?m)^#include <(cuda_|hip/).*$", "", source or generated.source)
        text = INLINE_ASSEMBLY.sub(_as_call, text)
        table = _launches(generated, self.program, shapes, target.warp_size)
        (folder / "kernel.cpp").write_text(f'#include "emulator_ptx.h"\n{text}\n{table}')
        (folder / "runtime.o").write_bytes(_runtime())
        files = [str(folder / "kernel.cpp"), str(folder / "runtime.o")]
        command = [*compiler_command("CXX", "c++"), *FLAGS, f"-I{HERE}", *files]
        run_compiler([*command, "-o", str(folder / "emulator")], str(folder))

    def run(self, inputs: Sequence[np.ndarray], sizes: Sizes, order: str) -> list[np.ndarray]:
        """The outputs as flat arrays of bits, with the threads taking turns in one of ORDERS."""
        written = (*self.program.outputs, *self.program.temporaries)
        poisoned = [
            np.full(math.prod(static_shape(b, sizes)), poison(b.dtype), bits_of(b.dtype))
            for b in written
        ]
        files = [self.folder / f"array{number}" for number in range(len(self.program.buffers))]
        for file, array in zip(files, (*inputs, *poisoned), strict=True):
            file.write_bytes(array.tobytes())
        shape_number = str(self.shapes.index(sizes))
        _run([str(self.folder / "emulator"), order, shape_number, *map(str, files)])
        outputs = zip(files[len(inputs) :], self.program.outputs, strict=False)
        return [np.fromfile(file, bits_of(buffer.dtype)) for file, buffer in outputs]


def _as_call(assembly: re.Match[str]) -> str:
    """`asm("op.a %1, [%0], 4;" : "=r"(x) : "r"(y))` becomes `ptx_op_a(y, x, 4)`.

    The operands go in the order of the text, so a wrong one there gives a wrong result here.
    """
    opcode, _, operands = "".join(re.findall(r'"(.*?)"', assembly["text"])).partition(" ")
    values = re.findall(r'"[=+]?[a-z]"\((\w+)\)', assembly["values"])
    words = re.findall(r"%?\d+", operands)
    arguments = [values[int(word[1:])] if word.startswith("%") else word for word in words]
    return f"ptx_{opcode.rstrip(';').replace('.', '_')}({', '.join(arguments)});"


def _run(command: list[str]) -> None:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=RUN_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise EmulatorFault(f"still running after {RUN_SECONDS} s") from None
    if done.returncode < 0:
        number = signal.Signals(-done.returncode)
        raise EmulatorFault(SIGNALS.get(number, signal.strsignal(number)))
    if done.returncode:
        raise EmulatorFault(done.stderr)


def _launches(
    generated: Generated, program: Program, cases: Sequence[Sizes], warp_size: int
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


@cache
def _runtime() -> bytes:
    with tempfile.TemporaryDirectory(prefix="cinnpy-") as folder:
        out = Path(folder, "runtime.o")
        command = [*RUNTIME_FLAGS, "-c", str(HERE / "emulator.cpp"), "-o", str(out)]
        run_compiler([*compiler_command("CXX", "c++"), *command], folder)
        return out.read_bytes()

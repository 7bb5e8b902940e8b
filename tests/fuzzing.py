"""One round of fuzzing: a random program, scheduled four ways, against its twin in NumPy."""

import ctypes
import math
import mmap
import tempfile
from pathlib import Path

import numpy as np

import cinnpy
from cinnpy.ir.analysis import dynamic_sizes
from cinnpy.measure.arrays import flat_bits
from cinnpy.measure.build import build
from cinnpy.measure.cases import Cases
from cinnpy.measure.check import bits_of, poison
from cinnpy.measure.devices import Library
from cinnpy.measure.emulator import ORDERS, Emulator
from cinnpy.measure.inputs import make_inputs
from cinnpy.workloads import static_shape
from tests.helpers import by_hand
from tests.random_programs import numpy_type, random_program
from tests.random_schedules import random_schedule

LARGEST_PROBE_TERMS = 1 << 16
WAYS = [(target, way) for target in ("cpu", "gpu") for way in ("primitives", "search space")]


def candidates_for(work, target, way, seed, count):
    target = ("h100", "mi50")[seed % 2] if target == "gpu" else target
    if way == "search space":
        return list(cinnpy.search_space(work, target).sample(count, seed))
    return [by_hand(random_schedule(work, target, count * seed + n), target) for n in range(count)]


def fuzz(seed, target, way, count=1):
    """Raises unless `count` schedules of this program equal its twin.

    The check must also pass the first of them, on the inputs that the check makes.
    """
    program = random_program(seed)
    work = cinnpy.Workload.from_json(program.workload.json)
    assert work == program.workload
    probes = Cases().probes(work, [(program.sizes, 1)], LARGEST_PROBE_TERMS)
    for number, candidate in enumerate(candidates_for(work, target, way, seed, count)):
        _assert_right(candidate, program, probes if number == 0 else [])


def _assert_right(candidate, program, cases):
    work, is_gpu = program.workload, candidate.sketch.target.is_gpu
    assert np.isfinite(cinnpy.extract_features([candidate]).to_numpy()).all()
    with tempfile.TemporaryDirectory() as folder:
        if is_gpu:
            shapes = [program.sizes, *(case.sizes for case in cases)]
            run = Emulator(candidate, shapes, Path(folder)).run
        else:
            run = fenced_runner(candidate)
        for order in ORDERS if is_gpu else ORDERS[:1]:
            outputs = run(program.inputs, program.sizes, order)
            for bits, buffer, wanted in zip(outputs, work.outputs, program.outputs, strict=True):
                got = bits.view(numpy_type(buffer.dtype)).reshape(wanted.shape)
                if "float" in buffer.dtype:
                    assert "float" in wanted.dtype.name
                    got, wanted = got.astype(float), wanted.astype(float)
                np.testing.assert_array_equal(got, wanted, strict=True)
        for case in cases:
            inputs = make_inputs(case.workload, case.expected.pattern)
            fault = case.expected.fault(run(inputs, case.sizes, ORDERS[0]))
            assert fault is None, case.describe(fault)


def fenced_runner(candidate):
    """Return a function that runs the kernel twice, with its arrays against unmapped pages."""
    program = candidate.program
    bind = Library(build(program, candidate.sketch.target))

    def run_once(inputs, sizes, at_end):
        arrays = [
            beside_unmapped_page(math.prod(static_shape(b, sizes)), bits_of(b.dtype), at_end)
            for b in program.buffers
        ]
        for array, buffer in zip(arrays, program.buffers, strict=True):
            array[...] = poison(buffer.dtype)
        for array, values, buffer in zip(arrays, inputs, program.inputs, strict=False):
            array[...] = flat_bits(values, buffer)
        bind(arrays, {size.name: sizes[size.name] for size in dynamic_sizes(program.inputs)})(1)
        return arrays[len(inputs) :][: len(program.outputs)]

    def run(inputs, sizes, order):
        run_once(inputs, sizes, at_end=False)
        return run_once(inputs, sizes, at_end=True)

    return run


def beside_unmapped_page(cells, dtype, at_end):
    """Return an array that crashes the process when the cell after it, or before it, is touched."""
    page, size = mmap.PAGESIZE, cells * dtype.itemsize
    room = math.ceil(size / page) * page
    memory = np.frombuffer(mmap.mmap(-1, page + room + page), np.uint8)
    for fence in (memory[:page], memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
    return memory[page + (room - size if at_end else 0) :][:size].view(dtype)

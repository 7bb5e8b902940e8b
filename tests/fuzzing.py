"""One round of fuzzing: a random program, scheduled four ways, against its twin in NumPy."""

import tempfile
from pathlib import Path

import numpy as np

import cinnpy
from cinnpy.measure.arrays import flat_bits
from cinnpy.measure.cases import Cases
from cinnpy.measure.emulator import ORDERS, Emulator
from cinnpy.measure.inputs import make_inputs
from tests.helpers import by_hand
from tests.random_programs import numpy_type, random_program, random_schedule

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
            run = _on_cpu(cinnpy.Kernel(candidate), work)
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


def _on_cpu(kernel, work):
    def run(inputs, sizes, order):
        outputs = kernel(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return list(map(flat_bits, outputs, work.outputs))

    return run

"""TVM is the oracle for our replay of its traces, and our model runs inside its search."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm.s_tir import meta_schedule as ms, transform

import cinnpy
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import allocations, launch_shape, size_in_bytes
from cinnpy.ir.simplify import simplify
from cinnpy.ir.visitor import find
from cinnpy.workloads.definition import static_shape
from tests.helpers import Memoriser, by_hand
from tests.peers.tvm_cases import (
    A100,
    CPU,
    ON_TENSOR_CORES,
    V100,
    WORKLOADS,
    module_of,
    write_database,
)

SAMPLES, EXECUTED = 6, 2
FOR_GPUS = [name for name in WORKLOADS if name != "attention"]  # TVM 0.27 fails to sample that.


def sampled(folder, case, target):
    """TVM's schedules, and our candidates for them."""
    schedules = write_database(folder, module_of(*case), target, SAMPLES)
    imported = cinnpy.import_metaschedule(folder)
    assert imported.skipped == () and schedules
    return list(zip(schedules, imported.dataset.candidates, strict=True))


def tvms_results(case, work):
    """Inputs, and what TVM's own build of the unscheduled workload makes of them."""
    rng = np.random.default_rng(0)
    inputs = [rng.uniform(-4, 4, static_shape(b)).astype(b.dtype) for b in work.inputs]
    outputs = [np.zeros(static_shape(b), b.dtype) for b in work.outputs]
    tensors = list(map(tvm.runtime.tensor, inputs + outputs))
    tvm.tirx.build(module_of(*case), target="llvm")(*tensors)
    return inputs, tensors[-1].numpy()


def assert_close(got, wanted):
    tolerance = 2e-2 if wanted.dtype == "float16" else 1e-4
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * np.abs(wanted).max())


def assert_computes_as_tvm(case, pairs):
    """Our workload gives what TVM's does, and the candidates give what our workload does."""
    work = pairs[0][1].sketch.workload
    inputs, wanted = tvms_results(case, work)
    assert_close(cinnpy.Kernel(by_hand(cinnpy.Schedule.of(work)))(*inputs), wanted)
    for _, candidate in pairs[:EXECUTED]:
        if candidate.sketch.target.is_gpu:
            assert cinnpy.emulate(candidate) is None
        else:
            assert_close(cinnpy.Kernel(candidate)(*inputs), wanted)


def tvms_kernels(schedule):
    """The text of each loop nest at the root, with buffers cut down to what it uses of them."""
    module = schedule.mod
    for make_pass in (
        transform.LowerInitBlock,
        transform.PlanAndUpdateBufferAllocationLocation,
        transform.ConvertBlocksToOpaque,
        transform.CompactBufferAllocation,
        transform.InjectSoftwarePipeline,
    ):
        module = make_pass()(module)
    script = module["main"].script()
    indent = min(re.findall(r"(?m)^( +)for ", script), key=len)
    return re.split(rf"(?m)^{indent}(?=for )", script)[1:]


def tvms_launch(kernel):
    """Blocks, threads, and bytes of shared memory."""
    bound = {axis: int(n) for n, axis in re.findall(r'binding\((\d+), thread="([\w.]+)"', kernel)}
    shared = re.findall(r'alloc_buffer\(\(([\d, ]*)\)(?:, "\D+(\d+)")?.*scope="shared', kernel)
    return (
        math.prod(bound.get(f"blockIdx.{axis}", 1) for axis in "xyz"),
        math.prod(bound.get(f"threadIdx.{axis}", 1) for axis in "xyz"),
        sum(
            math.prod(map(int, re.findall(r"\d+", shape))) * int(bits or 32) // 8
            for shape, bits in shared
        ),
    )


def our_launch(kernel, candidate):
    """Only stages count, since TVM adds a reduction's scratch space later."""
    shape = {axis: extent.value for axis, extent in launch_shape(kernel).items()}
    stages = candidate.sketch.schedule.state.names
    shared = [buffer for buffer in allocations(kernel, "shared") if buffer.name in stages]
    return (
        math.prod(shape[f"blockIdx.{axis}"] for axis in "xyz"),
        math.prod(shape[f"threadIdx.{axis}"] for axis in "xyz"),
        sum(size_in_bytes(buffer).value for buffer in shared),
    )


@pytest.mark.parametrize("name", FOR_GPUS)
def test_a_gpu_replay_has_tvms_blocks_threads_shared_bytes_and_results(name, tmp_path):
    pairs = sampled(tmp_path, WORKLOADS[name], V100)
    for schedule, candidate in pairs:
        ours = [our_launch(kernel, candidate) for kernel in candidate.program.kernels]
        assert ours == list(map(tvms_launch, tvms_kernels(schedule)))
    assert_computes_as_tvm(WORKLOADS[name], pairs)


@pytest.mark.parametrize("name", ON_TENSOR_CORES)
def test_a_trace_on_tensor_cores_keeps_its_blocks_and_threads(name, tmp_path):
    pairs = sampled(tmp_path, ON_TENSOR_CORES[name], A100)
    pairs = [pair for pair in pairs if "tensorize" in str(pair[0].trace)]
    for schedule, candidate in pairs:
        (theirs,) = [kernel for kernel in tvms_kernels(schedule) if "mma" in kernel]
        (ours,) = [kernel for kernel in candidate.program.kernels if find(kernel, ir.Intrinsic)]
        assert our_launch(ours, candidate)[:2] == tvms_launch(theirs)[:2]
    assert_computes_as_tvm(ON_TENSOR_CORES[name], pairs)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_cpu_replay_has_tvms_parallel_loops_and_results(name, tmp_path):
    pairs = sampled(tmp_path, WORKLOADS[name], CPU)
    for schedule, candidate in pairs:
        theirs = map(int, re.findall(r"T\.parallel\((\d+)", schedule.mod.script()))
        loops = find(simplify(candidate.program), ir.For)
        ours = [loop.extent.value for loop in loops if loop.kind == "parallel"]
        assert set(ours) - {1} == set(theirs) - {1}
    assert_computes_as_tvm(WORKLOADS[name], pairs)


def search(model, case):
    """The four candidates that TVM's evolutionary search would measure first."""
    context = ms.TuneContext(
        module_of(*case),
        target=tvm.target.Target(CPU),
        space_generator="post-order-apply",
        search_strategy=ms.search_strategy.EvolutionarySearch(population_size=32, eps_greedy=0),
        num_threads=1,
        rand_state=1,
    )
    context.pre_tuning(4, 4, context.generate_design_space(), ms.database.MemoryDatabase(), model)
    return context.generate_measure_candidates()


def test_tvms_search_follows_a_users_model():
    class LikesWideVectors(Memoriser):
        def predict(self, candidates):
            return -100 + cinnpy.extract_features(candidates)["vector_lanes"].to_numpy()

    chosen = search(cinnpy.tvm_cost_model(LikesWideVectors()), WORKLOADS["matmul"])
    for each in chosen:
        assert max(map(int, re.findall(r"vectorized\((\d+)", each.sch.mod.script()))) >= 8


def test_a_workload_that_cannot_be_read_is_named_once_and_searched_at_random():
    case = (lambda x: tvm.topi.sum(tvm.topi.asinh(x), 1), [(32, 64)])
    with pytest.warns(UserWarning, match="cannot read a workload.*asinh") as caught:
        chosen = search(cinnpy.tvm_cost_model(), case)
    assert len(caught) == 1 and chosen


def test_the_manuals_example_tunes_and_teaches_the_model_tvms_times(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec((Path(__file__).parents[2] / "docs" / "examples" / "inside_tvm.py").read_text(), names)
    runs = cinnpy.load_dataset("work", device="cpu")
    (history,) = cinnpy.load_model("tuned.ubj").histories.values()
    assert len(runs.ok) == 8
    assert history.times == dict(zip(runs.candidates.keys.tolist(), runs.seconds, strict=True))

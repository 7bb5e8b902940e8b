import copy
import json

import numpy as np
import pytest

import cinnpy
from cinnpy.bridges.tvm.metaschedule.translator import Translator
from cinnpy.measure.inputs import make_inputs
from tests.bridges.tvm.graphs import (
    FIXTURES,
    elementwise,
    graph_of,
    lines_of,
    split_trace,
    squared,
)
from tests.helpers import by_hand


@pytest.fixture
def translator():
    return Translator(json.dumps(elementwise(squared)), cinnpy.get_target("cpu"))


def test_decisions_are_knobs_of_one_sketch(translator):
    first, second = (translator.candidate(split_trace(*tiles)) for tiles in [(3, 4), (6, 2)])
    assert first.sketch is second.sketch
    assert (first.knobs["y.i.1"], second.knobs["y.i.1"]) == (4, 2)


def test_tvms_unroll_limit_becomes_its_kernels(translator):
    def unrolled(limit):
        steps, decisions = split_trace()
        steps[-1] = ["Annotate", ["l4", limit], ["pragma_auto_unroll_max_step"], []]
        return translator.candidate([steps, decisions])

    assert [unrolled(limit).knobs["y.unroll"] for limit in (0, 16, 512)] == [0, 16, 512]
    assert unrolled(16).source() != unrolled(0).source()


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        (split_trace(5, 4), "do not multiply"),
        (split_trace(0, 4), "by 0"),
        (split_trace(-3, -4), "decides v2 as -3"),
        ([[["GetBlock", [], ["z", "main"], ["b0"]]], []], "GetBlock: the workload has no block z"),
        ([[["GetLoops", ["b7"], [], ["l0"]]], []], "GetLoops: it does not fit"),
        ([[["RollingBuffer", [], [], []]], []], "RollingBuffer: cinnpy has no such primitive"),
        ([[["EnterPostproc", [], [], []]] * 5000, []], "more than 4096"),
        ([[]], "damaged trace"),
    ],
)
def test_a_trace_that_does_not_replay_is_refused_with_its_cause(translator, trace, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        translator.candidate(trace)


@pytest.mark.parametrize("folder", ["cpu", "gpu"])
def test_all_of_tvms_samples_import_and_have_features(folder):
    imported = cinnpy.import_metaschedule(FIXTURES / folder)
    assert imported.skipped == () and len(imported.dataset) == 28
    assert np.isfinite(cinnpy.extract_features(imported.dataset).to_numpy()).all()


def test_a_gpu_sample_computes_its_workload():
    for candidate in cinnpy.load_dataset(FIXTURES / "gpu").candidates[::9]:
        assert cinnpy.emulate(candidate) is None


def test_a_cpu_sample_computes_its_workload():
    for candidate in cinnpy.load_dataset(FIXTURES / "cpu").candidates[::9]:
        work = candidate.sketch.workload
        inputs = make_inputs(work)
        wanted = cinnpy.Kernel(by_hand(cinnpy.Schedule.of(work)))(*inputs)
        np.testing.assert_allclose(cinnpy.Kernel(candidate)(*inputs), wanted, atol=1e-3)


def test_a_trace_on_tensor_cores_becomes_our_sketch():
    data = cinnpy.load_dataset(FIXTURES / "tensor-cores")
    assert (cinnpy.extract_features(data)["tensor_share"] > 0).all() and len(data) == 4


@pytest.mark.parametrize(("folder", "target"), [("cpu", "cpu"), ("gpu", "v100")])
def test_a_damaged_trace_is_replayed_or_refused_and_never_fails_otherwise(folder, target):
    rng, refused = np.random.default_rng(0), 0
    graphs = [json.dumps(graph_of(line)) for line in lines_of(folder, "workload")]
    translators = [Translator(graph, cinnpy.get_target(target)) for graph in graphs]
    for number, (whole, *_) in lines_of(folder, "tuning_record") * 4:
        steps, decisions = trace = copy.deepcopy(whole)
        step, other = (steps[place] for place in rng.integers(len(steps), size=2))
        part = rng.integers(4)
        match rng.integers(4):
            case 0:
                step[part] = other[part]
            case 1:
                step[part] = [None, [], [[]], [2**70], ["l0"], "x"][rng.integers(6)]
            case 2:
                step[:], other[:] = list(other), list(step)
            case 3 if decisions:
                decisions[rng.integers(len(decisions))][1] = [7, -1, [], [2**70]][part]
        try:
            cinnpy.extract_features([translators[number].candidate(trace)], "cinn")
        except cinnpy.InputError:
            refused += 1
    assert refused > 30

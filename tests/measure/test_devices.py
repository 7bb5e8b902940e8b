"""The CUDA runner: on a GPU where there is one, and its calls against a stand-in elsewhere."""

import sys
from unittest.mock import MagicMock, call

import numpy as np
import pytest

import cinnpy
from cinnpy.codegen import Generated, Launch
from cinnpy.ir.nodes import ONE, Size
from cinnpy.measure.build import Binary
from cinnpy.measure.devices import Gpu
from tests import cases


@pytest.fixture
def cupy(monkeypatch):
    fake = MagicMock()
    monkeypatch.setitem(sys.modules, "cupy", fake)
    return fake


def test_no_device_is_named(cupy):
    cupy.cuda.runtime.getDeviceCount.side_effect = RuntimeError("cudaErrorNoDevice")
    with pytest.raises(cinnpy.SetupError, match="no GPU was found: cudaErrorNoDevice"):
        cinnpy.get_target("cuda")


def test_a_launch_avoids_cupys_traps(cupy):
    launch = Launch("big", ((Size("rows") + 3) // 4, ONE, ONE), (64, 2, 1), 50_000)
    run = Gpu(cinnpy.get_target("h100")).load(
        Binary(Generated("big", "", "", False, (launch,)), b"cubin", "")
    )(["x"], {"rows": 9})
    module = cupy.cuda.function.Module.return_value
    module.load.assert_called_once_with(b"cubin")
    assert cupy.cuda.driver.funcSetAttribute.call_args.args[2] == 50_000
    run(2)
    launches = module.get_function.return_value.call_args_list
    assert launches == [call((3, 1, 1), (64, 2, 1), ("x", 9), shared_mem=50_000)] * 2
    assert type(launches[0].args[2][1]) is np.int32


def test_timing_replays_a_graph_captured_on_a_stream_of_its_own(cupy):
    cupy.cuda.get_elapsed_time.return_value = 5.0  # Milliseconds.
    run, stream = MagicMock(), cupy.cuda.Stream.return_value
    stopwatch = Gpu(cinnpy.get_target("h100")).stopwatch(run, 10)
    assert [stopwatch(), stopwatch()] == [5e-4] * 2
    run.assert_called_once_with(10)
    cupy.cuda.Stream.assert_called_once_with(non_blocking=True)
    assert stream.end_capture.return_value.launch.call_args_list == [call(stream)] * 2


def test_sampled_candidates_on_a_real_gpu():
    try:
        target = cinnpy.get_target("cuda")
    except cinnpy.SetupError as error:
        pytest.skip(str(error)[:40])
    with cinnpy.Measurer(target) as measurer:
        for work in cases.everything():
            results = list(measurer.measure(cinnpy.search_space(work, target).sample(4, 0)))
            assert [r.message for r in results] == [""] * 4 and results[0].registers
    a = np.ones((64, 64), "float32")
    np.testing.assert_array_equal(
        cinnpy.tune("matmul:m=64,n=64,k=64", target, 8).kernel(a, a), a @ a
    )

"""How NVRTC is called, with the installed one posing as other versions."""

from types import SimpleNamespace

import pytest

import cinnpy
from cinnpy.codegen import Generated
from cinnpy.measure import measurer, trial
from cinnpy.measure.build import BUILD_SECONDS, build_cubin
from cinnpy.measure.workers import WorkerLost

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is not installed")

EMPTY = Generated("empty", 'extern "C" __global__ void empty() {}', "", False)


@pytest.mark.parametrize(
    ("version", "has_cache"), [((12, 8), False), ((12, 9), True), ((13, 0), True)]
)
def test_the_cache_is_turned_off_where_there_is_one(version, has_cache, monkeypatch):
    given, compile_program = [], nvrtc.nvrtcCompileProgram

    def spy(program, count, options):
        given.extend(options)
        return compile_program(program, count, options)

    monkeypatch.setattr(nvrtc, "nvrtcVersion", lambda: (0, *version))
    monkeypatch.setattr(nvrtc, "nvrtcCompileProgram", spy)
    assert build_cubin(EMPTY, "sm_90").registers > 0
    assert (b"--no-cache" in given) == has_cache


@pytest.mark.parametrize(
    ("arch", "advice"),
    [
        ("sm_37", "neither CUDA 12 nor 13"),
        ("sm_60", "extra cuda12"),
        ("sm_70", "extra cuda12"),
        ("sm_120", "a newer one"),
    ],
)
def test_a_missing_architecture_says_what_to_install(arch, advice, monkeypatch):
    monkeypatch.setattr(nvrtc, "nvrtcGetSupportedArchs", lambda: (0, [75, 80, 90]))
    with pytest.raises(cinnpy.SetupError, match=f"cannot compile for {arch}: .*{advice}"):
        build_cubin(EMPTY, arch)


def test_nvrtc_has_the_same_time_limit_as_a_c_compiler(monkeypatch):
    class StuckWorker:
        def call(self, function, *arguments, timeout=None):
            if function is trial.build_candidate:
                raise WorkerLost("timeout", f"stopped at {timeout} s")

    target, worker = cinnpy.get_target("h100"), StuckWorker()
    pool = SimpleNamespace(target=target, builders=[worker], timers=[worker], close=lambda: None)
    monkeypatch.setattr(measurer, "open_pool", lambda *_: pool)
    with cinnpy.Measurer(target) as gpu:
        (result,) = gpu.measure(cinnpy.search_space("relu:shape=64", target).sample(1, 0))
    assert (result.outcome, result.message) == ("build_error", f"stopped at {BUILD_SECONDS} s")

"""The exact occupancy against NVIDIA's own calculator, which is a header beside NVRTC."""

import itertools
import subprocess

import numpy as np
import pytest

import cinnpy
from cinnpy.features.gpu.occupancy import blocks_that_fit, exact_occupancy
from cinnpy.measure.build import _cuda_includes, compiler_command

CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp p; cudaOccFuncAttributes k; cudaOccDeviceState state; cudaOccResult found;
  int threads, shared;
  scanf("%d %d %d %d %zu %zu", &p.computeMajor, &p.computeMinor, &p.maxThreadsPerMultiprocessor,
        &p.regsPerMultiprocessor, &p.sharedMemPerMultiprocessor, &p.sharedMemPerBlockOptin);
  p.maxThreadsPerBlock = k.maxThreadsPerBlock = 1024; p.regsPerBlock = 65536; p.warpSize = 32;
  p.sharedMemPerBlock = 49152; p.numSms = 1;
  p.reservedSharedMemPerBlock = p.computeMajor > 7 ? 1024 : 0;
  k.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  k.maxDynamicSharedSizeBytes = p.sharedMemPerBlockOptin;
  while (scanf("%d %d %d", &threads, &k.numRegs, &shared) == 3) {
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&found, &p, &k, &state, threads, shared)) return 1;
    printf("%d\\n", found.activeBlocksPerMultiprocessor);
  }
}
"""


def test_the_blocks_that_fit_are_those_of_nvidias_calculator(tmp_path):
    pytest.importorskip("cuda.bindings")
    (tmp_path / "main.cpp").write_text(CALCULATOR)
    build = [*compiler_command("CXX", "c++"), "-w", *_cuda_includes(), "main.cpp", "-o", "main"]
    subprocess.run(build, cwd=tmp_path, check=True)
    cases = itertools.product([32, 96, 160, 256, 416], [17, 40, 90, 120], [0, 900, 7000, 33000])
    threads, registers, shared = table = np.array(list(cases)).T
    for name in ("v100", "t4", "a100", "rtx3090", "rtx4090", "h100"):
        gpu = cinnpy.get_target(name)
        device = [*gpu.arch[3:], gpu.threads_per_core, gpu.registers_per_core]
        numbers = [*device, gpu.shared_bytes_per_core, gpu.shared_bytes, *table.T.ravel()]
        theirs = subprocess.check_output(
            tmp_path / "main", input=" ".join(map(str, numbers)), text=True
        )
        ours = blocks_that_fit(
            {"warps_per_block": threads / 32, "shared_bytes": shared}, registers, gpu
        )
        assert ours.tolist() == list(map(int, theirs.split())), name


def test_the_last_wave_holds_what_the_full_ones_leave():
    kernel = {"local_bytes": 0, "operand_registers": 0, "copy_cells": 0, "shared_bytes": 0}
    kernel |= {"warps_per_block": 16, "blocks_per_core": np.array([0.5, 4, 4.1, 11])}
    found = exact_occupancy(kernel, cinnpy.get_target("a100"))
    assert found["fitting_blocks"] == 4
    assert found["last_wave_share"].tolist() == [1, 1, 1 / 4, 3 / 4]

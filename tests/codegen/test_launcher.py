"""Exports, built by nvcc into a program whose calls to the CUDA runtime are printed instead."""

import shutil
import subprocess

import pytest

import cinnpy
from tests.helpers import by_hand
from tests.schedule.test_primitives import start

PROGRAM = r"""
#include <cstdio>
#include "two_steps.h"
#include "large_tile.h"

extern "C" cudaError_t __wrap_cudaLaunchKernel(
    const void*, dim3 grid, dim3 block, void** arguments, size_t shared, cudaStream_t stream) {
  printf("%u blocks of %u, %zu bytes, x at %ld, stream %ld\n",
         grid.x, block.x, shared, *(long*)arguments[0], (long)stream);
  return cudaSuccess;
}
extern "C" cudaError_t __wrap_cudaFuncSetAttribute(const void*, cudaFuncAttribute, int bytes) {
  printf("allow %d bytes\n", bytes);
  return cudaSuccess;
}
int main() {
  float* x = (float*)16;
  if (two_steps_launch(x, nullptr, nullptr, 65, (cudaStream_t)7) != cudaSuccess) return 1;
  if (two_steps_launch(x, nullptr, nullptr, 101, nullptr) != cudaErrorInvalidValue) return 2;
  return large_tile_launch(x, nullptr, (cudaStream_t)8);
}
"""


def two_steps():
    x = cinnpy.placeholder((cinnpy.Size("stream", 1, 100),))
    a = cinnpy.compute(x.shape, lambda i: x[i] + 1, "a")
    y = cinnpy.compute(x.shape, lambda i: cinnpy.maximum(a[i], 0), "y")
    s = cinnpy.Schedule.of(cinnpy.define("relu", [x], y))
    for stage, threads in (("a", 32), ("y", 64)):
        s = s.split(f"{stage}.i", [threads])
        s = s.bind(f"{stage}.i.0", "blockIdx.x").bind(f"{stage}.i.1", "threadIdx.x")
    return s


def large_tile():
    s = start("relu:shape=32768").split("y.i0", [16384]).bind("y.i0.0", "blockIdx.x")
    return s.cache_read("x", "shared", ["y"]).compute_at("x_shared", "y.i0.0")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_named_exports_link_together_and_launch_on_the_callers_stream(tmp_path):
    for name, schedule in (("two_steps", two_steps()), ("large_tile", large_tile())):
        cinnpy.Kernel(by_hand(schedule, "h100")).export(tmp_path / f"{name}.cu", name)
    (tmp_path / "main.cpp").write_text(PROGRAM)
    wraps = ["-Xlinker", "--wrap=cudaLaunchKernel,--wrap=cudaFuncSetAttribute"]
    files = ["main.cpp", "two_steps.cu", "large_tile.cu"]
    subprocess.run(["nvcc", "-arch=sm_90", *wraps, *files], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True).splitlines() == [
        "3 blocks of 32, 0 bytes, x at 16, stream 7",
        "2 blocks of 64, 0 bytes, x at 16, stream 7",
        "allow 65536 bytes",
        "2 blocks of 1, 65536 bytes, x at 16, stream 8",
    ]

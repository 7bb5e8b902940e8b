"""The measurer's own fixed kernels.

The control keeps every core busy: it proves the set-up, and its time shows drift. The spin kernel
makes a GPU wait while the host queues a sample.
"""

from collections.abc import Collection

from cinnpy.codegen import Generated, Launch
from cinnpy.codegen.c import CPrinter
from cinnpy.codegen.gpu import CudaPrinter
from cinnpy.ir.nodes import ONE, Const
from cinnpy.measure.build import Binary, build_cubin, build_library
from cinnpy.targets import Target

C_SOURCE = """
typedef float lanes __attribute__((vector_size(4 * {lanes})));
void cinnpy_repeat(void** arrays, const long long* sizes, long long times) {{
#pragma omp parallel num_threads({cores})
  {{
    lanes chain[12];
    for (int c = 0; c < 12; ++c) chain[c] = (lanes){{0}} + (float)(c + times);
    for (long long step = 0; step < {steps} * times; ++step)
#pragma GCC unroll 12
      for (int c = 0; c < 12; ++c) chain[c] = chain[c] * 0.5f + 1.0f;
    for (int c = 1; c < 12; ++c) chain[0] += chain[c];
    if (chain[0][0] < 0) *(float*)arrays[0] = 0;
  }}
}}
"""
CUDA_SOURCE = """
extern "C" __global__ void control(float* out) {{
  float chain[12];
  for (int c = 0; c < 12; ++c) chain[c] = threadIdx.x + c;
#pragma unroll 16
  for (int step = 0; step < {steps}; ++step)
#pragma unroll
    for (int c = 0; c < 12; ++c) chain[c] = chain[c] * 0.5f + 1.0f;
  for (int c = 1; c < 12; ++c) chain[0] += chain[c];
  if (chain[0] < 0) *out = 0;
}}
"""
SPIN_SOURCE = """
extern "C" __global__ void spin(int cycles) {
  long long start = clock64();
  while (clock64() - start < cycles) {}
}
"""
CPU_STEPS, GPU_STEPS = 100_000, 2048
GPU_THREADS, BLOCKS_PER_CORE = 256, 8


def build_spin(target: Target) -> Binary:
    """One GPU thread that waits for a number of clock cycles."""
    launch = Launch("spin", (ONE, ONE, ONE), (1, 1, 1), 0)
    return build_cubin(Generated("spin", SPIN_SOURCE, "", False, (launch,)), target.arch)


def build_control(target: Target, dtypes: Collection[str] = ()) -> Binary:
    """Independent chains of multiply-adds on every core, with no memory traffic.

    Its source also names the `dtypes`, which shows whether the compiler has them.
    """
    if target.is_gpu:
        grid = (Const(target.cores * BLOCKS_PER_CORE), ONE, ONE)
        launch = Launch("control", grid, (GPU_THREADS, 1, 1), 0)
        headers = [CudaPrinter.headers[dtype] for dtype in dtypes if dtype in CudaPrinter.headers]
        source = "".join(f"#include <{header}>\n" for header in headers)
        source += CUDA_SOURCE.format(steps=GPU_STEPS)
        return build_cubin(Generated("control", source, "", False, (launch,)), target.arch)
    source = C_SOURCE.format(lanes=target.lanes("float32"), cores=target.cores, steps=CPU_STEPS)
    source += "#include <stdbool.h>\n"
    source += "".join(f"{CPrinter.types[dtype]} a_{dtype};\n" for dtype in dtypes)
    return Binary(Generated("control", source, "", False), build_library(source), "")


def control_flops(target: Target) -> int:
    """The float operations of one run."""
    steps = (
        GPU_STEPS * GPU_THREADS * BLOCKS_PER_CORE
        if target.is_gpu
        else CPU_STEPS * target.lanes("float32")
    )
    return 2 * 12 * steps * target.cores

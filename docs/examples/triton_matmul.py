"""A Triton matmul whose autotuner times the 5 configs that cinnpy likes best, and not all 216."""

import itertools

import torch
import triton
import triton.language as tl

import cinnpy

CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in itertools.product(
        (16, 64, 128, 256), (64, 128, 256), (32, 64, 128), (4, 8), (3, 4, 5)
    )
]


@triton.jit
def product(a, b, c, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        left = tl.load(a + rows * K + k[None, :], (rows < M) & (k[None, :] < K), other=0)
        right = tl.load(b + k[:, None] * N + columns, (k[:, None] < K) & (columns < N), other=0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * N + columns, total.to(tl.float16), (rows < M) & (columns < N))


def autotuned(target="cuda", **options):
    prune = {"perf_model": cinnpy.triton_perf_model(target), "top_k": 5}
    return triton.autotune(CONFIGS, ["M", "N", "K"], prune_configs_by=prune, **options)(product)


def matmul(kernel, a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)

    def grid(config):
        return triton.cdiv(m, config["BLOCK_M"]), triton.cdiv(n, config["BLOCK_N"])

    kernel[grid](a, b, c, m, n, k)
    return c


if __name__ == "__main__":
    x, tuned = torch.rand(4096, 4096, dtype=torch.float16, device="cuda"), autotuned()
    matmul(tuned, x, x)
    print(tuned.best_config)

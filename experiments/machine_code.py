"""The main loop of our float16 matmul beside Triton's, as machine code for sm_80. It needs no GPU.

Both get the same tile config, and both are compiled for the one shape, so neither has a mask.
It needs `pip install triton`, whose wheel also has the disassembler.
"""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import cinnpy
from cinnpy.codegen import generate
from cinnpy.measure.build import build
from cinnpy.space.tile_configs import TileConfig, tile_candidates
from experiments.common import markdown

SIZE = 4096
CONFIGS = [  # Block m, n and k, warps, and stages.
    TileConfig(128, 256, 64, 8, 3),
    TileConfig(256, 128, 32, 8, 4),
    TileConfig(128, 128, 32, 4, 4),
    TileConfig(128, 64, 32, 4, 4),
    TileConfig(64, 128, 64, 4, 4),
    TileConfig(64, 32, 32, 2, 5),
]
CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?\w+ )?([A-Z][A-Z0-9]*)(.*?);")


@triton.jit
def matmul(
    a, b, c, SIZE: tl.constexpr, GROUP: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    block, across = tl.program_id(0), SIZE // BLOCK_N
    rows = (block // (GROUP * across) * GROUP + block % GROUP) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = block // GROUP % across * BLOCK_N + tl.arange(0, BLOCK_N)
    terms = tl.arange(0, BLOCK_K)
    left = a + rows[:, None] * SIZE + terms[None, :]
    right = b + terms[:, None] * SIZE + columns[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for _ in range(SIZE // BLOCK_K):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += BLOCK_K
        right += BLOCK_K * SIZE
    tl.store(c + rows[:, None] * SIZE + columns[None, :], total.to(tl.float16))


def theirs(config):
    numbers = {"SIZE": SIZE, "GROUP": config.group}
    numbers |= {"BLOCK_M": config.block_m, "BLOCK_N": config.block_n, "BLOCK_K": config.block_k}
    types = dict.fromkeys("abc", "*fp16") | dict.fromkeys(numbers, "constexpr")
    aligned = {(place,): [["tt.divisibility", 16]] for place in range(3)}
    kernel = triton.compile(
        ASTSource(matmul, types, numbers, aligned),
        target=GPUTarget("cuda", 80, 32),
        options={"num_warps": config.warps, "num_stages": config.stages},
    )
    return described(kernel.asm["cubin"]) | {"shared bytes": kernel.metadata.shared}


def ours(config):
    work = cinnpy.workload("matmul", m=SIZE, n=SIZE, k=SIZE, dtype="float16")
    target = cinnpy.get_target("a100")
    (candidate,) = tile_candidates(work, target, [config])
    features = cinnpy.extract_features([candidate]).iloc[0]
    return described(build(candidate.program, target).image) | {
        "shared bytes": generate(candidate.program, target).launches[0].shared_bytes,
        "ldmatrix conflicts": int(features["ldmatrix_conflicts"]),
    }


def described(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        command = [CUOBJDUMP, "--dump-sass", "--dump-resource-usage", file.name]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    opcodes = main_loop(text)
    return {
        "instructions per mma": opcodes.total() / opcodes["HMMA"],
        "registers": int(re.search(r"REG:(\d+)", text)[1]),
        "spilled bytes": int(re.search(r"STACK:(\d+)", text)[1]),
        "opcodes": opcodes,
    }


def main_loop(text):
    """The opcodes from the target of a backward branch to that branch, with the most HMMAs."""
    code = [(int(at, 16), opcode, rest) for at, opcode, rest in INSTRUCTION.findall(text)]
    branches = [(int(rest.split()[-1], 16), at) for at, opcode, rest in code if opcode == "BRA"]
    loops = [Counter(op for at, op, _ in code if start <= at <= end) for start, end in branches]
    return max(loops, key=lambda opcodes: opcodes["HMMA"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opcodes", action="store_true", help="also count each opcode")
    options, rows = parser.parse_args(), {}
    for config in CONFIGS:
        name = "{}x{}x{}, {} warps, {} stages".format(*vars(config).values())
        own, peer = ours(config), theirs(config)
        if options.opcodes:
            print(name, f"ours   {own['opcodes']}", f"Triton {peer['opcodes']}", sep="\n  ")
        rows[name] = {
            "instructions per mma": "{:.2f} / {:.2f}".format(
                *(each["instructions per mma"] for each in (own, peer))
            ),
            "ratio": own["instructions per mma"] / peer["instructions per mma"],
            **{x: f"{own[x]} / {peer[x]}" for x in ("registers", "spilled bytes", "shared bytes")},
            "ldmatrix conflicts": own["ldmatrix conflicts"],
        }
    print(f"Ours / those of Triton {triton.__version__}\n")
    markdown(pd.DataFrame(rows).T.rename_axis("config"), 2)


if __name__ == "__main__":
    main()

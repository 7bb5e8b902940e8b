"""The two estimates of a thread's registers, against NVRTC's count. It needs no GPU.

`compiled_registers` was fitted to seed 1 on an A100, so the defaults here are held out.
"""

import argparse

import pandas as pd

import cinnpy
from cinnpy.measure.build import build
from experiments.common import markdown, progress

WORKLOADS = [
    "matmul:m=1024,n=1024,k=1024",
    "matmul:m=2048,n=2048,k=512,dtype=float16",
    "batch_matmul:batch=12,m=128,n=128,k=64",
    "conv2d:n=1,c=64,h=56,w=56,f=64,kh=3,kw=3,pad=1",
    "depthwise_conv2d:n=8,c=96,h=56,w=56,kh=5,kw=5,pad=2",
    "layer_norm:rows=2048,cols=768",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="h100")
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    target, frames = cinnpy.get_target(options.target), []
    for name in WORKLOADS:
        progress(name)
        sample = cinnpy.search_space(name, target).sample(30, options.seed)
        frame = cinnpy.extract_features(sample)
        frame["nvrtc"] = [build(candidate.program, target).registers for candidate in sample]
        frames.append(frame[frame["kernels"] == 1])
    kernels = pd.concat(frames)
    estimates = kernels[["registers", "compiled_registers"]]
    errors = (estimates.div(kernels["nvrtc"], axis=0) - 1).abs()
    table = {
        "median error": errors.median(),
        "mean error": errors.mean(),
        "rank correlation": estimates.corrwith(kernels["nvrtc"], method="spearman"),
    }
    print(f"{len(kernels)} kernels")
    markdown(pd.DataFrame(table))


if __name__ == "__main__":
    main()

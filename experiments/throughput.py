"""Candidates sampled, given features and scored in a second, on one core, for an H100."""

import argparse
import os
import statistics
import time

import pandas as pd
from threadpoolctl import threadpool_limits

import cinnpy
from experiments.common import markdown, tvm

WORKLOADS = {
    "matmul1024": "matmul:m=1024,n=1024,k=1024",
    "conv2d": "conv2d:n=1,c=64,h=56,w=56,f=64,kh=3,kw=3,pad=1",
}
POPULATION = 10_000


def rate(space, model, seed):
    start = time.perf_counter()
    model.predict(space.sample(POPULATION, seed))
    return POPULATION / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tvm-python", help="also run TVM, between two halves of our runs")
    parser.add_argument("--tvm-workloads", nargs="+", default=list(WORKLOADS))
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    model = cinnpy.load_model("pretrained-gpu")
    spaces = {name: cinnpy.search_space(work, "cuda:h100") for name, work in WORKLOADS.items()}

    def half(seeds):
        with threadpool_limits(1):
            return {
                name: [rate(space, model, seed) for seed in seeds] for name, space in spaces.items()
            }

    before, theirs, after = (
        half(range(4)),
        options.tvm_python
        and tvm(options.tvm_python, "throughput", "--workloads", *options.tvm_workloads),
        half(range(4, 8)),
    )
    table = pd.DataFrame(
        {"cinnpy": {name: statistics.median(before[name] + after[name]) for name in spaces}}
    )
    if theirs:
        table["TVM"] = pd.Series(theirs)
        table["ratio"] = table["cinnpy"] / table["TVM"]
    markdown(table.rename_axis("workload"), 1)


if __name__ == "__main__":
    main()

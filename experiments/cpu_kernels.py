"""Tuned CPU kernels against NumPy's BLAS and TVM MetaSchedule's winners, timed in turns."""

import argparse
import json
import os
import statistics
import time
from pathlib import Path

import pandas as pd

import cinnpy
from experiments.common import markdown, tvm

WORKLOADS = {
    "matmul512": "matmul:m=512,n=512,k=512",
    "matmul1024": "matmul:m=1024,n=1024,k=1024",
    "matmul1000x600x900": "matmul:m=1000,n=600,k=900",
    "conv2d": "conv2d:n=1,c=64,h=56,w=56,f=64,kh=3,kw=3,pad=1",
    "layer_norm": "layer_norm:rows=2048,cols=1024,eps=1e-5,affine=true",
    "softmax": "softmax:rows=2048,cols=1024",
}
TURNS = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--tvm-python")
    parser.add_argument("--tvm-kernels", type=Path, help="the folder that tvm_peer.py tune wrote")
    options = parser.parse_args()
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # They would slow the vendor's side.
        os.environ.pop(name, None)

    rows, results = {}, {}
    for name in options.names:
        start = time.perf_counter()
        results[name] = cinnpy.tune(WORKLOADS[name], "cpu:2", 128)
        rows[name] = {
            "tuning s": time.perf_counter() - start,
            "reported ms": 1e3 * results[name].seconds,
        }
        with cinnpy.Measurer("cpu:2") as measurer:  # New processes, arrays and binary.
            (fresh,) = measurer.compare([results[name].candidate], rounds=50)
        rows[name]["fresh ms"] = 1e3 * fresh.seconds
    peers = [
        n for n in rows if options.tvm_kernels and (options.tvm_kernels / f"{n}.json").exists()
    ]
    turns = {name: [] for name in rows}
    with cinnpy.Measurer("cpu:2") as measurer:
        for _ in range(TURNS):
            theirs = (
                tvm(options.tvm_python, "time", options.tvm_kernels, "--workloads", *peers)
                if peers
                else {}
            )
            for name, result in results.items():
                ours, vendor = measurer.compare(
                    [result.candidate, cinnpy.workload(WORKLOADS[name])]
                )
                turns[name].append((ours.seconds, vendor.seconds, theirs.get(name, float("nan"))))
    for name, row in rows.items():
        ours, vendor, theirs = map(statistics.median, zip(*turns[name], strict=True))
        row |= {
            "later ms": 1e3 * ours,
            "speed over NumPy": vendor / ours,
            "speed over TVM": theirs / ours,
        }
        if name in peers:
            row["tuning time over TVM"] = (
                row["tuning s"]
                / json.loads((options.tvm_kernels / f"{name}.json").read_text())["tuning_seconds"]
            )
    markdown(pd.DataFrame(rows).T.rename_axis("workload"), 2)


if __name__ == "__main__":
    main()

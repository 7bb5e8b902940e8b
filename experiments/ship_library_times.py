"""Rebuild the shipped sample of libraries' times, from tables of their publishers' measurements.

The folder holds NeuSight's operators, one table for each kind, and aiconfigurator's products and
attention. datasets/README.md has their columns.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import cinnpy
from cinnpy.bridges.imported import imported_record
from cinnpy.features.work import LAUNCH_SECONDS
from cinnpy.models.formula import Formula
from cinnpy.space.routines import Call
from experiments.common import ship

NAME = "library-times"
MOST_OF_TASK = 64
TARGETS = {
    "AMD Instinct MI100": "mi100",
    "AMD Instinct MI210": "mi210",
    "NVIDIA A100 80GB PCIe": "a100-80gb-pcie",
    "NVIDIA A100-PCIE-40GB": "a100-pcie",
    "NVIDIA A100-SXM4-80GB": "a100-80gb",
    "NVIDIA B200": "b200",
    "NVIDIA H100 80GB HBM3": "h100",
    "NVIDIA H200": "h200",
    "NVIDIA L40S": "l40s",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "rtxpro6000",
    "Tesla P100-PCIE-16GB": "p100-pcie",
    "Tesla T4": "t4",
    "Tesla V100-PCIE-32GB": "v100-pcie",
}
ALONE = "PyTorch, each call alone: the mean of the fastest 5 of 25"
IN_VLLM = "vLLM's kernels, by aiconfigurator"
# The quickest call of a table shows its clock's overhead. Some GPUs have only large calls in a
# table, so none gets more than this many times the GPUs' median.
MOST_OVER_MEDIAN = 1.5


def neusight_sizes(kind, rows):
    """Return the routine of one of NeuSight's tables, and a column for each of its sizes."""
    if kind in ("bmm", "linear"):
        return "product", rows[["batch", "m", "n", "k"]]
    if kind == "conv":
        image = {"n": rows.batch, "c": rows.channels, "h": rows["size"], "w": rows["size"]}
        window = {"f": rows.filters, "kh": rows.kernel, "kw": rows.kernel, "stride": rows.stride}
        return "convolution", pd.DataFrame(image | window)
    if kind == "elementwise":  # Those whose names end in u have a number as their second operand.
        tensors = np.where(rows.op.isin(["add", "mul", "div", "pow"]), 3, 2)
        return "elementwise", pd.DataFrame({"cells": rows.rows * rows.cols * tensors})
    return {"layer_norm": "norm"}.get(kind, kind), rows[["rows", "cols"]]


def neusight_tables(folder):
    """Yield the source, the routine, the type, the method, the sizes and the other columns."""
    for kind in ("bmm", "linear", "conv", "elementwise", "softmax", "layer_norm"):
        rows = pd.read_csv(folder / "neusight" / f"{kind}.csv.xz")
        routine, sizes = neusight_sizes(kind, rows)
        seconds = rows.time_ms / 1e3
        quickest = seconds.groupby(rows.device).min()
        quickest = quickest.clip(upper=MOST_OVER_MEDIAN * quickest.median())
        overhead = rows.device.map(quickest) - LAUNCH_SECONDS[True]
        times = pd.DataFrame({"device": rows.device, "seconds": seconds})
        yield f"neusight/{kind}", routine, "float32", ALONE, sizes, times.assign(overhead=overhead)


def vllm_tables(folder):
    """Likewise, of aiconfigurator's bfloat16 rows. Its attention is causal, and has no window."""
    files = [*folder.glob("vendor-gemm/*.parquet"), *folder.glob("vendor-attention/*/*.csv.xz")]
    for file in sorted(files):
        rows = pd.read_parquet(file) if file.suffix == ".parquet" else pd.read_csv(file)
        if "gemm_dtype" in rows:
            rows = rows[rows.gemm_dtype == "bfloat16"]
            routine, sizes = "product", rows[["m", "n", "k"]]
        else:
            rows = rows[(rows.kv_cache_dtype == "bfloat16") & (rows.get("window_size", 0) == 0)]
            heads = {"heads": rows.num_heads, "kv_heads": rows.num_key_value_heads}
            lengths = {"queries": rows.isl, "keys": rows.isl + rows.step, "depth": rows.head_dim}
            causal = {"causal": (rows.isl > 1).astype(int)}  # One query sees all of its keys.
            routine = "attention"
            sizes = pd.DataFrame({"batch": rows.batch_size} | heads | lengths | causal)
        times = pd.DataFrame({"device": rows.device, "seconds": rows.latency / 1e3, "overhead": 0})
        source = f"aiconfigurator/{file.name.partition('.')[0]}/{rows.op_name.iloc[0]}"
        yield source, routine, "bfloat16", IN_VLLM, sizes, times


def all_times(folder):
    """Return every usable measurement."""

    def records():
        tables = (*neusight_tables(folder), *vllm_tables(folder))
        for source, routine, dtype, method, sizes, times in tables:
            for size, row in zip(sizes.to_dict("records"), times.itertuples(), strict=True):
                target = cinnpy.get_target(TARGETS[row.device])
                call = Call.of(routine, dtype, **size).on(target, round(row.overhead, 6))
                result = cinnpy.Measurement("ok", row.seconds, method=method, machine=row.device)
                yield imported_record(call, result, source, row.Index + 2)

    return cinnpy.Dataset.of(records())


def in_sample(data, most=MOST_OF_TASK):
    """Return a mask of some random calls of each task, of those that outlast their overhead."""
    telling = np.flatnonzero(Formula.of(data.candidates).outlasts_overhead(data.seconds))
    shuffled = pd.Series(np.random.default_rng(0).permutation(telling))
    chosen = shuffled.groupby(data.tasks[shuffled]).head(most)
    return np.isin(np.arange(len(data)), chosen)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rest", type=Path, help="save the calls that are not in the sample here")
    options = parser.parse_args()
    data = all_times(options.folder)
    chosen = in_sample(data)
    ship(data[chosen], NAME)
    if options.rest:
        data[~chosen].save(options.rest)


if __name__ == "__main__":
    main()

"""The tensor-core formula against measured tile configs, and against the vendor's times."""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd

import cinnpy
from cinnpy.evaluation.metrics import pairwise, top_k
from cinnpy.features.work import least_seconds
from experiments.common import markdown, progress

VENDOR_FILES = {"a100-80gb": "a100_sxm", "h100": "h100_sxm", "l40s": "l40s"}
TOLERANCE = 1.5
GRID = {
    "block_m": (16, 32, 64, 128, 256),
    "block_n": (32, 64, 128, 256),
    "block_k": (32, 64, 128),
    "warps": (4, 8),
    "stages": (3, 4, 5),
}
SPLITS = (2, 4, 8, 16)


def grid(**more):
    choices = GRID | more
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def fixed_config_scores(data):
    """The strongest simple rule: a config's mean speed on the other shapes of the same source."""
    frame = pd.DataFrame(
        {"task": data.tasks, "config": [str(each.knobs) for each in data.candidates]}
    )
    frame["speed"] = pd.Series(data.seconds).groupby(data.tasks).transform("min") / data.seconds
    scores = np.zeros(len(data))
    for task, rows in frame.groupby("task"):
        elsewhere = frame[frame["task"] != task].groupby("config")["speed"].mean()
        scores[rows.index] = rows["config"].map(elsewhere).fillna(0)
    return scores


def ranking():
    everything = cinnpy.load_dataset("tensor-core-tiles")
    sources, table = everything.column("source"), {}
    for source in pd.unique(sources):
        data, other = everything[sources == source], everything[sources != source]
        learned = cinnpy.FeatureModel().fit(other)
        scores = {
            "the formula": cinnpy.AnalyticalModel().predict(data.candidates),
            "a model of the other source": learned.predict(data.candidates),
            "best config of the other shapes": fixed_config_scores(data),
            "random": np.zeros(len(data)),
        }
        tasks = [data.tasks == task for task in pd.unique(data.tasks)]
        for name, score in scores.items():
            pairs = [(data.seconds[task], score[task]) for task in tasks]
            table[source.rpartition("/")[2], name] = {
                "top-1": np.mean([top_k(*pair, 1) for pair in pairs]),
                "top-5": np.mean([top_k(*pair, 5) for pair in pairs]),
                "pairwise": np.mean([pairwise(*pair) for pair in pairs]),
            }
    markdown(pd.DataFrame(table).T.rename_axis(["source", "ranked by"]))


def against_vendor(folder, shapes, seed):
    whole, split = grid(), grid(split_k=SPLITS, stages=(4,), warps=(4,))
    table = {}
    for gpu, name in VENDOR_FILES.items():
        times = pd.read_parquet(folder / f"{name}.parquet").query("gemm_dtype == 'bfloat16'")
        target, ratios = cinnpy.get_target(gpu), []
        for row in times.sample(min(shapes, len(times)), random_state=seed).itertuples():
            work = cinnpy.workload("linear", m=row.m, n=row.n, k=row.k, dtype="bfloat16")
            seconds = cinnpy.estimate_tiles(work, target, whole + split)
            estimates = [seconds.min(), seconds[: len(whole)].min(), least_seconds(work, target)]
            ratios.append(np.array(estimates) / (row.latency / 1e3))
        is_near = np.abs(np.log(ratios)) <= np.log(TOLERANCE)
        table[gpu] = {
            **dict(
                zip(("within 1.5", "with no split", "peak rates"), is_near.mean(0), strict=True)
            ),
            "median ratio": np.median(np.array(ratios)[:, 0]),
        }
        progress(f"{gpu}: {table[gpu]}")
    frame = pd.DataFrame(table).T
    frame.loc["mean"] = frame.mean()
    markdown(frame.rename_axis("GPU"), 2)


def speed():
    """After a first call, which also imports the package."""
    configs, taken = grid(), []
    for n in range(1000, 1011):
        start = time.perf_counter()
        cinnpy.estimate_tiles(f"linear:m=777,n={n},k=4096,dtype=float16", "h100", configs)
        taken.append(time.perf_counter() - start)
    print(f"{len(configs)} configs of a new shape take {np.median(taken[1:]):.2f} s\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vendor", type=Path, help="the folder of aiconfigurator's gemm tables")
    parser.add_argument("--shapes", type=int, default=300, help="drawn for each GPU")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    speed()
    ranking()
    if options.vendor:
        against_vendor(options.vendor, options.shapes, options.seed)


if __name__ == "__main__":
    main()

"""TVM's own search, compiler and timer on this CPU, with only the cost model changed.

It needs the extra `tvm`, and takes about 15 minutes a seed. Each finished run is kept in the
folder, so it goes on where it was stopped.

All sides have the same settings, which suit a small budget: batches of 8 and a population of 256.
TVM's model is used from the second batch on, where by default it would wait for 100 trials.
"""

import argparse
import json
import logging
import os
import shutil
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import tvm
from tvm import topi
from tvm.s_tir import meta_schedule as ms

import cinnpy
from experiments.common import markdown, progress
from experiments.tvm_peer import matmul, module_of, quick_builder, this_cpu

THREADS, BATCH, POPULATION, TRIALS = 2, 8, 256, 32
FAILED = 1e10
ROUNDS = 7  # Of timing the winners in turns.


def conv2d(x, w):
    return topi.nn.conv2d_nchw(x, w, 1, 1, 1)


def dense_relu(x, w, bias):
    return topi.nn.relu(topi.nn.dense(x, w, bias))


WORKLOADS = {
    "matmul": (matmul, [(384, 512), (512, 768)]),
    "dense_relu": (dense_relu, [(128, 768), (384, 768), (384,)]),
    "batch_matmul": (topi.nn.batch_matmul, [(12, 128, 64), (12, 128, 64)]),
    "conv2d": (conv2d, [(1, 64, 28, 28), (128, 64, 3, 3)]),
}


def tvms_model():
    return ms.cost_model.XGBModel(num_warmup_samples=BATCH, num_tuning_cores=THREADS)


def tune(case, folder, model, seed):
    """Unless the folder holds that run already."""
    if (folder / "seconds").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    progress(folder)
    np.random.seed(seed)  # TVM's model draws its first scores from the global generator.
    start = time.perf_counter()
    ms.tune_tir(
        module_of(*case),
        this_cpu(THREADS),
        str(folder),
        TRIALS,
        num_trials_per_iter=BATCH,
        builder=quick_builder(THREADS),
        cost_model=model,
        strategy=ms.search_strategy.EvolutionarySearch(population_size=POPULATION),
        num_tuning_cores=THREADS,
        seed=seed,
    )
    (folder / "seconds").write_text(f"{time.perf_counter() - start}")


def winner(case, folder):
    """The schedule that TVM timed as the fastest of a run."""
    lines = (folder / "database_tuning_record.json").read_text().splitlines()
    best = min((json.loads(line)[1] for line in lines), key=lambda r: np.mean(r[1] or FAILED))
    workload = ms.database.Workload(module_of(*case))
    return ms.database.TuningRecord.from_json(best, workload).as_measure_candidate()


def time_in_turns(candidates):
    """Each one's median over the rounds, by TVM's timer."""
    jobs = [ms.builder.BuilderInput(each.sch.mod, this_cpu(THREADS)) for each in candidates]
    rng, timers = np.random.default_rng(0), []
    for built in quick_builder(THREADS).build(jobs):
        kernel = tvm.runtime.load_module(str(built.artifact_path))
        timers.append(kernel.time_evaluator("main", tvm.cpu(), number=1, min_repeat_ms=100))
    # TVM may have given a weight another layout, and with it another shape.
    shapes = [[list(map(int, info.shape)) for info in each.args_info] for each in candidates]
    arrays = [[tvm.runtime.tensor(rng.random(s, np.float32)) for s in each] for each in shapes]
    rounds = [
        [timer(*given).mean for timer, given in zip(timers, arrays, strict=True)]
        for _ in range(ROUNDS)
    ]
    return np.median(rounds, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/inside-tvm"))
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    os.environ["TVM_NUM_THREADS"] = str(THREADS)
    logging.disable(logging.INFO)

    rows = []
    for seed, (name, case) in product(range(1, options.seeds + 1), WORKLOADS.items()):
        models = {"tvm": tvms_model()}
        models |= {m: cinnpy.tvm_cost_model(m, "cpu", seed) for m in ("xgboost", "pretrained-cpu")}
        folders = {side: options.folder / f"{name}-{seed}" / side for side in models}
        for side, model in models.items():
            tune(case, folders[side], model, seed)
        seconds = time_in_turns([winner(case, folder) for folder in folders.values()])
        progress(f"{name}, seed {seed}: {seconds * 1e3} ms")
        rows.append({"workload": name} | dict(zip(models, seconds[0] / seconds, strict=True)))

    print(f"Speed over that of TVM's model, after {TRIALS} trials: geometric means over the seeds")
    logs = np.log(pd.DataFrame(rows).set_index("workload"))
    table = logs.groupby("workload", sort=False).mean()
    table.loc["all"], table.loc["worst run"], table.loc["best run"] = (
        logs.mean(),
        logs.min(),
        logs.max(),
    )
    markdown(np.exp(table), digits=2)


if __name__ == "__main__":
    main()

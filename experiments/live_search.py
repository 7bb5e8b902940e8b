"""How near `tune` comes to the best kernel that any run finds, live on this CPU.

The machine drifts, so at the end the winners of all runs are timed in turns. The fastest of many
noisy times is too low. So one such contest names the best, and a second one gives the shares.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cinnpy
from experiments.common import markdown, progress

# No shipped dataset has any of these.
WORKLOADS = [
    "matmul:m=320,n=448,k=192",
    "batch_matmul:batch=12,m=48,n=40,k=64",
    "linear:m=56,n=896,k=352",
    "conv2d:n=1,c=48,h=32,w=32,f=48,kh=3,kw=3,pad=1",
    "conv2d:n=1,c=112,h=22,w=22,f=160,kh=1,kw=1",
    "depthwise_conv2d:n=1,c=80,h=40,w=40,kh=5,kw=5,pad=2",
    "softmax:rows=640,cols=352",
    "transpose:rows=704,cols=896",
]
CHECKPOINTS = {"pretrained-cpu": (8, 32, 128), "xgboost": (8, 32), "random": (8, 32, 128)}
ROUNDS = 15


def run(work, model, seed):
    """The search's winner at each checkpoint, and how many of its trials repeated a source."""
    winners = {}
    with tempfile.TemporaryDirectory() as folder:
        for trials in CHECKPOINTS[model]:
            options = {"model": model, "seed": seed, "database": Path(folder, "runs.db")}
            result = cinnpy.tune(work, "cpu", trials, **options)
            winners[model, trials, seed] = result.contenders["evolved"].candidate
    records = result.history.ok
    sources = records.column("source_hash")[records.column("purpose") == "trial"]
    return winners, len(sources) - len(set(sources))


def shares_of_best(winners):
    distinct = list(dict.fromkeys(winners.values()))
    with cinnpy.Measurer("cpu") as measurer:
        first, second = (
            np.array([m.seconds for m in measurer.compare(distinct, rounds=ROUNDS)])
            for _ in range(2)
        )
    shares = dict(zip(distinct, second[first.argmin()] / second, strict=True))
    return pd.Series({key: shares[candidate] for key, candidate in winners.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--seeds", type=int, default=2)
    options, table, repeats = parser.parse_args(), {}, 0
    for work in options.workloads:
        winners = {}
        for seed in range(options.seeds):
            for model in CHECKPOINTS:
                found, repeated = run(work, model, seed)
                winners, repeats = winners | found, repeats + repeated
        table[work] = shares_of_best(winners).groupby(level=[0, 1], sort=False).mean()
        progress(f"{work}: {table[work].round(2).tolist()}")
    table = pd.DataFrame(table).T
    table.loc["mean"] = table.mean()
    markdown(table.set_axis([f"{model}, {n}" for model, n in table], axis=1), 2)
    print(f"{repeats} trials repeated a source")


if __name__ == "__main__":
    main()

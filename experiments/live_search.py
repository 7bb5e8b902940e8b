"""Random search, the online model and the pretrained model, live on this CPU.

The machine drifts. So at each checkpoint a run's leaders meet in one heat, as they do in `tune`,
and at the end all those winners are timed in turns. The shipped dataset has neither workload.
"""

import argparse

import numpy as np
import pandas as pd

import cinnpy
from cinnpy.search.final import semi_finalists
from experiments.common import markdown

WORKLOADS = ["matmul:m=320,n=448,k=192", "conv2d:n=1,c=48,h=32,w=32,f=48,kh=3,kw=3,pad=1"]
CHECKPOINTS = {"random": (32, 128), "xgboost": (32,), "analytical": (32,), "pretrained-cpu": (32,)}


def leaders(measurer, work, model, seed):
    with cinnpy.Tuner(work, model=model, seed=seed) as tuner:
        for checkpoint in CHECKPOINTS[model]:
            while tuner.trials < checkpoint:
                batch = tuner.ask(32 if model == "random" else None)
                tuner.tell(batch, list(measurer.measure(batch)))
            best = [record.candidate for record in semi_finalists(tuner.ranking())]
            yield checkpoint, best[np.nanargmin([m.seconds for m in measurer.measure(best)])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--seeds", type=int, default=3)
    options, table = parser.parse_args(), {}
    with cinnpy.Measurer("cpu") as measurer:
        for work in options.workloads:
            found = {
                (model, trials, seed): candidate
                for seed in range(options.seeds)
                for model in CHECKPOINTS
                for trials, candidate in leaders(measurer, work, model, seed)
            }
            again = measurer.compare(list(found.values()), rounds=15)
            seconds = pd.Series([m.seconds for m in again], pd.MultiIndex.from_tuples(found))
            means = np.exp(np.log(seconds).groupby(level=[0, 1], sort=False).mean())
            table[work.partition(":")[0]] = means["random", 128] / means
    print("Speed, over that of random search's best at 128 trials; geometric mean of the seeds\n")
    markdown(pd.DataFrame(table).rename_axis(["model", "trials"]), 2)


if __name__ == "__main__":
    main()

"""Searches on fully measured spaces: ours, beside random search and a hill climber."""

import argparse

import numpy as np
import pandas as pd

import cinnpy
from cinnpy.search import SearchSettings
from experiments.common import markdown, progress

SPACES = {
    "convolution": ["a100", "a4000", "mi250x", "w6600"],
    "gemm": ["rtx2080ti", "rtx3090"],
}
TRIALS = 100
RANDOM_STARTS = 10


def hill_climb(data, seed):
    """After some random rows, try an untried row that differs least from the best so far."""
    rng, knobs = np.random.default_rng(seed), data.candidates.values
    seconds = np.nan_to_num(data.seconds, nan=np.inf)
    tried = list(rng.choice(len(data), RANDOM_STARTS, replace=False))
    while len(tried) < TRIALS:
        best = min(tried, key=lambda row: seconds[row])
        distance = (knobs != knobs[best]).sum(axis=1) + rng.random(len(data))  # Ties at random.
        distance[tried] = np.inf
        tried.append(distance.argmin())
    return seconds.min() / seconds[tried].min()


def searches(data, priors, seeds):
    alone = cinnpy.replay(data, TRIALS, seeds).summary()
    as_tune = cinnpy.replay(data, TRIALS, seeds, model="xgboost", settings=SearchSettings())
    return {
        "random": alone["random_share_of_optimum"],
        "hill climber": np.mean([hill_climb(data, seed) for seed in range(seeds)]),
        "tune's defaults": as_tune.share_of_optimum,
        "replay's defaults": alone["share_of_optimum"],
        "with priors": cinnpy.replay(data, TRIALS, seeds, priors).share_of_optimum,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds, rows = parser.parse_args().seeds, {}
    for kernel, gpus in SPACES.items():
        spaces = {gpu: cinnpy.load_dataset(f"hub-{kernel}-{gpu}") for gpu in gpus}
        for gpu, data in spaces.items():
            progress(f"{kernel} on {gpu}")
            priors = [prior for other, prior in spaces.items() if other != gpu]
            rows[f"{kernel}, {gpu}"] = searches(data, priors, seeds)
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    markdown(table.rename_axis("space"))


if __name__ == "__main__":
    main()

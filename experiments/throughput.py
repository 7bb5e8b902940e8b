"""Candidates sampled, given features and scored in a second, on one core, for an H100."""

import argparse
import os
import time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import cinnpy
from experiments.common import markdown, tvm

WORKLOADS = {
    "matmul1024": "matmul:m=1024,n=1024,k=1024",
    "conv2d": "conv2d:n=1,c=64,h=56,w=56,f=64,kh=3,kw=3,pad=1",
}
TVM_POPULATION = 128
TOLD = 64
BULK = 10_000


class Counting:
    """A model that counts the candidates which the search has it score."""

    def __init__(self, model):
        self.model, self.scored = model, 0
        self.update, self.uncertainty = model.update, model.uncertainty

    def predict(self, candidates):
        self.scored += len(candidates)
        return self.model.predict(candidates)


def search_rate(work, population, seed):
    """Inside one `ask`, with the model corrected by as many results as TVM's has."""
    model = Counting(cinnpy.load_model("pretrained-gpu"))
    settings = cinnpy.SearchSettings(population=population)
    with cinnpy.Tuner(work, "cuda:h100", model=model, seed=seed, settings=settings) as tuner:
        # Only the speed matters here, so the costs are random, as on TVM's side.
        told = tuner.ask(TOLD, eps=1)
        tuner.tell(told, np.random.default_rng(seed).lognormal(-6, 1, len(told)))
        tuner.ask(1)  # The model learns here, and TVM's learning is not timed either.
        model.scored, start = 0, time.perf_counter()
        tuner.ask(TOLD)
        return model.scored / (time.perf_counter() - start)


def bulk_rate(work, seed):
    """Sampling, features and the pretrained model alone."""
    model, space = cinnpy.load_model("pretrained-gpu"), cinnpy.search_space(work, "cuda:h100")
    model.predict(space.sample(100, seed))  # The sketches are lowered once, and kept.
    start = time.perf_counter()
    model.predict(space.sample(BULK, seed))
    return BULK / (time.perf_counter() - start)


def our_rates(seeds):
    with threadpool_limits(1):
        return [
            {
                "workload": name,
                "population 128": search_rate(work, TVM_POPULATION, seed),
                "our default": search_rate(work, cinnpy.SearchSettings().population, seed),
                "in bulk": bulk_rate(work, seed),
            }
            for name, work in WORKLOADS.items()
            for seed in seeds
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tvm-python", help="also run TVM, between two halves of our runs")
    parser.add_argument("--tvm-workloads", nargs="+", default=list(WORKLOADS))
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rates, theirs = our_rates(range(3)), None
    if options.tvm_python:
        theirs = tvm(options.tvm_python, "throughput", "--workloads", *options.tvm_workloads)
    rates += our_rates(range(3, 6))
    table = pd.DataFrame(rates).groupby("workload", sort=False).median()
    if theirs:
        table["TVM, population 128"] = pd.Series(theirs)
        table["ratio at 128"] = table["population 128"] / table["TVM, population 128"]
        table["ratio at our default"] = table["our default"] / table["TVM, population 128"]
    markdown(table, 1)


if __name__ == "__main__":
    main()

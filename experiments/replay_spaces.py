"""Searches of fully measured spaces through `tune_function`, beside other tuners' searches.

The peers need `pip install kernel_tuner optuna`. A peer pays nothing for a config that it has tried
before, or that breaks the space's constraints.
"""

import argparse
import contextlib
import io
import json
import math
import random
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import cinnpy
from experiments.common import markdown, progress

SPACES = [
    *(f"hub-convolution-{gpu}" for gpu in ("a100", "a4000", "mi250x", "w6600")),
    *(f"hub-gemm-{gpu}" for gpu in ("rtx2080ti", "rtx3090")),
]
TRIALS = 100
RANDOM_STARTS = 10
MOST_OPTUNA_ASKS = 600


class Measured:
    """A table as a user has a kernel: knobs, a constraint, and a function that gives a time."""

    def __init__(self, name):
        self.name, self.data = name, cinnpy.load_dataset(name)
        frame = self.data.knob_frame()
        self.knobs = {knob: sorted(set(frame[knob].tolist())) for knob in frame}
        self.times = dict(
            zip(
                map(tuple, frame.astype(object).to_numpy().tolist()), self.data.seconds, strict=True
            )
        )
        self.optimum = np.nanmin(self.data.seconds)

    def is_valid(self, config):
        return tuple(config[knob] for knob in self.knobs) in self.times

    def run(self, config):
        return self.times[tuple(config[knob] for knob in self.knobs)]


def ours(table, seed, **options):
    space = cinnpy.knob_space(table.name, table.knobs, [table.is_valid])
    return cinnpy.tune_function(table.run, space, TRIALS, seed=seed, **options).seconds


def ours_with_priors(table, seed):
    kernel = table.name.rpartition("-")[0]
    others = [measured(name) for name in SPACES if name.startswith(kernel) and name != table.name]
    return ours(table, seed, prior=[other.data for other in others])


def nearest_climber(table, seed):
    """After some random rows, an untried row that differs least from the best so far."""
    rng, knobs = np.random.default_rng(seed), table.data.candidates.values
    seconds = np.nan_to_num(table.data.seconds, nan=np.inf)
    tried = list(rng.choice(len(knobs), RANDOM_STARTS, replace=False))
    while len(tried) < TRIALS:
        best = min(tried, key=lambda row: seconds[row])
        distance = (knobs != knobs[best]).sum(axis=1) + rng.random(len(knobs))  # Ties at random.
        distance[tried] = np.inf
        tried.append(distance.argmin())
    return seconds[tried].min()


def optuna_tpe(table, seed):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, tried = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), {}
    while len(tried) < TRIALS and len(study.trials) < MOST_OPTUNA_ASKS:
        trial = study.ask()
        config = {k: v[trial.suggest_int(k, 0, len(v) - 1)] for k, v in table.knobs.items()}
        seconds = math.nan
        if table.is_valid(config):
            seconds = tried[tuple(config.values())] = table.run(config)
        study.tell(trial, math.inf if math.isnan(seconds) else seconds)
    return np.nanmin(list(tried.values()))


def kernel_tuner_genetic(table, seed):
    import kernel_tuner

    random.seed(seed)
    np.random.seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        results, _ = kernel_tuner.tune_kernel(
            "kernel", "__global__ void kernel() {}", 1, [], table.knobs,
            restrictions=table.is_valid, block_size_names=list(table.knobs)[:1], lang="CUDA",
            strategy="genetic_algorithm", strategy_options={"max_fevals": TRIALS},
            cache=str(_cache_file(table)), simulation_mode=True, quiet=True,
        )  # fmt: skip
    tried = {tuple(r[k] for k in table.knobs): table.run(r) for r in results if table.is_valid(r)}
    return np.nanmin(list(tried.values())[:TRIALS])


@cache
def _cache_file(table):
    """The table as Kernel Tuner's simulation reads it."""
    entries = {
        ",".join(map(str, row)): dict(zip(table.knobs, row, strict=True))
        | {"time": 1e3 * seconds if seconds > 0 else "RuntimeFailedConfig"}
        | dict.fromkeys(("compile_time", "verification_time", "benchmark_time"), 0)
        for row, seconds in table.times.items()
    }
    head = {"device_name": "table", "kernel_name": "kernel", "problem_size": 1, "objective": "time"}
    head |= {"tune_params_keys": list(table.knobs), "tune_params": table.knobs}
    file = Path(_scratch().name, f"{table.name}.json")
    file.write_text(json.dumps({**head, "cache": entries}))
    return file


_scratch = cache(tempfile.TemporaryDirectory)
measured = cache(Measured)
SEARCHES = {
    "cinnpy": ours,
    "priors": ours_with_priors,
    **{name: partial(ours, strategy=name) for name in ("climb", "anneal", "random")},
    "nearest": nearest_climber,
    "genetic": kernel_tuner_genetic,
    "tpe": optuna_tpe,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="*", default=SPACES, help="datasets of one task each")
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    parser.add_argument("--seeds", type=int, default=20)
    options, rows = parser.parse_args(), {}
    for table in map(measured, options.spaces):
        rows[table.name] = {
            name: np.mean([table.optimum / SEARCHES[name](table, n) for n in range(options.seeds)])
            for name in options.searches
        }
        progress(f"{table.name}: {rows[table.name]}")
    frame = pd.DataFrame(rows).T
    frame.loc["mean"] = frame.mean()
    markdown(frame.rename_axis("space"))


if __name__ == "__main__":
    main()

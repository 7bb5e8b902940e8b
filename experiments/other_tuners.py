"""Optuna's and Kernel Tuner's searches of a measured table; `pip install kernel_tuner optuna`.

Each returns the times of the distinct configs that it tried, in order. A peer pays nothing for a
config that it has tried before, or that breaks the space's constraints.
"""

import contextlib
import io
import json
import math
import random
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

MOST_OPTUNA_ASKS = 20  # For each trial.


class Measured:
    """A task as a user has a kernel: knobs, a constraint, and a function that gives a time."""

    def __init__(self, data):
        frame = data.knob_frame()
        self.knobs = {knob: sorted(set(frame[knob].tolist())) for knob in frame}
        self.times = dict(zip(map(tuple, frame.to_numpy().tolist()), data.seconds, strict=True))
        self.optimum = np.nanmin(data.seconds)

    def is_valid(self, config):
        return tuple(config[knob] for knob in self.knobs) in self.times

    def run(self, config):
        return self.times[tuple(config[knob] for knob in self.knobs)]


def optuna_tpe(table, trials, seed):
    """TPE sees each knob as an integer, which is the value's rank."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, tried = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), {}
    while len(tried) < trials and len(study.trials) < MOST_OPTUNA_ASKS * trials:
        trial = study.ask()
        config = {k: v[trial.suggest_int(k, 0, len(v) - 1)] for k, v in table.knobs.items()}
        seconds = math.nan
        if table.is_valid(config):
            seconds = tried[tuple(config.values())] = table.run(config)
        study.tell(trial, math.inf if math.isnan(seconds) else seconds)
    return list(tried.values())


def kernel_tuner(strategy, table, trials, seed):
    import kernel_tuner

    random.seed(seed)
    np.random.seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        results, _ = kernel_tuner.tune_kernel(
            "kernel", "__global__ void kernel() {}", 1, [], table.knobs,
            restrictions=table.is_valid, block_size_names=list(table.knobs)[:1], lang="CUDA",
            strategy=strategy, strategy_options={"max_fevals": trials},
            cache=str(_cache_file(table)), simulation_mode=True, quiet=True,
        )  # fmt: skip
    tried = {tuple(r[k] for k in table.knobs): table.run(r) for r in results if table.is_valid(r)}
    return list(tried.values())[:trials]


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
    file = Path(_scratch().name, f"{id(table)}.json")
    file.write_text(json.dumps({**head, "cache": entries}))
    return file


_scratch = cache(tempfile.TemporaryDirectory)

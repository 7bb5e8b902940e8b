"""Guided and random tile-config search against exhaustive search, on real timings.

Every config is measured once. Both cheaper searches then run against those times, and each
bucket's winners are timed again in turns, so that no winner profits from its own lucky timing.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

import cinnpy
from cinnpy import tile_config as tiles
from cinnpy.models.registry import default_model
from cinnpy.tile_config.guide import BucketGuide
from cinnpy.tile_config.searcher import FINALISTS, Problem, explore, ranked
from experiments.common import markdown

SEEDS = 3


def look_up(table, configs):
    return np.array([next(s for c, s in table if c == config) for config in configs], float)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--store", help="keep the exhaustive search here")
    options, timing = parser.parse_args(), cinnpy.Timing(budget=0.02)
    goal, buckets = tiles.Objective("layer_norm", most_shapes=4), tiles.grid((2, 1023), (2, 1023))
    store = tiles.search(
        goal, buckets, options.target, store=options.store, strategy="exhaustive", timing=timing
    )
    rows = {}
    with cinnpy.Measurer(options.target, timing) as measurer:
        target = measurer.target
        guides = {("guided", s): BucketGuide(default_model(target)) for s in range(SEEDS)} | {
            ("random", s): None for s in range(SEEDS)
        }
        for where in buckets:
            problem = Problem(
                [goal],
                where,
                target,
                tiles.valid_configs(where[0].low, where[1].low, target.is_gpu),
            )
            table, budget = store.trials[problem.key], len(problem.configs) // 4
            finalists = {("exhaustive", 0): ranked(problem, table)[:FINALISTS]}
            for (name, seed), guide in guides.items():
                list(explore(problem, trials := [], partial(look_up, table), budget, guide, seed))
                finalists[name, seed] = ranked(problem, trials)[:FINALISTS]
            configs = [
                c for c in problem.configs.values() if any(c in each for each in finalists.values())
            ]
            heat, final = (
                list(zip(configs, problem.score(measurer, configs, in_turns=True), strict=True))
                for _ in range(2)
            )
            times = pd.Series(
                {
                    run: look_up(final, each)[look_up(heat, each).argmin()]
                    for run, each in finalists.items()
                }
            )
            ratios = times.groupby(level=0).mean() / times["exhaustive", 0]
            rows[" x ".join(map(str, where))] = {
                "guided": ratios["guided"],
                "random": ratios["random"],
                "median config": np.nanmedian(look_up(table, problem.configs.values()))
                / look_up(table, finalists["exhaustive", 0])[0],
            }
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print(
        f"Time of the winner, over exhaustive search's, with {budget} of "
        f"{len(problem.configs)} configs measured\n"
    )
    markdown(table.rename_axis("rows x cols"))


if __name__ == "__main__":
    main()

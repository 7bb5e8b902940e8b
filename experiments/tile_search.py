"""Guided and random tile-config search against exhaustive search, all run for real.

Each bucket's winners are then timed again in turns, so that none profits from a lucky timing.
"""

import argparse

import numpy as np
import pandas as pd

import cinnpy
from cinnpy import tile_config as tiles
from cinnpy.space.knobs import space_of_configs
from cinnpy.tile_config.scoring import BucketRunner, terms_of
from experiments.common import markdown

RUNS = [("exhaustive", 0), *((name, seed) for seed in range(2) for name in ("guided", "random"))]
HEATS = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--store", help="keep the exhaustive search here")
    options = parser.parse_args()
    goal, buckets = tiles.Objective("layer_norm", most_shapes=4), tiles.grid((2, 1023), (2, 1023))
    stores = {
        (name, seed): tiles.search(
            goal,
            buckets,
            options.target,
            store=options.store if name == "exhaustive" else None,
            strategy=name,
            seed=seed,
        )
        for name, seed in RUNS
    }
    rows = {}
    with cinnpy.Measurer(options.target) as measurer:
        for where in buckets:
            winners = [store.lookup(where[0].low, where[1].low).config for store in stores.values()]
            runner = BucketRunner(measurer, terms_of([goal], where))
            space = space_of_configs("winners", measurer.target.key, winners)
            candidates = list(map(space.candidate, winners))
            heats = np.array(
                [[m.seconds for m in runner.measure(candidates)] for _ in range(HEATS)]
            )
            ratios = pd.Series(np.median(heats / heats[:, :1], axis=0), [name for name, _ in RUNS])
            everything = [s for _, s in stores[RUNS[0]].trials[runner.key] if s]
            rows[" x ".join(map(str, where))] = {
                "guided": ratios["guided"].mean(),
                "random": ratios["random"].mean(),
                "median config": np.median(everything) / min(everything),
            }
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print({run: sum(map(len, store.trials.values())) for run, store in stores.items()}, "trials\n")
    markdown(table.rename_axis("rows x cols"), 2)


if __name__ == "__main__":
    main()

"""How well the timer repeats: 30 random candidates, timed again and again."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import cinnpy
from experiments.common import markdown

PAIRS = 10


def main():
    rows, space = {}, cinnpy.search_space("matmul:m=512,n=512,k=512")
    for seed in range(3):
        candidates = space.sample(30, seed)
        with cinnpy.Measurer("cpu") as measurer:
            runs = np.array(
                [[m.seconds for m in measurer.measure(candidates)] for _ in range(PAIRS + 1)]
            )
        correlations = [spearmanr(first, second).statistic for first, second in pairwise(runs)]
        rows[seed] = {
            "mean rank correlation": np.mean(correlations),
            "the worst": min(correlations),
            "median difference in time": np.median(np.abs(runs[1:] / runs[:-1] - 1)),
        }
    markdown(pd.DataFrame(rows).T.rename_axis("seed"))


if __name__ == "__main__":
    main()

"""How well the timer repeats: 30 random candidates, timed twice, several times over."""

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import cinnpy
from experiments.common import markdown


def main():
    rows, space = {}, cinnpy.search_space("matmul:m=512,n=512,k=512")
    for seed in range(3):
        candidates = space.sample(30, seed)
        with cinnpy.Measurer("cpu") as measurer:
            first, second = (
                np.array([m.seconds for m in measurer.measure(candidates)]) for _ in range(2)
            )
        rows[seed] = {
            "rank correlation": spearmanr(first, second).statistic,
            "median difference": np.median(np.abs(first / second - 1)),
            "slowest over fastest": first.max() / first.min(),
        }
    markdown(pd.DataFrame(rows).T.rename_axis("seed"))


if __name__ == "__main__":
    main()

"""Microseconds for a call from Python of a kernel that has next to nothing to do."""

import timeit

import numpy as np
import pandas as pd
import torch

import cinnpy
from experiments.common import markdown

CALLS, ROUNDS = 2000, 50


def main():
    kernel = cinnpy.tune("add:shape=64", "cpu:1", trials=0).kernel
    a, b, c = np.ones((3, 64), "float32")
    x, y, z = torch.ones(3, 64)
    calls = {
        "kernel(a, b)": lambda: kernel(a, b),
        "kernel(a, b, out=c)": lambda: kernel(a, b, out=c),
        "on tensors": lambda: kernel(x, y),
        "on tensors, with out": lambda: kernel(x, y, out=z),
        "np.add": lambda: np.add(a, b),
        "torch.add": lambda: torch.add(x, y),
    }
    rounds = [{k: timeit.timeit(f, number=CALLS) for k, f in calls.items()} for _ in range(ROUNDS)]
    microseconds = pd.DataFrame(rounds).median() / CALLS * 1e6
    markdown(microseconds.rename("us").rename_axis("call").to_frame(), 1)


if __name__ == "__main__":
    main()

"""The wall-clock time of `tune`, against that of another checkout, in turns.

Both measure the same random candidates, so the ratio shows what building and checking cost.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

from experiments.common import markdown, progress

WORKLOADS = [
    "matmul:m=512,n=512,k=512",
    "conv2d:n=1,c=32,h=28,w=28,f=32,kh=3,kw=3,pad=1",
    "softmax:rows=2048,cols=1024",
    "rms_norm:rows=1..2048,cols=1..1024",
]
TIMED = """
import sys, time, cinnpy
start = time.perf_counter()
cinnpy.tune(sys.argv[1], "cpu", trials=64, model="random")
print(time.perf_counter() - start)
"""


def seconds_to_tune(checkout, work):
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    command = [sys.executable, "-c", TIMED, work]
    return float(subprocess.check_output(command, cwd=checkout, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout of another commit")
    parser.add_argument("--rounds", type=int, default=2)
    options, rows = parser.parse_args(), []
    checkouts = {"other s": options.other.resolve(), "this s": Path(__file__).parents[1]}
    for work in WORKLOADS * options.rounds:
        times = {name: seconds_to_tune(path, work) for name, path in checkouts.items()}
        progress(f"{work}: {times}")
        rows.append({"workload": work, **times})
    table = pd.DataFrame(rows).groupby("workload", sort=False).mean()
    table.loc["all"] = table.sum()
    markdown(table.assign(ratio=table["this s"] / table["other s"]), 2)


if __name__ == "__main__":
    main()

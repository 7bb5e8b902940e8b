"""Measure `cpu-spaces` or `cpu-matmul-space` on this CPU, so that searches can be replayed.

A shared machine drifts between fast and slow spells. So everything is built first, and then timed
in several rounds. Each round takes the workloads in turn, and shuffles each one's candidates anew.
A candidate's time is the lower quartile of its rounds, which fell at unrelated moments of the run.
"""

import argparse
import uuid
from concurrent.futures import wait
from dataclasses import replace

import numpy as np

import cinnpy
from cinnpy.measure.timing import typical
from cinnpy.space.space import listed_space
from experiments.common import progress, ship

# No other shipped dataset has any of these shapes.
WORKLOADS = (
    "matmul:m=160,n=224,k=192",
    "matmul:m=24,n=640,k=384",
    "linear:m=96,n=384,k=256",
    "matmul_bias_relu:m=144,n=288,k=144",
    "batch_matmul:batch=8,m=80,n=80,k=48",
    "conv2d:n=1,c=24,h=30,w=30,f=48,kh=3,kw=3,pad=1",
    "conv2d:n=1,c=96,h=20,w=20,f=160,kh=1,kw=1",
    "conv2d:n=1,c=3,h=80,w=80,f=32,kh=5,kw=5,stride=2,pad=2",
    "conv2d_bias_relu:n=2,c=48,h=10,w=10,f=64,kh=3,kw=3,pad=1",
    "depthwise_conv2d:n=1,c=144,h=36,w=36,kh=3,kw=3,pad=1",
    "max_pool2d:n=1,c=48,h=60,w=60,kh=3,kw=3,stride=2,pad=1",
    "softmax:rows=300,cols=1000",
)
SOURCES = 500  # Of each workload.
WHOLE_WORKLOAD = "matmul:m=128,n=128,k=128"
LARGEST_SKETCH = 5000  # Candidates. The tilings with more levels have tens of thousands.
ROUNDS = 7
TIMING = cinnpy.Timing(budget=0.002)


def distinct_sources(work):
    """The first candidates that random search would draw, less those that repeat a source."""
    first_with = {}
    for candidate in cinnpy.search_space(work).sample(20 * SOURCES, seed=0).distinct():
        first_with.setdefault(candidate.source(), candidate)
        if len(first_with) == SOURCES:
            return list(first_with.values())
    raise SystemExit(f"{work} has only {len(first_with)} distinct sources")


def everything(work):
    """All the candidates of the workload's small sketches, in random order."""
    space = cinnpy.search_space(work)
    found = space.sample(LARGEST_SKETCH * 4 * len(space.sketches), seed=0).distinct()
    sizes = np.bincount(found.which)
    small = found[sizes[found.which] <= LARGEST_SKETCH]
    return list(listed_space(small).sample(len(small), seed=0))


SPACES = {
    "cpu-spaces": lambda: [distinct_sources(work) for work in WORKLOADS],
    "cpu-matmul-space": lambda: [everything(WHOLE_WORKLOAD)],
}


def timed_in_rounds(measurer, spaces):
    """Return a dataset of these lists of candidates, each in its own order."""
    rng = np.random.default_rng(0)
    rounds = {candidate: [] for space in spaces for candidate in space}
    for number in range(1, ROUNDS + 1):
        for space in spaces:
            shuffled = [space[place] for place in rng.permutation(len(space))]
            for candidate, result in zip(shuffled, measurer.measure(shuffled), strict=True):
                rounds[candidate].append(result)
        progress(f"round {number} of {ROUNDS}")
    run = uuid.uuid4().hex[:12]
    return cinnpy.Dataset.of(
        cinnpy.Record(candidate, lower_quartile(rounds[candidate]), "random", run, trial)
        for space in spaces
        for trial, candidate in enumerate(space, 1)
    )


def lower_quartile(results):
    """One measurement for a candidate's rounds. It keeps each round's time."""
    if failures := [result for result in results if not result.ok]:
        return failures[0]
    times = tuple(result.seconds for result in results)
    method = f"{results[0].method}, lower quartile of {len(times)} shuffled rounds"
    return replace(results[0], seconds=typical(times), timings=times, method=method, heat="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SPACES)
    options = parser.parse_args()
    spaces = SPACES[options.name]()
    with cinnpy.Measurer("cpu", TIMING) as measurer:
        # The measurer keeps a binary for as long as its future is held.
        builds = [measurer.start_build(candidate) for space in spaces for candidate in space]
        progress(f"building {len(builds)} candidates")
        wait(builds)
        data = timed_in_rounds(measurer, spaces)
    ship(data, options.name)


if __name__ == "__main__":
    main()

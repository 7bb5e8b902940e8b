"""Time every candidate of a small space on this CPU, so that searches can be studied offline."""

import argparse
import uuid

import numpy as np

import cinnpy
from cinnpy.measure.runner import pooled
from cinnpy.space.space import listed_space
from experiments.common import progress

WORKLOAD = "matmul:m=128,n=128,k=128"
LARGEST_SKETCH = 5000  # Candidates. The tilings with more levels have tens of thousands.
GROUP, ROUNDS = 256, 3  # The measurer keeps a group's binaries for all of its rounds.


def everything(work):
    """All the candidates of the workload's small sketches, in random order."""
    space = cinnpy.search_space(work)
    found = space.sample(LARGEST_SKETCH * 4 * len(space.sketches), seed=0).distinct()
    sizes = np.bincount(found.which)
    small = found[sizes[found.which] <= LARGEST_SKETCH]
    return listed_space(small).sample(len(small), seed=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default=WORKLOAD)
    parser.add_argument("--output", default="datasets/cpu-matmul-space.parquet")
    options = parser.parse_args()
    candidates, run, records = everything(options.workload), uuid.uuid4().hex[:12], []
    with cinnpy.Measurer("cpu", cinnpy.Timing(budget=0.005)) as measurer:
        for start in range(0, len(candidates), GROUP):
            group = candidates[start : start + GROUP]
            rounds = [list(measurer.measure(group)) for _ in range(ROUNDS)]
            for candidate, result in zip(
                group, pooled(list(zip(*rounds, strict=True))), strict=True
            ):
                records.append(cinnpy.Record(candidate, result, "random", run, len(records) + 1))
            progress(f"{len(records)} of {len(candidates)}")
    cinnpy.Dataset.of(records).save(options.output)


if __name__ == "__main__":
    main()

"""Random programs under random schedules, on the CPU and in the emulator, against NumPy."""

import argparse
import sys
import traceback

from loky import get_reusable_executor

from experiments.common import progress
from tests.fuzzing import WAYS, fuzz

BATCH = 1  # Programs for one job.
EACH_WAY = 10
PER_PROGRAM = EACH_WAY * len(WAYS)


def faults_of(seeds):
    """A line for each schedule that is wrong, does not compile, or raises."""
    faults = []
    for seed in seeds:
        for target, way in WAYS:
            try:
                fuzz(seed, target, way, EACH_WAY)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1].name
                text = " ".join(str(error).split())[:300]
                faults.append(
                    f"seed {seed}, {target}, {way}: {type(error).__name__} in {place}: {text}"
                )
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.schedules // PER_PROGRAM)
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    faults = 0
    for batch, found in zip(
        batches, get_reusable_executor(options.workers).map(faults_of, batches), strict=True
    ):
        progress(f"up to seed {batch[-1]}")
        faults += len(found)
        for line in found:
            print(line, flush=True)
    print(f"{len(seeds) * PER_PROGRAM} schedules of {len(seeds)} programs: {faults} faults")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()

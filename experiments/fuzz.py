"""Random programs under random schedules, on the CPU and in the emulator, against NumPy."""

import argparse
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

from loky import BrokenProcessPool, ProcessPoolExecutor

from cinnpy.targets.host import usable_cores
from experiments.common import progress
from tests.fuzzing import WAYS, fuzz

EACH_WAY = 10
PER_PROGRAM = EACH_WAY * len(WAYS)
# Every core has a process, so a thread that spins only holds the others up.
ONE_CORE = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}

own = threading.local()


def faults_of(seed):
    """Return a line for each way in which this program is wrong, does not compile, or raises."""
    faults = []
    for target, way in WAYS:
        try:
            fuzz(seed, target, way, EACH_WAY)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            text = " ".join(str(error).split())[:300]
            kind = type(error).__name__
            faults.append(f"seed {seed}, {target}, {way}: {kind} in {place}: {text}")
    return faults


def faults_or_crash(seed):
    """Fuzz one program in this thread's own process, since a read outside an array kills it."""
    if not hasattr(own, "process"):
        own.process = ProcessPoolExecutor(1, env=ONE_CORE)
    try:
        return own.process.submit(faults_of, seed).result()
    except BrokenProcessPool:
        del own.process
        return [f"seed {seed}: the process crashed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=usable_cores())
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.schedules // PER_PROGRAM)
    faults = 0
    with ThreadPoolExecutor(options.workers) as threads:
        for seed, found in zip(seeds, threads.map(faults_or_crash, seeds), strict=True):
            progress(f"up to seed {seed}")
            faults += len(found)
            for line in found:
                print(line, flush=True)
    print(f"{len(seeds) * PER_PROGRAM} schedules of {len(seeds)} programs: {faults} faults")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()

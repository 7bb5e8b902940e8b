"""Time and peak memory of loading, features and training, as copies of the V100 runs pile up.

Each copy counts as tasks of its own. They repeat real records, so the model is thrown away.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import cinnpy
from cinnpy.features.extraction import kernels_of
from cinnpy.models.examples import Examples
from cinnpy.models.formula import Formula
from cinnpy.models.learner import Learner
from experiments.common import markdown


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def write_copies(file, copies):
    cinnpy.Dataset.concat([cinnpy.load_dataset("roller-v100")] * copies).save(file)


def measure(file, copies):
    start = time.perf_counter()
    data = cinnpy.load_dataset(file)
    loaded = time.perf_counter()
    model = cinnpy.FeatureModel()
    kernels = kernels_of(data.candidates)  # Unlike a dataset's, their features are never cached.
    frame, baselines = model.frame(kernels.each), Formula.of(kernels.each).baseline
    described, before_training = time.perf_counter(), peak_gigabytes()
    copy = np.arange(len(data)) // (len(data) // copies)
    tasks = pd.factorize(data.tasks)[0] * copies + copy
    examples = Examples.of(baselines, kernels, data.seconds, tasks)
    Learner.fit(frame, examples, model.estimator, model.perceptrons, model.seed)
    return len(data), {
        "loading s": loaded - start,
        "features s": described - loaded,
        "training s": time.perf_counter() - described,
        "GB before training": before_training,
        "GB": peak_gigabytes(),
    }


def in_a_new_process(function, *arguments):
    """A process's peak memory never falls."""
    with ProcessPoolExecutor(1) as fresh:
        return fresh.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 13])
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "copies.parquet")
        for copies in parser.parse_args().copies:
            in_a_new_process(write_copies, file, copies)
            records, rows[records] = in_a_new_process(measure, file, copies)
    markdown(pd.DataFrame(rows).T.rename_axis("records"), 1)


if __name__ == "__main__":
    main()

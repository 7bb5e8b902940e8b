"""TVM's own 164 features for Ansor's tiled convolutions and matmuls, from the records alone.

TVM rebuilds each record as a schedule, at some 30 a second, so the results are kept in a folder.
"""

import json
from collections import defaultdict

import numpy as np
import pandas as pd

from experiments.common import tvm

MOST_STORES = 4  # Two copies to shared memory, the sum, and the write-back.
STORE_FEATURES = 164


def tvm_frame(data, python, folder):
    """A row for each record, with the features of its stores side by side."""
    folder.mkdir(parents=True, exist_ok=True)
    matrix = np.zeros((len(data), MOST_STORES * STORE_FEATURES), np.float32)
    jobs = {}
    for key in dict.fromkeys(data.workloads):
        jobs[folder / f"{key}.json"] = data.workloads == key
    for job, rows in jobs.items():
        text = json.dumps(describe(data.candidates[rows]))
        if not job.exists() or job.read_text() != text:
            job.with_suffix(".npz").unlink(missing_ok=True)
            job.write_text(text)
    if missing := [job for job in jobs if not job.with_suffix(".npz").exists()]:
        tvm(python, "features", *missing)
    for job, rows in jobs.items():
        with np.load(job.with_suffix(".npz")) as saved:
            matrix[rows] = saved["features"].reshape(rows.sum(), -1)
    return pd.DataFrame(matrix).add_prefix("tvm")


def describe(candidates):
    """One workload's records, as tvm_peer.py takes them."""
    work = candidates[0].sketch.workload
    sizes = dict(item.split("=") for item in work.name.partition(":")[2].split(","))
    shapes = [[extent.value for extent in tensor.shape] for tensor in work.inputs]
    return {
        "workload": [work.operator, shapes, int(sizes.get("stride", 1)), int(sizes.get("pad", 0))],
        "records": [splits_and_unroll(candidate.knobs) for candidate in candidates],
    }


def splits_and_unroll(knobs):
    """An imported record's knobs are called splitSTEP.POSITION and unrollSTEP, in step order."""
    splits, unroll = defaultdict(list), 0
    for name, value in knobs.items():
        if name.startswith("split"):
            splits[name.partition(".")[0]].append(value)
        else:
            unroll = value
    return list(splits.values()), unroll

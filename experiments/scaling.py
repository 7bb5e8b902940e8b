"""Time and peak memory of import, features and training, as copies of a folder of logs pile up.

The copies repeat real records, so the model that comes out is thrown away.
"""

import argparse
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

import cinnpy
from experiments.common import markdown


def measure(logs, device, copies):
    marks = [time.perf_counter()]

    def peak():
        marks.append(time.perf_counter())
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    with tempfile.TemporaryDirectory() as folder:
        for copy in range(copies):
            shutil.copytree(logs, Path(folder, str(copy)), copy_function=shutil.copyfile)
        marks[0] = time.perf_counter()
        data = cinnpy.import_ansor(folder, device).dataset
    peak()
    model = cinnpy.FeatureModel()
    frame = model.frame(data)
    before_training = peak()
    model.fit_frame(frame, data.seconds, data.tasks)
    gigabytes = peak()
    steps = {
        f"{name} s": b - a
        for name, a, b in zip(("import", "features", "training"), marks, marks[1:], strict=False)
    }
    return len(data), steps | {"GB before training": before_training, "GB": gigabytes}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--device", default="v100")
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 13])
    options, rows = parser.parse_args(), {}
    for copies in options.copies:
        with ProcessPoolExecutor(1) as fresh:  # A process's peak memory never falls.
            records, rows[records] = fresh.submit(
                measure, options.logs, options.device, copies
            ).result()
    markdown(pd.DataFrame(rows).T.rename_axis("records"), 1)


if __name__ == "__main__":
    main()

"""Train a cost model: print its tables on held-out workloads, and save it with a plot.

With no data, it trains one model on all the runs that ship: a V100's, an A100's and a CPU's.
"""

import argparse
import sys
import time
from functools import partial
from itertools import zip_longest
from pathlib import Path

from loky import ProcessPoolExecutor
from matplotlib.figure import Figure

import cinnpy
from cinnpy import plots
from cinnpy.files import check_output
from cinnpy.models.storage import MODEL_FILE
from cinnpy.targets.host import usable_cores

SHIPPED_FOLDS = {"roller-v100": "roller", "mmperf-sm80": 5, "cpu": 5}
MODELS = ["xgboost", "common-knobs", "analytical", "cinn"]


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help="datasets, or folders of logs")
    parser.add_argument(
        "--device", help="what measured the logs, if the folder's name does not say"
    )
    parser.add_argument("--folds", help="their number, or a file of logs and their folds")
    parser.add_argument("--output", type=Path, default=Path("build"), help="a folder")
    return parser.parse_args(arguments)


def report(start, text):
    sys.stderr.write(f"[{time.time() - start:3.0f} s] {text}\n")


def held_out_table(sources, folds, device, picture, say):
    """Return one dataset's table as text. With a `picture`, also plot its predictions there."""
    title = ", ".join(sources)
    say(f"loading {title}, and extracting its features")
    data = cinnpy.load_dataset(sources, device)
    evaluation = cinnpy.evaluate(data, MODELS, folds=folds, report=lambda x: say(f"{title}: {x}"))
    if picture:
        figure = Figure(figsize=(6, 4.2), layout="constrained")
        plots.predicted_against_measured(evaluation, ax=figure.subplots())
        plots.save(figure, picture)
    return f"\n{title} ({', '.join(data.to_frame()['device'].unique())}): {evaluation}\n"


def train_on_all(sources, device, model, say):
    data = cinnpy.load_dataset(sources, device)
    say(f"training the model to save, on all {len(data)} records")
    cinnpy.FeatureModel().fit(data).save(model)


def main(arguments=None):
    options, say = parse(arguments), partial(report, time.time())
    options.output.mkdir(parents=True, exist_ok=True)
    model = check_output(options.output / "model.ubj", MODEL_FILE)
    picture = options.output / "predicted_against_measured.png"
    check_output(picture, plots.picture_kind(picture))

    if options.data:
        print(held_out_table(options.data, options.folds or 5, options.device, picture, say))
        train_on_all(options.data, options.device, model, say)
    else:
        # Extracting features holds Python's lock, so each dataset gets a process of its own.
        workers = min(usable_cores(), len(SHIPPED_FOLDS))
        threads = str(usable_cores() // workers)
        limits = {"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": "1"}
        with ProcessPoolExecutor(workers, env=limits) as pool:
            tables = [
                pool.submit(held_out_table, [name], options.folds or folds, None, plot, say)
                for (name, folds), plot in zip_longest(SHIPPED_FOLDS.items(), [picture])
            ]
            saved = pool.submit(train_on_all, list(SHIPPED_FOLDS), None, model, say)
            for table in tables:
                print(table.result(), flush=True)
            saved.result()
    print(f"saved {model} and {picture}")


if __name__ == "__main__":
    try:
        main()
    except (cinnpy.CinnpyError, OSError) as error:
        sys.exit(f"error: {error}")

"""Train a cost model: print its tables on held-out workloads, and save it with a plot.

With no data, it trains one model on all the runs that ship: a V100's, an A100's and a CPU's.
"""

import argparse
import sys
import time
from pathlib import Path

from matplotlib.figure import Figure

import cinnpy
from cinnpy import plots
from cinnpy.files import check_output
from cinnpy.models.storage import MODEL_FILE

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


def main(arguments=None):
    options, start = parse(arguments), time.monotonic()

    def report(text):
        sys.stderr.write(f"[{time.monotonic() - start:3.0f} s] {text}\n")

    options.output.mkdir(parents=True, exist_ok=True)
    model = check_output(options.output / "model.ubj", MODEL_FILE)
    picture = options.output / "predicted_against_measured.png"
    check_output(picture, plots.picture_kind(picture))

    datasets, evaluations = [], []
    for sources in [options.data] if options.data else [[name] for name in SHIPPED_FOLDS]:
        title = ", ".join(sources)
        report(f"loading {title}, and extracting its features")
        data = cinnpy.load_dataset(sources, options.device)
        folds = options.folds or (5 if options.data else SHIPPED_FOLDS[title])
        evaluation = cinnpy.evaluate(data, MODELS, folds=folds, report=report)
        devices = ", ".join(data.to_frame()["device"].unique())
        print(f"\n{title} ({devices}): {evaluation}\n", flush=True)
        datasets.append(data)
        evaluations.append(evaluation)

    everything = cinnpy.Dataset.concat(datasets)
    report(f"training the model to save, on all {len(everything)} records")
    cinnpy.FeatureModel().fit(everything).save(model)
    figure = Figure(figsize=(6, 4.2), layout="constrained")
    plots.predicted_against_measured(evaluations[0], ax=figure.subplots())
    plots.save(figure, picture)
    print(f"saved {model} and {picture}")


if __name__ == "__main__":
    try:
        main()
    except (cinnpy.CinnpyError, OSError) as error:
        sys.exit(f"error: {error}")

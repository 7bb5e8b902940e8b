"""Train a cost model: print its table on held-out workloads, and save it with a plot."""

import argparse
import sys
from pathlib import Path

from matplotlib.figure import Figure

import cinnpy
from cinnpy import plots


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=["cpu"], help="datasets, or folders of logs")
    parser.add_argument(
        "--device", help="what measured the logs, if the folder's name does not say"
    )
    parser.add_argument("--folds", default=5, help="a file of logs and their folds")
    parser.add_argument("--output", type=Path, default=Path("build"), help="a folder")
    options = parser.parse_args(arguments)

    data = cinnpy.load_dataset(options.data, options.device)
    print(data, file=sys.stderr)
    evaluation = cinnpy.evaluate(data, ["xgboost", "analytical", "cinn"], folds=options.folds)
    print(evaluation)

    options.output.mkdir(parents=True, exist_ok=True)
    model, picture = options.output / "model.ubj", options.output / "predicted_against_measured.png"
    cinnpy.FeatureModel().fit(data).save(model)
    figure = Figure(figsize=(6, 4.2), layout="constrained")
    plots.predicted_against_measured(evaluation, ax=figure.subplots())
    figure.savefig(picture, dpi=130)
    print(f"saved {model} and {picture}")


if __name__ == "__main__":
    try:
        main()
    except (cinnpy.CinnpyError, OSError) as error:
        sys.exit(f"error: {error}")

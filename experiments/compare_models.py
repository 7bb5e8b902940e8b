"""Models and feature sets on the V100's 64 convolutions and matmuls, held out in five folds."""

import argparse
from pathlib import Path

import numpy as np

import cinnpy
from cinnpy.evaluation.metrics import RANKING_METRICS
from cinnpy.evaluation.splits import TRAINING_ONLY, assign_folds
from experiments.common import markdown, progress
from experiments.tvm_features import tvm_frame

BASELINES = ["common-knobs", "analytical", "cinn"]
METRICS = [*RANKING_METRICS, "clear pairwise"]


def show(evaluation, first=None):
    """The means, and each row's paired intervals against the first row."""
    table, first = evaluation.means[METRICS], first or next(iter(evaluation.scores))
    for metric in ("pairwise", "cold top-1"):
        leads = evaluation.against(first).xs(metric, level="metric")
        table[f"{metric}, lead"] = leads.apply("{0.low:+.3f} to {0.high:+.3f}".format, axis=1)
    print(evaluation.caption, "\n")
    markdown(table)


def models(data, options):
    rows = {
        "default": "xgboost",
        "trees alone": cinnpy.FeatureModel(perceptrons=0),
        "XGBRanker": "xgboost-ranking",
        "CINN's features": cinnpy.FeatureModel("cinn"),
    }
    evaluation = evaluate(data, rows | {name: name for name in BASELINES}, options)
    show(evaluation)
    shown = ["default", "common-knobs", "random"]
    markdown(evaluation.means.drop(columns=METRICS).loc[[*shown, "analytical"]])
    by_operator = evaluation.by("operator")[["workloads", *METRICS]]
    markdown(by_operator[by_operator.index.isin(shown, level="model")])


def neural(data, options):
    """It needs PyTorch. The ensemble's score is the mean of two log times."""
    rows = {"default": "xgboost", "network": "network", "tenset-mlp": "tenset-mlp"}
    found = evaluate(data, rows, options)
    runs = {name: found.runs[name] for name in rows}
    runs["default and network"] = list(np.mean([runs["default"], runs["network"]], axis=0))
    show(cinnpy.Evaluation.of(found.data, runs))


def families(data, options):
    show(evaluate(data, ["xgboost", "common-knobs"], options, hold_out="family"))


def curve(data, options):
    sizes = [300, 1000, 3000, 10_000, 30_000]
    show(evaluate(data, "xgboost", options, train_sizes=sizes), "xgboost, 30000 records")
    show(evaluate(data, "common-knobs", options))


def ablation(data, options):
    groups = cinnpy.describe_features()["group"]
    rows = {"all": cinnpy.FeatureModel()}
    for group in groups.unique():
        rows[f"without {group}"] = cinnpy.FeatureModel(columns=list(groups.index[groups != group]))
    show(evaluate(data, rows | {"common-knobs": "common-knobs"}, options))


def tvm(data, options):
    """TVM describes only the ok records of the 64 workloads, so every row trains on just those."""
    if not options.tvm_python:
        raise SystemExit("this table needs --tvm-python")
    data = data[assign_folds(data, "roller") != TRAINING_ONLY].ok
    theirs = tvm_frame(data, options.tvm_python, Path("build/tvm-features"))
    features = {"cinnpy's features": "full", "TVM's features": theirs}
    show(evaluate(data, ["xgboost", "common-knobs"], options, features=features))


def evaluate(data, rows, options, **arguments):
    return cinnpy.evaluate(
        data, rows, folds="roller", seeds=options.seeds, report=progress, **arguments
    )


TABLES = {table.__name__: table for table in (models, neural, families, curve, ablation, tvm)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=list(TABLES), nargs="?", default="models")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tvm-python", help="a Python that has TVM; see tvm_peer.py")
    options = parser.parse_args()
    TABLES[options.table](cinnpy.load_dataset("roller-v100"), options)


if __name__ == "__main__":
    main()

"""Transfer to workloads, GPUs and operators that the model has never seen."""

import argparse
import copy
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import cinnpy
from cinnpy.evaluation.intervals import after_results
from cinnpy.evaluation.metrics import RANKING_METRICS
from cinnpy.evaluation.splits import assign_folds
from cinnpy.features.extraction import WithFeatures
from experiments.common import markdown, progress

DATASETS = ["roller-v100", "roller-k80", "roller-mi50", "mmperf-sm80"]
HARD = ["conv2d", "depthwise_conv2d", "matmul"]
TOLD = (0, 1, 8, 32, 128)
SIZES = (100, 1000, 10_000)
BRIEF = ["top-1", "pairwise", "cold pairwise", "seconds error"]


def where(data, column, values):
    return data.to_frame()[column].isin(values).to_numpy()


def hard(data):
    return data[where(data, "operator", HARD)]


def frozen(models, test):
    return cinnpy.evaluate(None, models, test=test).means


def seconds_row(models_and_tests):
    """Errors and coverage as results come in, in random order and in the log's own."""
    row = {}
    for order, in_order in (("random", False), ("the log's", True)):
        tables = [after_results(*pair, TOLD, in_order=in_order) for pair in models_and_tests]
        means = pd.concat(tables).groupby("told").mean()
        row[order] = {f"error, {count}": means.loc[count, "seconds error"] for count in TOLD}
        row[order] |= {f"coverage, {count}": means.loc[count, 0.9] for count in (0, 32)}
        row[order] |= {f"{name}, 32": means.loc[32, name] for name in ("top-1", "pairwise")}
    return pd.DataFrame(row).T


def known_gpu(data, options):
    """The V100's own folds, and the calibration plot for one of them."""
    data = data[where(data, "device", ["cuda:v100"])]
    fold = assign_folds(data, "roller")
    pairs = [(cinnpy.FeatureModel().fit(data[fold != n]), data[fold == n]) for n in range(5)]
    markdown(seconds_row(pairs).rename_axis("order"), 2)
    figure = Figure(figsize=(4.6, 4.4), layout="constrained")
    cinnpy.plots.calibration(*pairs[0], ax=figure.subplots())
    options.output.mkdir(parents=True, exist_ok=True)
    cinnpy.plots.save(figure, options.output / "calibration.png")


def unseen_gpus(data, _):
    ranking, seconds = {}, {}
    for device in data.to_frame()["device"].unique():
        progress(f"without {device}")
        is_test = where(data, "device", [device])
        model, test = cinnpy.FeatureModel().fit(data[~is_test]), hard(data[is_test])
        models = {"default": model, "common-knobs": "common-knobs"}
        ranking[device] = frozen(models, test)[list(RANKING_METRICS)]
        seconds[device] = seconds_row([(model, test)])
    markdown(pd.concat(ranking, names=["unseen GPU"]))
    markdown(pd.concat(seconds, names=["unseen GPU", "order"]), 2)


def unseen_operators(data, _):
    data, table = data[where(data, "device", ["cuda:v100"])], {}
    for operator in HARD:
        is_test = where(data, "operator", [operator])
        model, test = cinnpy.FeatureModel().fit(data[~is_test]), data[is_test]
        means = frozen({"default": model, "common-knobs": "common-knobs"}, test)
        table[operator] = means[[*RANKING_METRICS, "seconds error"]].copy()
        table[operator].loc["default", "coverage"] = after_results(model, test, [0])[0.9].mean()
    markdown(pd.concat(table, names=["unseen operator"]))


def most_uncertain(model, pool, count, rng):
    """Drawn by the square of the uncertainty. The top alone would be a few kinds of oddity."""
    variances = model.uncertainty(pool) ** 2
    return pool[rng.choice(len(pool), count, replace=False, p=variances / variances.sum())]


def fine_tuning(data, options):
    """A third of the unseen GPU's hard workloads are the test, and its others give the records."""
    is_new = where(data, "device", [options.device])
    pretrained, new = cinnpy.FeatureModel().fit(data[~is_new]), data[is_new]
    is_test = where(new, "operator", HARD) & (assign_folds(new, 3) == 0)
    pool, test = new[~is_test], new[is_test]
    rows = [frozen({"pretrained, 0": pretrained}, test)]
    for size in SIZES:
        for seed in range(options.seeds):
            progress(f"{size} records, seed {seed}")
            rng = np.random.default_rng(seed)
            random = pool[rng.choice(len(pool), size, replace=False)]
            uncertain = most_uncertain(pretrained, pool, size, rng)
            models = {
                f"from nothing, {size}": cinnpy.FeatureModel().fit(random),
                f"fine-tuned, {size}": copy.deepcopy(pretrained).fine_tune(random),
                f"fine-tuned on uncertain, {size}": copy.deepcopy(pretrained).fine_tune(uncertain),
            }
            rows.append(frozen(models, test))
    markdown(pd.concat(rows).groupby("model", sort=False)[BRIEF].mean())


TABLES = {
    table.__name__: table for table in (known_gpu, unseen_gpus, unseen_operators, fine_tuning)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=DATASETS, help="one dataset for each GPU")
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--device", default="hip:mi50", help="the one to fine-tune for")
    parser.add_argument("--seeds", type=int, default=3, help="of fine-tuning")
    parser.add_argument("--output", type=Path, default=Path("build"), help="a folder, for a plot")
    options = parser.parse_args()
    data = cinnpy.load_dataset(options.data).own
    # With a store, the features are extracted only once.
    data = cinnpy.Dataset(WithFeatures.whole(data.candidates), data.table)
    for name in options.tables:
        TABLES[name](data, options)


if __name__ == "__main__":
    main()

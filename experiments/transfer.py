"""Transfer to a GPU, and to an operator, that the model has never seen."""

import argparse

import numpy as np
import pandas as pd

import cinnpy
from cinnpy.evaluation.metrics import task_metrics
from experiments.common import markdown

DATASETS = ["roller-v100", "roller-k80", "roller-mi50", "mmperf-sm80"]
TOLD = (0, 64, 256)
WORKLOADS_TESTED = 16
SMALL = cinnpy.XGBoostEstimator(rounds=120, rate=0.2)


def tested(model, data, told):
    """Tell the model some of each workload's records at random, and score it on the others."""
    rng, rows = np.random.default_rng(0), []
    tasks = [
        task
        for task, count in pd.Series(data.tasks).value_counts(sort=False).items()
        if count >= 600
    ]
    for task in sorted(tasks)[:WORKLOADS_TESTED]:
        own = data[data.tasks == task]
        order = rng.permutation(len(own))
        test = own[np.sort(order[max(TOLD) :])]
        model.forget()
        if told:
            model.update(own.candidates[order[:told]], own.seconds[order[:told]])
        rows.append(task_metrics(test.seconds, model.predict(test), rng))
    return pd.DataFrame(rows).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=DATASETS, help="one dataset for each GPU")
    data = cinnpy.load_dataset(parser.parse_args().data).own
    labels, frame = data.to_frame(), cinnpy.extract_features(data, "hardware")

    def trained_on(rows):
        model = cinnpy.FeatureModel("hardware", SMALL)
        return model.fit_frame(frame[rows], data.seconds[rows], data.tasks[rows], clock=False)

    table = {}
    for device in labels["device"].unique():
        here = (labels["device"] == device).to_numpy()
        model, test = trained_on(~here), data[here].ok
        results = {told: tested(model, test, told) for told in TOLD}
        table[device] = {
            f"{m}, {told}": results[told][m] for m in ("top-1", "pairwise") for told in TOLD
        }
    markdown(pd.DataFrame(table).T.rename_axis("unseen GPU"))

    table, first = {}, (labels["device"] == labels["device"][0]).to_numpy()
    for operator in ("conv2d", "depthwise_conv2d", "matmul", "avg_pool2d"):
        here = (labels["operator"] == operator).to_numpy()
        table[operator] = tested(trained_on(first & ~here), data[first & here].ok, 0)
    markdown(pd.DataFrame(table).T[["top-1", "top-5", "pairwise"]].rename_axis("unseen operator"))


if __name__ == "__main__":
    main()

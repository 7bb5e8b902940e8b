"""Transfer to a GPU, and to an operator, that the model has never seen."""

import argparse

import numpy as np
import pandas as pd

import cinnpy
from cinnpy.evaluation import Evaluation
from cinnpy.evaluation.metrics import RANKING_METRICS
from cinnpy.evaluation.splits import rows_by_task
from cinnpy.models import get_model
from experiments.common import markdown, progress

DATASETS = ["roller-v100", "roller-k80", "roller-mi50", "mmperf-sm80"]
HARD = ["conv2d", "depthwise_conv2d", "matmul"]
TOLD = (64, 256)
FEWEST_RECORDS = 600


def hard(data):
    return data[data.to_frame()["operator"].isin(HARD).to_numpy()]


def after_telling(model, data):
    """Tell the model some of each workload's records at random, and score it on the others."""
    rng = np.random.default_rng(0)
    names = [*(f"told {count}" for count in (0, *TOLD)), "common-knobs"]
    scores = {name: np.full(len(data), np.nan) for name in names}
    for rows in rows_by_task(data).values():
        if len(rows) < FEWEST_RECORDS:
            continue
        order = rng.permutation(rows)
        rest = order[max(TOLD) :]
        scores["common-knobs"][rest] = get_model("common-knobs").predict(data[rest])
        for count in (0, *TOLD):
            model.forget()
            if count:
                model.update(data.candidates[order[:count]], data.seconds[order[:count]])
            scores[f"told {count}"][rest] = model.predict(data[rest])
    return Evaluation.of(data, {name: [each] for name, each in scores.items()})


def unseen_gpus(data):
    devices = data.to_frame()["device"].to_numpy()
    untold, told = {}, {}
    for device in dict.fromkeys(devices):
        progress(f"without {device}")
        model = cinnpy.FeatureModel().fit(data[devices != device])
        test = hard(data[devices == device]).ok
        frozen = cinnpy.evaluate(
            None, {"xgboost": model, "common-knobs": "common-knobs"}, test=test
        )
        untold[device] = frozen.by("device").loc[device, ["workloads", *RANKING_METRICS]]
        told[device] = (
            after_telling(model, test)
            .means[["top-1", "pairwise"]]
            .agg("{0[top-1]:.2f}, {0[pairwise]:.2f}".format, axis=1)
        )
    markdown(pd.concat(untold, names=["unseen GPU"]))
    markdown(pd.DataFrame(told).T.rename_axis("top-1, pairwise"))


def unseen_operators(data):
    evaluation = cinnpy.evaluate(
        data, ["xgboost", "common-knobs"], hold_out="operator", report=progress
    )
    markdown(evaluation.by("operator").loc[HARD, ["workloads", *RANKING_METRICS]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=DATASETS, help="one dataset for each GPU")
    datasets = [cinnpy.load_dataset(name).own for name in parser.parse_args().data]
    unseen_gpus(cinnpy.Dataset.concat(datasets))
    unseen_operators(datasets[0])


if __name__ == "__main__":
    main()

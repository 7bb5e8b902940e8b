"""Feature sets against models on held-out workloads, or an ablation by feature group."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import cinnpy
from cinnpy.evaluation import Evaluation
from cinnpy.evaluation.holdout import held_out_scores
from cinnpy.evaluation.splits import assign_folds
from cinnpy.models import get_model
from experiments.common import markdown


def tvm_frame(data, folder):
    """What `tvm_peer.py features` wrote, with a record's stores side by side; NaN for the rest."""
    rows, sources = np.full((len(data), 4 * 164), np.nan, np.float32), data.column("source")
    for source in set(sources):
        if (file := folder / (Path(source).name.removesuffix(".xz") + ".npz")).exists():
            with np.load(file) as saved:
                own = np.flatnonzero(sources == source)
                place = own[np.searchsorted(data.column("line")[own], saved["line"])]
                rows[place] = saved["features"].reshape(len(place), -1)
    return pd.DataFrame(rows).add_prefix("tvm")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="roller-v100")
    parser.add_argument("--folds", default=5)
    parser.add_argument(
        "--seeds", type=int, default=3, help="for the default model; others get one"
    )
    parser.add_argument(
        "--tvm-features", type=Path, help="the folder that tvm_peer.py features wrote"
    )
    parser.add_argument(
        "--ablation", action="store_true", help="leave out one group at a time, in a smaller model"
    )
    options = parser.parse_args()
    data = cinnpy.load_dataset(options.data).own
    fold, frame = assign_folds(data, options.folds), cinnpy.extract_features(data)

    def scores(model, seeds=1):
        return [held_out_scores(model, data, fold, seed, frame) for seed in range(seeds)]

    if options.ablation:
        groups, small = (
            cinnpy.describe_features()["group"],
            cinnpy.XGBoostEstimator(rounds=80, rate=0.25),
        )
        kept = {"all": groups.index} | {
            f"without {g}": groups.index[groups != g] for g in groups.unique()
        }
        runs = {
            name: scores(cinnpy.FeatureModel("full", small, list(names)))
            for name, names in kept.items()
        }
    else:
        runs = {"full, centred (the default)": scores(get_model("xgboost"), options.seeds)}
        runs |= {
            f"full, {name}": scores(get_model(f"xgboost-{name}"))
            for name in ("regression", "ranking")
        }
        runs |= {
            "cinn, centred": scores(get_model("xgboost", "cinn")),
            "CINN's recipe": scores(get_model("cinn")),
        }
        runs["analytical"] = [-frame["estimated_seconds"].to_numpy()]
        if options.tvm_features:
            theirs = tvm_frame(data, options.tvm_features)
            has = theirs.notna().all(axis=1).to_numpy()
            model, found = cinnpy.FeatureModel(columns=list(theirs)), np.full(len(data), np.nan)
            found[has] = held_out_scores(model, data[has], fold[has], 0, theirs[has])
            runs["TVM's 164, centred"] = [found]
    evaluation, baseline = Evaluation.of(data, runs), next(iter(runs))
    table = evaluation.means
    for metric in ("pairwise", "cold top-1"):
        leads = [evaluation.difference(name, baseline).loc[metric] for name in table.index]
        table[f"{metric}, against the first row"] = [
            f"{lead.low:+.3f} to {lead.high:+.3f}" for lead in leads
        ]
    print(evaluation.caption, "\n")
    markdown(table)


if __name__ == "__main__":
    main()

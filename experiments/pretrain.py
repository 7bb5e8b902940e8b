"""Rebuild a model that ships with cinnpy."""

import argparse

import cinnpy
from cinnpy.models.registry import PRETRAINED

DATA = {
    "cpu": ["cpu", "cpu-layers", "cpu-convolutions"],
    "gpu": [
        *("roller-v100", "roller-k80", "roller-mi50", "mmperf-sm80"),
        *("metaschedule-a100", "tensor-core-tiles"),
    ],
}
ESTIMATORS = {
    "cpu": cinnpy.XGBoostEstimator(rounds=400, depth=6, rate=0.075),
    "gpu": cinnpy.XGBoostEstimator(rounds=400, rate=0.1, group_size=None),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=list(DATA))
    kind = parser.parse_args().kind
    # CINN's counts see unit loops and dead guards, which differ between Ansor's sketches and ours.
    model = cinnpy.FeatureModel("hardware", ESTIMATORS[kind]).fit(cinnpy.load_dataset(DATA[kind]))
    credits = cinnpy.list_datasets().set_index("name").loc[DATA[kind], ["licence", "credit"]]
    model.card |= {
        "data": credits.to_dict("index"),
        "command": f"python -m experiments.pretrain {kind}",
    }
    model.save(path := PRETRAINED / f"pretrained-{kind}.ubj.xz")
    print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB, {model}")


if __name__ == "__main__":
    main()

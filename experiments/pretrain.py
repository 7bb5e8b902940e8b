"""Rebuild a model that ships with cinnpy."""

import argparse

import cinnpy
from cinnpy.evaluation.replay_models import thinned
from cinnpy.models.priors import learn_tables
from cinnpy.models.registry import PRETRAINED

MOST_OF_TASK = 5000  # Records. The GTX 680 alone has as many as all the logs together.
# Kernels on tensor cores are left to the formula: the sweeps of tiles have no true seconds.
DATA = {
    "cpu": ["cpu", "cpu-layers", "cpu-convolutions"],
    "gpu": [
        *("roller-v100", "roller-k80", "roller-mi50", "mmperf-sm80"),
        *("metaschedule-a100", "gpu-spaces"),
    ],
    "library": ["library-times"],
}
ESTIMATORS = {
    "cpu": cinnpy.XGBoostEstimator(rounds=400, depth=6, rate=0.075),
    "gpu": cinnpy.XGBoostEstimator(rounds=400, rate=0.1, group_size=None),
}


def kernel_model(data, estimator):
    """Return a model of our kernels, trained on these records."""
    # CINN's counts see unit loops and dead guards, which differ between Ansor's sketches and ours.
    model = cinnpy.FeatureModel("hardware", estimator).fit(thinned(data, MOST_OF_TASK))
    model.tables = learn_tables(data)  # Thinning would drop most of a large table's best configs.
    return model


def library_model(data, seed=0):
    """Return the model of libraries' times, trained on these calls."""
    return cinnpy.FeatureModel("library", cinnpy.XGBoostEstimator(seed=seed), seed=seed).fit(data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=list(DATA))
    kind = parser.parse_args().kind
    data = cinnpy.load_dataset(DATA[kind])
    model = library_model(data) if kind == "library" else kernel_model(data, ESTIMATORS[kind])
    credits = cinnpy.list_datasets().set_index("name").loc[DATA[kind], ["licence", "credit"]]
    model.card |= {
        "data": credits.to_dict("index"),
        "command": f"python -m experiments.pretrain {kind}",
    }
    model.save(path := PRETRAINED / f"pretrained-{kind}.ubj.xz")
    print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB, {model}")


if __name__ == "__main__":
    main()

"""How soon a search finds the best kernel of a suite, on devices and kernels that are new to it."""

import argparse
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import cinnpy
from cinnpy.evaluation.splits import rows_by_task
from cinnpy.models import first_guess
from experiments.common import markdown, progress
from experiments.other_tuners import Measured, kernel_tuner, optuna_tpe

TRIALS = 32
SHOWN = [1, 8, 32]
# The search's settings were chosen on these tasks alone.
CHOSEN_ON = [
    *(f"gemm:size=4096 on cuda:{gpu}" for gpu in ("rtx2080ti", "rtx3060laptop")),
    *(
        f"filter:size=4096 on {gpu}"
        for gpu in ("cuda:a100", "hip:mi250x", "hip:mi50", "cuda:rtx3090")
    ),
]


class BlindToFeatures(cinnpy.FeatureModel):
    """The search's Gaussian process gets this model's scores and the knobs, and no features."""

    def inputs_of(self, candidates):
        return np.zeros((len(candidates), 1))


class OnlyTheFormula(cinnpy.FeatureModel):
    """It passes for fitted, so the search takes the formula for its first guess."""

    fitted = True


class NoTables(cinnpy.FeatureModel):
    """It forgets what the knobs did on other devices, and keeps what the features did."""

    def fit(self, dataset):
        super().fit(dataset).tables.clear()
        return self


class NoFeedback:
    """The model's favourites, whatever the results are."""

    def fit(self, data):
        self.model = cinnpy.FeatureModel().fit(data)

    def update(self, candidates, seconds):
        pass

    def predict(self, candidates):
        return self.model.predict(candidates)


def undescribed():
    data = cinnpy.load_dataset("gpu-spaces")
    return cinnpy.Dataset(data.candidates.configs, data.table)


def halves(by_task):
    """Mean shares over all tasks, and over those that no setting was chosen on."""
    parts = {"all": by_task, "other half": by_task.drop(CHOSEN_ON)}
    return {f"{name}, {n}": part[n].mean() for name, part in parts.items() for n in SHOWN}


def side_by_side(results):
    parts = [(each, {row: row for row in each.rows}) for each in results]
    return cinnpy.Replay.joined(parts, results[-1].about | {"hold_out": None})


def search(options):
    """The default with each hold-out, beside searches that have no description."""
    run = partial(cinnpy.replay, trials=TRIALS, seeds=options.seeds)
    results = [
        run("gpu-spaces", model={f"cinnpy, {each} unseen": "xgboost"}, hold_out=each)
        for each in ("device", "kernel")
    ]
    results.append(run(undescribed(), strategy={"knobs alone": "evolution", "climb": "climb"}))
    both = side_by_side(results)
    print(both, "\n")
    markdown(pd.DataFrame({row: halves(both.by_task.loc[row]) for row in both.shares}).T, 2)
    markdown(both.by_task.loc[both.rows[:2]], 2)
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    cinnpy.plots.replay_curves(both, figure.subplots())
    options.output.mkdir(parents=True, exist_ok=True)
    cinnpy.plots.save(figure, options.output / "search_curves.png")


def ablation(options):
    """What each part of the default is worth, with the kernel held out, and then the device."""
    run = partial(cinnpy.replay, "gpu-spaces", trials=TRIALS, seeds=options.seeds)
    models = {
        "default": "xgboost",
        "no perceptrons": cinnpy.FeatureModel(perceptrons=0),
        "no features in the process": BlindToFeatures,
        "no feedback": NoFeedback,
    }
    results = [
        run(model=models, hold_out="kernel"),
        run(model={"no logs of TVM": "xgboost"}, hold_out="kernel", train=[]),
        run(model={"the formula as the guess": OnlyTheFormula}),
    ]
    with mock.patch.object(first_guess, "FORMULA_SHARE", 0):
        results.append(run(model={"no formula in the guess": "xgboost"}, hold_out="kernel"))
    print_leads(side_by_side(results))
    print_leads(run(model={"default": "xgboost", "no tables": NoTables}, hold_out="device"))


def print_leads(both):
    table = both.means.rename(columns="after {}".format)
    leads = both.against("default").xs(8, level="trial")
    table["lead after 8"] = leads.apply("{0.low:+.2f} to {0.high:+.2f}".format, axis=1)
    markdown(table, 2)


def cpu(options):
    run = partial(cinnpy.replay, "cpu-spaces", trials=TRIALS, seeds=options.seeds)
    print(
        run(model={"pretrained": "pretrained-cpu", "untrained": "xgboost", "formula": "analytical"})
    )


def peers(options):
    """Other tuners, which see the knobs alone."""
    data = undescribed()
    searches = {"Optuna's TPE": optuna_tpe}
    searches |= {f"Kernel Tuner's {s}": partial(kernel_tuner, s) for s in options.strategies}
    found = {name: {} for name in searches}
    for rows in rows_by_task(data).values():
        template = data.candidates[rows[0]].template
        task = f"{template.name} on {template.device}"
        if options.first_half and task not in CHOSEN_ON:
            continue
        table = Measured(data[rows])
        for name, each in searches.items():
            runs = [np.array(each(table, TRIALS, seed)) for seed in range(options.seeds)]
            shares = [np.nan_to_num(table.optimum / seconds) for seconds in runs]
            found[name][task] = {n: np.mean([s[:n].max() for s in shares]) for n in SHOWN}
        progress(task)
    markdown(pd.DataFrame({name: halves(pd.DataFrame(t).T) for name, t in found.items()}).T, 2)


def cost(options):
    """The CPU seconds of the search itself, on a function that takes no time, in turns."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    knobs = {f"k{number}": [2**power for power in range(8)] for number in range(6)}

    def bowl(config):
        return 1 + sum((np.log2(value) - n) ** 2 for n, value in enumerate(config.values(), 1))

    def ours(trials, seed):
        cinnpy.tune_function(bowl, cinnpy.knob_space("bowl", knobs), trials, seed=seed)

    def tpe(trials, seed):
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.optimize(
            lambda t: bowl({k: v[t.suggest_int(k, 0, 7)] for k, v in knobs.items()}), trials
        )

    rows = []
    for trials, seed in [(12, 0), *((n, seed) for n in (100, 1000) for seed in range(3))]:
        for each in (ours, tpe):
            start = time.process_time()
            each(trials, seed)
            rows.append((trials, each.__name__, time.process_time() - start))
    table = pd.DataFrame(
        rows[2:], columns=["trials", "search", "seconds"]
    )  # The first two warm up.
    table = table.pivot_table("seconds", "trials", "search", "median")
    markdown(table.assign(ratio=table["ours"] / table["tpe"]), 2)


TABLES = {table.__name__: table for table in (search, ablation, cpu, peers, cost)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=list(TABLES), nargs="?", default="search")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument(
        "--strategies", nargs="*", default=["bayes_opt", "genetic_algorithm"], help="Kernel Tuner's"
    )
    parser.add_argument("--first-half", action="store_true", help="to choose among peers")
    parser.add_argument("--output", type=Path, default=Path("build"), help="a folder, for a plot")
    options = parser.parse_args()
    TABLES[options.table](options)


if __name__ == "__main__":
    main()

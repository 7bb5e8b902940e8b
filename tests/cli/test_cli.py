import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import cinnpy
from cinnpy.models import registry
from tests.helpers import log_line, tiled_steps


def test_help_imports_nothing_heavy():
    code = "import sys, cinnpy.cli; print({'numpy', 'pandas', 'xgboost'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_from_logs_to_predictions(run, tmp_path):
    lines = [
        log_line(["matmul_layer", m, 8, 24], tiled_steps(m, 24, 8, unroll=n), [m + n])
        for m in (16, 32)
        for n in range(5)
    ]
    (tmp_path / "=a.log").write_text(
        "".join([*lines, "broken\n", log_line(error=4), *["bad\n"] * 3])
    )
    printed = run("import ansor =a.log --device v100 -o d.parquet")
    assert "=a.log:11: skipped: damaged" in printed.err and "11 records" in printed.out
    assert "=a.log:13-15: skipped: damaged" in printed.err
    run("features d.parquet --set full -o f.csv")
    run("train d.parquet --features cinn -o m.ubj")
    run("predict m.ubj d.parquet -o p.csv")
    features, predictions = pd.read_csv("f.csv"), pd.read_csv("p.csv")
    assert features["line"].tolist() == list(range(1, 11)) and set(
        features["threads_per_block"]
    ) == {8}
    assert set(predictions["source"]) == {"'=a.log"} and predictions[
        ["seconds", "score"]
    ].notna().all(axis=None)
    assert set(json.loads(run("evaluate d.parquet --model cinn --json").out)["models"]) == {
        "cinn",
        "random",
    }
    assert "auto_unroll(c_local, 0)" in run("explain d.parquet").out
    run("report d.parquet -o r.html")


def test_tune_collect_and_export(run, tmp_path):
    printed = run(
        "tune relu:shape=999 --trials 3 --strategy climb --db runs.db --json --export relu.c"
    )
    result = json.loads(printed.out)
    assert (
        (result["trials"], result["new_trials"]) == (3, 3)
        and result["seconds"] > 0
        and "trial 3/3" in printed.err
    )
    assert "relu_kernel" in (tmp_path / "relu.h").read_text()
    assert len(
        json.loads(run("tune bert_layer --target h100 --trials 0 --json").out)["tasks"]
    ) == len(cinnpy.network("bert_layer"))
    assert "3 records" in run("collect relu:shape=999 --trials 2 -o c.parquet").out


def test_a_table_is_trained_on_and_replayed(run, tmp_path):
    (tmp_path / "t.csv").write_text(
        "tile,seconds\n" + "".join(f"{n},{abs(n - 9) + 1}\n" for n in range(30))
    )
    run("train t.csv -o m.ubj")
    run("predict m.ubj t.csv -o p.csv")
    assert abs(pd.read_csv("p.csv")["score"].argmax() - 9) <= 1
    line = "replay t.csv --trials 30 --seeds 1 --strategy evolution --strategy anneal --plot c.svg"
    summary = json.loads(run(f"{line} --json").out)
    assert summary["share_of_optimum"] == summary["strategies"]["anneal"]["share_of_optimum"] == 1
    assert "anneal" in (tmp_path / "c.svg").read_text()


def test_an_import_says_what_it_decided(run, tmp_path):
    (tmp_path / "t.csv").write_text("tile;Runtime;status;rank\n8;1.250;warm;1\n#16;2;warm;2\n")
    line = "import table t.csv --decimal , -o d.parquet"
    assert "--unit" in run(line, 1).err
    printed = run(f"{line} --unit s --ok status=warm --ignore rank")
    assert "time: Runtime, in s, as given\n  knobs: tile\n" in printed.out
    assert "t.csv:3: skipped" in printed.err
    assert cinnpy.load_dataset("d.parquet").seconds.tolist() == [1250]


def test_tile_config_commands(run):
    run(
        "tile-config search rms_norm --rows 2..9 --cols 2..9 --range "
        "map_lanes=8 --share 0.1 -o s.json"
    )
    assert (
        json.loads(run("tile-config lookup s.json --rows 3 --cols 3 --json").out)["map_lanes"] == 8
    )
    run("tile-config plot s.json -o s.png")
    assert "Paddle's format holds" in run("tile-config export s.json -o out", 1).err
    line = {
        "bucketInfo": {
            "dimension": [
                {"lowerBound": 2, "upperBound": 9, "iterType": kind, "isDynamic": True}
                for kind in "SR"
            ]
        }
    }
    with open("p.json", "w") as file:
        json.dump(
            line | {"tileConfig": {"warpNum": "2", "treeReduceNum": "64", "spatialInnerNum": "1"}},
            file,
        )
    run("tile-config import p.json -o ours.json")
    for file in ("p.json", "ours.json"):
        found = [
            json.loads(run(f"tile-config lookup {file} --rows {n} --cols 9 --json").out)
            for n in (9, 10)
        ]
        assert [each["tree_reduce_num"] for each in found] == [64, 1024]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tune matmul:m=8", "missing a required argument"),
        ("tune relu:shape=8 --target tpu", "unknown target"),
        ("tune relu:shape=8 --model nothing.ubj", "neither a model's file"),
        ("tune relu:shape=8 --db no/folder/db", "no folder"),
        ("tune relu:shape=8 --plugin nothing.py", "not a Python file"),
        ("tune relu:shape=8 --target mi50", "cannot run it"),
        ("import ansor nothing --device v100 -o d.parquet", "no such file"),
        ("import ansor junk.log --device v100 -o d.parquet", "no record was imported"),
        ("import kernel-tuner junk.log -o d.parquet", "not a Kernel Tuner cache"),
        ("features junk.log -o junk.log", "also an input"),
        ("features cpu --set nothing -o f.csv", "unknown feature set"),
        ("train nothing -o m.ubj", "neither a file nor a dataset's name"),
        ("predict junk.log cpu -o p.csv", "not a cinnpy model"),
        ("replay cpu --hold-out device", "leaves nothing to train on"),
    ],
)
def test_a_mistake_gets_one_message(line, cause, run, tmp_path):
    (tmp_path / "junk.log").write_text("junk\n")
    printed = run(line, 1)
    assert cause in printed.err.splitlines()[-1] and not printed.out
    assert [file.name for file in tmp_path.iterdir()] == ["junk.log"]


def test_datasets_are_listed_with_their_credit(run):
    listing = run("datasets").out
    assert all(
        word in listing
        for word in ("shipped", "roller-v100", "MIT", "microsoft/nnfusion", "cuda:v100")
    )


def test_feature_sets_are_compared_with_an_interval(run, small_data):
    small_data[::3].save("d.parquet")
    line = (
        "evaluate d.parquet --folds 2 --features cinn --features full --against cinn --by operator"
    )
    printed = run(line)
    assert "Lead over cinn" in printed.out and "full: seed 0, fold 2 of 2" in printed.err
    result = json.loads(run(f"{line} --json").out)
    lead = {key: values["pairwise"] for key, values in result["differences"]["full"].items()}
    models = result["models"]
    assert lead["lead"] == pytest.approx(models["full"]["pairwise"] - models["cinn"]["pairwise"])
    assert lead["low"] < lead["lead"] < lead["high"]
    assert sum(rows["full"]["workloads"] for rows in result["by"].values()) == 8


def test_a_test_set_and_frozen_models(run, cpu_data, small_data):
    small_data[::3].save("train.parquet")
    cpu_data[-60:].save("test.parquet")
    run("train train.parquet -o m.ubj")
    frozen = json.loads(run("evaluate test.parquet --frozen --model m.ubj --json").out)
    curve = "evaluate train.parquet --test test.parquet --train-size 20 --train-size 90 --json"
    trained = json.loads(run(curve).out)
    assert frozen["records"] == trained["records"] == len(cpu_data[-60:].ok)
    assert list(trained["models"]) == ["xgboost, 20 records", "xgboost, 90 records", "random"]
    assert "not both" in run("evaluate train.parquet --test test.parquet --frozen", 1).err


def test_fine_tuning_ends_the_warning_about_a_new_device(run):
    cinnpy.load_dataset("gpu-spaces")[:200].save("new.parquet")
    printed = run("predict pretrained-cpu new.parquet -o a.csv")
    assert "not trained on the device cuda:rtx2080ti" in printed.err
    run("train new.parquet --model pretrained-cpu --fine-tune -o m.ubj")
    assert "not trained" not in run("predict m.ubj new.parquet -o b.csv").err
    table = pd.read_csv("b.csv")
    assert table["estimated_seconds"].between(table["low_seconds"], table["high_seconds"]).all()


def test_a_pick_for_an_unseen_gpu_has_an_interval_and_a_warning(run):
    printed = run("tune relu:shape=4096 --target t4 --trials 0").out
    assert "90% from" in printed and "not trained on the device cuda:t4" in printed


def test_a_users_own_file_goes_through_the_commands(run, small_data, monkeypatch):
    monkeypatch.setattr(registry, "MODELS", dict(registry.MODELS))
    plugin = f"--plugin {Path(__file__).parents[2] / 'docs/examples/my_whole_model.py'}"
    small_data.save("runs.parquet")
    run(f"train runs.parquet --model Line -o line.json {plugin}")
    assert "line.json" in run(f"evaluate runs.parquet --frozen --model line.json {plugin}").out
    assert "Line" in run(f"evaluate runs.parquet --folds 2 --model Line {plugin}").out
    trained = run(f"evaluate runs.parquet --folds 2 --model line.json {plugin}", status=1)
    assert "may have seen them" in trained.err
    assert "2 trials" in run(f"tune relu:shape=64 --trials 2 --model line.json {plugin}").out
    assert run(f"replay cpu-matmul-space --trials 8 --seeds 1 --model line.json {plugin}").out

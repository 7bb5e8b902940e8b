"""What the manual and the notebooks show must work. Blocks marked python or sh are run in order.

Those marked py need PyTorch, and are run with the peers.
"""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest

import cinnpy
from experiments import api_page, feature_page, train_cost_model
from tests.helpers import command

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = ROOT / "docs" / "examples"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page):
    text, names = page.read_text(), {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        exec(code, names) if language == "python" else subprocess.run(
            ["sh", "-ec", code], check=True
        )
    links = re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"(?s)```.*?```", "", text))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("script", [feature_page, api_page])
def test_a_generated_page_is_current(script):
    assert script.PAGE.read_text() == script.page()


def test_every_public_name_says_what_it_is():
    for name, thing in api_page.public().items():
        assert thing.__doc__ and not thing.__doc__.startswith(f"{thing.__name__}("), name


@pytest.mark.parametrize(
    "name", [name for name, thing in api_page.public().items() if ">>>" in (thing.__doc__ or "")]
)
def test_a_docstrings_example_runs(name):
    thing = api_page.public()[name]
    names = dict(vars(sys.modules[thing.__module__]))
    example = doctest.DocTestParser().get_doctest(thing.__doc__, names, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_a_new_users_script_plots_their_strategy_against_ours():
    assert len((EXAMPLES / "my_strategy.py").read_text().splitlines()) <= 30
    runpy.run_path(EXAMPLES / "my_strategy.py", run_name="__main__")
    assert Path("strategies.png").stat().st_size


def test_a_new_users_script_puts_their_model_beside_ours(monkeypatch):
    script = EXAMPLES / "my_model_on_gpu_spaces.py"
    assert len(script.read_text().splitlines()) <= 25
    cinnpy.load_dataset("gpu-spaces")[-13_000::40].save("gpu-spaces")  # A file outranks a name.
    monkeypatch.setattr(cinnpy, "replay", partial(quick_replay, cinnpy.replay), raising=False)
    runpy.run_path(script, run_name="__main__")
    assert cinnpy.load_result("mine.json").rows == ["default", "mine"]
    assert Path("mine.png").stat().st_size


def test_a_new_users_script_adds_an_operator():
    script = EXAMPLES / "my_operator.py"
    assert len(script.read_text().splitlines()) <= 20
    subprocess.run([sys.executable, script], check=True)


def quick_replay(replay, data, **options):
    return replay(data, **options | {"trials": 2, "seeds": 1})


@pytest.mark.parametrize("numbers", ["1", "2", "34", "5", "6", "7"])  # 4 has 3's folds cached.
def test_a_notebook_runs_and_is_committed_with_its_output(numbers):
    shutil.copytree(ROOT / "notebooks", Path.cwd(), dirs_exist_ok=True)  # Some read files there.
    files = sorted(Path.cwd().glob("*.ipynb"))
    assert len(files) == 7
    for number in numbers:
        notebook = nbformat.read(files[int(number) - 1], 4)
        assert any(cell.get("outputs") for cell in notebook.cells)
        nbclient.execute(notebook, timeout=300)


@pytest.mark.parametrize(
    ("plugin", "work", "sign"),
    [
        ("my_workload.py", "distances:m=40,n=64,d=9", "distance_local"),
        ("my_rule.py", "relu:shape=4096", "y.strip"),
    ],
)
def test_records_of_a_plugin_open_without_it(plugin, work, sign):
    subprocess.run(
        command(
            "collect",
            work,
            "--trials",
            8,
            "--model",
            "random",
            "--plugin",
            EXAMPLES / plugin,
            "-o",
            "d.parquet",
        ),
        check=True,
    )
    assert any(
        sign in template.schedule.json
        for template in cinnpy.load_dataset("d.parquet").ok.candidates.templates
    )


def test_a_model_with_a_plugins_features_and_estimator_needs_both(small_data):
    small_data[:150].save("d.parquet")
    plugins = ["--plugin", EXAMPLES / "my_features.py", "--plugin", EXAMPLES / "my_model.py"]
    subprocess.run(
        command(
            "train",
            "d.parquet",
            "--features",
            "full+shape",
            "--model",
            "Nearest",
            "-o",
            "m.skops",
            *plugins,
        ),
        check=True,
    )
    subprocess.run(command("predict", "m.skops", "d.parquet", "-o", "p.csv", *plugins), check=True)
    assert pd.read_csv("p.csv")["score"].nunique() > 100
    refused = subprocess.run(
        command("predict", "m.skops", "d.parquet", "-o", "p.csv", *plugins[2:]),
        capture_output=True,
        text=True,
    )
    assert refused.returncode == 1 and "real_loops, short_loops" in refused.stderr
    with pytest.raises(cinnpy.InputError, match=r"my_model\.Nearest"):
        cinnpy.load_model("m.skops")


def test_the_training_experiment(small_data, capsys):
    small_data[::4].save("d.parquet")
    train_cost_model.main(["d.parquet"])
    assert "random" in capsys.readouterr().out and cinnpy.load_model("build/model.ubj").fitted
    assert Path("build/predicted_against_measured.png").stat().st_size

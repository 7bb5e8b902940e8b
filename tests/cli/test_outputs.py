"""Every command that writes a file, against every way in which a file could be lost."""

import gzip
import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from sklearn.linear_model import Ridge

import cinnpy
from cinnpy import tile_config
from cinnpy.cli import tiles
from cinnpy.models.registry import ESTIMATORS
from experiments import train_cost_model
from tests.helpers import log_line

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1"
RECALL = "tune relu:shape=64 --target h100 --trials 0 --model random"
WRITERS = {  # By the name of the output, which each takes as its last word.
    "out.parquet": "import table t.csv -o",
    "out.csv": "features t.csv -o",
    "scores.csv": "predict random t.csv -o",
    "out.ubj": "train t.csv --model stump -o",
    "out.html": "report t.csv -o",
    "out.json": "tile-config import paddle.json -o",
    "out.svg": "tile-config plot paddle.json -o",
    "out.cu": f"{RECALL} --export",
}


def paddle_line(low=2):
    sides = [{"lowerBound": low, "upperBound": 99, "iterType": kind} for kind in "SR"]
    config = {"warpNum": "2", "treeReduceNum": "64", "spatialInnerNum": "1"}
    return json.dumps({"bucketInfo": {"dimension": sides}, "tileConfig": config}) + "\n"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.setitem(ESTIMATORS, "stump", lambda: cinnpy.XGBoostEstimator(rounds=1))
    monkeypatch.setitem(ESTIMATORS, "ridge", Ridge)
    (tmp_path / "t.csv").write_text("tile,time_ms\n8,3\n16,1\n32,2\n")
    (tmp_path / "paddle.json").write_text(paddle_line())
    shutil.copy(RELEASED / "runs.db", tmp_path)


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_only_its_own_kind_and_only_when_whole(name, run, full_disk):
    line, link, file = f"{WRITERS[name]} {name}", Path(name), Path("real")
    link.symlink_to(file)
    for other in (Path("runs.db").read_bytes(), b"tile,time\n1,2\n"):
        file.write_bytes(other)
        assert "is not a cinnpy" in run(line, 1).err
        assert file.read_bytes() == other

    file.write_bytes(b"")
    file.chmod(0o600)
    run(line)
    assert link.is_symlink() and stat.S_IMODE(file.stat().st_mode) == 0o600

    # Getting as far as the disk shows that the earlier output is recognised.
    earlier, names = file.read_bytes(), set(os.listdir())
    with full_disk(len(earlier) // 2):
        assert f"cannot write {name}: File too large" in run(line, 1).err
    assert file.read_bytes() == earlier and set(os.listdir()) == names


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("import table t.csv -o", "dataset.parquet"),
        ("train t.csv --model stump -o", "model.ubj"),
        ("tile-config import paddle.json -o", "tiles.json"),
    ],
)
def test_what_the_release_wrote_can_be_written_again(line, name, run):
    shutil.copy(RELEASED / name, name)
    run(f"{line} {name}")
    assert Path(name).read_bytes() != (RELEASED / name).read_bytes()


def test_models_of_both_formats_replace_each_other(run):
    run("train t.csv --model ridge -o m.zip")
    run("train t.csv --model stump -o m.zip")
    assert isinstance(cinnpy.load_model("m.zip").estimator, cinnpy.XGBoostEstimator)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{RECALL} --db a.db --export a.db", "also an input"),
        (f"{RECALL} --db a.h --export a.c", "a.h is also an input"),
        (f"{RECALL} --export util.c", "util.h is not a cinnpy kernel"),
        (f"{RECALL} --export a.c.gz", "compressed"),
        (f"{RECALL} --db a.db.gz", "compressed"),
        (f"{RECALL} --db util.h", "not a cinnpy database"),
        ("import ansor logs --device v100 -o logs/a.log", "also an input"),
        ("import table t.csv -o twin.csv", "also an input"),
        ("collect relu:shape=8 --trials 1 -o runs.db", "not a cinnpy dataset"),
        ("tile-config search rms_norm -o paddle.json", "not a cinnpy tile-config store"),
        ("tile-config lookup empty.json --rows 2 --cols 2", "it is empty"),
    ],
)
def test_a_refusal_comes_first_and_changes_nothing(line, cause, run):
    def files():
        return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}

    Path("logs").mkdir()
    Path("logs/a.log").write_text(log_line())
    Path("util.h").write_text("\n")
    Path("empty.json").touch()
    os.link("t.csv", "twin.csv")
    before = files()
    assert cause in run(line, 1).err
    assert files() == before


def test_the_training_script_looks_at_its_outputs_first(tmp_path):
    shutil.copy(RELEASED / "runs.db", tmp_path / "model.ubj")
    with pytest.raises(cinnpy.InputError, match="not a cinnpy model"):
        train_cost_model.main(["no-such-data", "--output", str(tmp_path)])


def test_compressed_outputs_are_compressed_and_open_again(run):
    run("import table t.csv -o d.parquet.gz")
    run("features d.parquet.gz -o f.csv.gz")
    run("tile-config import paddle.json -o s.json.gz")
    assert "warp_num: 2" in run("tile-config lookup s.json.gz --rows 5 --cols 5").out
    for name, start in {"d.parquet": b"PAR1", "f.csv": b'"source"', "s.json": b"{"}.items():
        assert gzip.decompress(Path(f"{name}.gz").read_bytes()).startswith(start)


@pytest.mark.parametrize(
    ("line", "start"),
    [
        (f"{RECALL} --export", b"// Generated by cinnpy"),
        ("tile-config import paddle.json -o", b'{"cinnpy_tile_configs"'),
    ],
)
def test_a_pipe_gets_the_output_and_nothing_is_put_beside_it(line, start, run):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    run(f"{line} pipe")
    assert os.read(reader, 99).startswith(start) and list(Path().glob("pipe*")) == [Path("pipe")]
    os.close(reader)


def test_a_read_only_database_can_be_consulted_but_not_added_to(run):
    with cinnpy.Tuner("relu:shape=64", "h100", model="random", database="a.db") as tuner:
        tuner.tell(tuner.ask(1), [0.25])
    Path("a.db").chmod(0o444)
    before = Path("a.db").read_bytes()
    assert json.loads(run(f"{RECALL} --db a.db --json").out)["seconds"] == 0.25
    with (
        cinnpy.Tuner("relu:shape=64", "h100", model="random", database="a.db") as tuner,
        pytest.raises(cinnpy.SetupError, match="readonly"),
    ):
        tuner.ask(1)
    assert Path("a.db").read_bytes() == before


def test_tile_configs_that_are_added_at_once_are_all_kept(tmp_path):
    def add(low):
        (file := tmp_path / f"{low}.json").write_text(paddle_line(low))
        tiles.import_(file, tmp_path / "store.json")
        tile_config.export_paddle(tile_config.load_configs(file), tmp_path / "root")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(2, 18)))
    for name in ("store.json", "root"):
        entries = tile_config.load_configs(tmp_path / name).entries
        assert sorted(entry.bucket[0].low for entry in entries) == list(range(2, 18))


def test_a_search_keeps_what_is_added_to_its_store_meanwhile(tmp_path, monkeypatch):
    def measure(kernels, shapes, rounds=None):
        tiles.import_(tmp_path / "paddle.json", tmp_path / "store.json")
        return [cinnpy.Measurement("ok", 1.0)] * len(kernels)

    conditions = {"target": cinnpy.get_target("cpu"), "cache": "", "compiler": "", "devices": 1}
    idle = nullcontext(SimpleNamespace(measure=measure, compare=measure, **conditions))
    monkeypatch.setattr("cinnpy.tile_config.searcher.Measurer", lambda *_: idle)
    where = tile_config.bucket((2, 9), (2, 9))
    found = tile_config.search(
        "rms_norm", [where], store=tmp_path / "store.json", strategy="random"
    )
    stored = tile_config.Store.load(tmp_path / "store.json")
    assert len(stored.entries) == 2 and stored.trials == found.trials


def test_an_export_keeps_the_fields_that_it_does_not_know(run):
    file = Path(run("tile-config export paddle.json -o root").out.strip())
    file.write_text(theirs := paddle_line(3).replace("{", '{"score": 7, ', 1))
    run("tile-config export paddle.json -o root")
    assert file.read_text().startswith(theirs) and len(file.read_text().splitlines()) == 2


def test_an_export_takes_a_name(run, tmp_path):
    assert "--export" in run(f"{RECALL} --name my_relu", 1).err
    run(f"{RECALL} --export a.c --name my_relu")
    assert " my_relu(" in (tmp_path / "a.h").read_text()


def test_two_replays_are_saved_and_reported_side_by_side(run):
    cinnpy.load_dataset("cpu-spaces")[:1000:10].save("spaces.parquet")
    Path("mine.py").write_text(
        "import cinnpy\n@cinnpy.register_model\ndef mine():\n    return cinnpy.AnalyticalModel()\n"
    )
    common = "replay spaces.parquet --trials 8 --seeds 2"
    printed = run(
        f"{common} --model cinn --model mine --plugin mine.py --hold-out kernel -o a.json", 1
    )
    assert "leaves nothing to train on" in printed.err
    printed = run(
        f"{common} --model cinn --model mine --plugin mine.py --hold-out workload -o a.json"
    )
    assert "Lead over cinn" in printed.out and "searched 4 of 4" in printed.err
    run(f"{common} --strategy climb -o b.json")
    run("report a.json b.json -o both.html")
    assert "mine (workload unseen)" in Path("both.html").read_text()
    run("replay cpu-matmul-space --trials 1 --seeds 1 --strategy climb -o c.json")
    assert "different data" in run("report a.json c.json -o both.html", 1).err
    assert (
        "spaces.parquet cannot be read as a result"
        in run("report a.json spaces.parquet -o both.html", 1).err
    )
    assert "would be lost" in run(f"{common} -o mine.py", 1).err

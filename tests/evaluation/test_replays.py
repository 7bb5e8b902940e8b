import copy
import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import cinnpy
from cinnpy.evaluation import replay_jobs
from cinnpy.space.describing import joined
from tests.helpers import FEW_TREES, Memoriser


def bowl(path, centre, failing=False):
    """A made-up table with one best row."""
    table = pd.DataFrame(itertools.product(range(12), repeat=3), columns=list("abc"))
    table["seconds"] = (1 + ((table - np.array(centre)) ** 2).sum(axis=1) / 4).mask(
        failing & (table["a"] % 2 == 1)
    )
    table.to_csv(path, index=False)
    return path


def test_a_replay_is_honest_and_beats_random(tmp_path):
    data = cinnpy.load_dataset(bowl(tmp_path / "t.csv", 4, failing=True))
    result = cinnpy.replay(data, trials=60, seeds=3)
    assert all(len(set(rows)) == len(rows) == 60 for rows in result.picks)
    assert result.share_of_optimum == pytest.approx(
        np.mean([1 / np.nanmin(data.seconds[rows]) for rows in result.picks])
    )
    assert result.share_of_optimum > result.summary()["random_share_of_optimum"]
    assert len(cinnpy.replay(data[:5], trials=60, seeds=1).picks[0]) == 5


def test_a_prior_helps_at_once(tmp_path):
    assert (
        cinnpy.replay(
            bowl(tmp_path / "t.csv", 4), 12, 2, [bowl(tmp_path / "p.csv", (4, 4, 5))]
        ).share_of_optimum
        == 1
    )


def test_several_strategies_are_compared_and_drawn(tmp_path):
    class First:
        def propose(self, space, history, count, rng):
            return [{"a": 4, "b": 4, "c": 4}]

    result = cinnpy.replay(bowl(tmp_path / "t.csv", 4), 12, 2, strategy=[First(), "climb"])
    assert list(result.summary()["strategies"]) == ["First", "climb", "random"]
    assert result.curves.tolist() == [[1] * 12] * 2
    assert len(cinnpy.plots.replay_curves(result).get_legend().get_texts()) == 3


@pytest.fixture(scope="module")
def filters():
    """A tenth of the image filter's tables on three GPUs."""
    data = cinnpy.load_dataset("gpu-spaces")
    frame = data.to_frame()
    return data[frame["device"].isin(["cuda:a100", "cuda:a4000", "hip:w6600"]).to_numpy()][::11]


def test_random_search_has_its_exact_expectation_and_worth(tmp_path):
    seconds = [4, 1, np.nan, 2, 8, 2]
    pd.DataFrame({"x": range(6), "seconds": seconds}).to_csv(tmp_path / "t.csv", index=False)
    result = cinnpy.replay(tmp_path / "t.csv", seeds=2, strategy="random")
    shares = np.nan_to_num(1 / np.array(seconds))
    exact = [
        np.mean([max(some) for some in itertools.combinations(shares, k)]) for k in range(1, 7)
    ]
    frame = result.to_frame()
    assert list(frame) == ["row", "task", "seed", "trial", "share"] and set(frame.row) == {"random"}
    assert frame.groupby("trial")["share"].mean().tolist() == pytest.approx(exact)
    assert result.curves[0].tolist() == np.maximum.accumulate(shares[result.picks[0]]).tolist()
    assert result.worth.loc["random"].tolist() == pytest.approx([1, 6])


@pytest.mark.parametrize(("hold_out", "folds"), [("device", 3), ("kernel", 1)])
def test_a_model_never_trains_on_what_is_held_out(filters, small_data, hold_out, folds):
    trained, searched = [], []

    class Spy:
        def fit(self, data):
            self.seen = set(data.to_frame()[hold_out.replace("kernel", "operator")])
            trained.append(len(data))

        def update(self, candidates, seconds):
            pass

        def predict(self, candidates):
            template = candidates[0].template
            searched.append(self.seen & {template.device, template.name.partition(":")[0]})
            return cinnpy.extract_features(candidates)["occupancy"]

    cinnpy.replay(filters, 2, 1, model=Spy, hold_out=hold_out, train=small_data)
    assert len(trained) == folds and min(trained) >= len(small_data.own)
    assert searched and not any(searched)


def test_a_model_that_only_memorises_gains_nothing(filters):
    told = Memoriser()
    told.update(filters.candidates, np.nan_to_num(filters.seconds, nan=1))
    models = {"class": Memoriser, "told": told, "trees": FEW_TREES}
    result = cinnpy.replay(filters, 8, 6, model=models, hold_out="device")
    leads = result.against("random")
    assert (leads.loc[["class", "told"], "low"] < 0).all() and leads.loc[("trees", 1), "lead"] > 0.1
    with pytest.raises(cinnpy.InputError, match="before any training"):
        cinnpy.replay(filters, 8, 1, model=lambda: copy.deepcopy(told), hold_out="device")


def test_holding_out_the_only_kernel_is_refused(filters):
    with pytest.raises(cinnpy.InputError, match="leaves nothing to train on"):
        cinnpy.replay(filters, hold_out="kernel")


def test_tasks_that_share_a_space_do_not_share_their_luck():
    same = cinnpy.load_dataset("gpu-spaces")
    same = same[same.to_frame()["device"].isin(["cuda:a100", "cuda:a4000"]).to_numpy()]
    first, second = cinnpy.replay(same, 3, 1, strategy="random").tried["random"]
    assert [same.candidates[n].knobs for n in first[0]] != [
        same.candidates[n].knobs for n in second[0]
    ]


def test_a_replay_starts_where_tune_function_would(filters):
    data = filters[filters.tasks == filters.tasks[0]]
    result = cinnpy.replay(data, trials=6, seeds=1)
    rows = {frozenset(each.knobs.items()): n for n, each in enumerate(data.candidates)}
    table = data.candidates[0].table
    space = cinnpy.knob_space(
        table.name,
        dict(zip(table.knobs, table.levels, strict=True)),
        [lambda config: frozenset(config.items()) in rows],
        describe=lambda config: data.candidates[rows[frozenset(config.items())]].description,
    )
    live = cinnpy.tune_function(lambda c: data.seconds[rows[frozenset(c.items())]], space, 1)
    assert live.history.candidates[0].description == data.candidates[result.picks[0][0]].description


def test_rows_are_named_by_what_varies(filters):
    def rows(**options):
        return list(cinnpy.replay(filters[:60], 1, 1, **options).shares)

    two = {"a": "analytical", "random": "random"}
    assert rows(model="analytical") == ["evolution", "random"]
    assert rows(model=two, strategy=["evolution", "climb"]) == [
        "a",
        "random model",
        "climb",
        "random",
    ]
    assert rows(model={"a": "analytical"}, strategy=["evolution", cinnpy.Evolution()])[:2] == [
        "a, evolution",
        "a, Evolution",
    ]


def test_a_log_says_that_random_is_flattered_and_may_break_our_limits():
    data = cinnpy.load_dataset("roller-v100")
    log = data[(data.to_frame()["workload"] == "matmul:m=65536,n=1024,k=2").to_numpy()]
    with pytest.warns(UserWarning, match="random is flattered"):
        result = cinnpy.replay(log, trials=len(log), seeds=1, strategy="random")
    assert "flattered" in repr(result) and result.share_of_optimum == 1


def test_a_whole_space_is_no_log_and_a_sparse_rising_table_is(filters, tmp_path):
    assert "flattered" not in repr(cinnpy.replay(filters, 1, 1, strategy="climb"))
    table = pd.DataFrame({"a": range(40), "b": range(40), "seconds": np.arange(40, 0, -1)})
    table.to_csv(tmp_path / "log.csv", index=False)
    with pytest.warns(UserWarning, match="random is flattered"):
        cinnpy.replay(cinnpy.import_table(tmp_path / "log.csv", knobs=["a", "b"]).dataset, 1, 1)


def test_a_model_that_has_seen_the_task_gets_a_warning(filters):
    model = cinnpy.FeatureModel(estimator=FEW_TREES, perceptrons=0).fit(filters[:100])
    with pytest.warns(UserWarning, match="trained on 1 of the 3 tasks"):
        cinnpy.replay(filters, trials=1, seeds=1, model=model)


def test_two_runs_give_one_file_and_the_second_does_only_what_is_new(
    filters, tmp_path, monkeypatch
):
    def run(name, **options):
        lines = []
        cinnpy.replay(
            filters, 4, 2, model=FEW_TREES, hold_out="device", report=lines.append, **options
        ).save(tmp_path / name)
        return [line.split()[0] for line in lines]

    assert sorted(run("cold.json")) == ["searched"] * 3 + ["training"] * 3
    assert run("warm.json") == []
    assert run("more.json", strategy={"new": cinnpy.Evolution()}) == ["searched"] * 3
    monkeypatch.setenv("CINNPY_CACHE", str(tmp_path / "another"))
    monkeypatch.setattr(replay_jobs, "WORTH_PROCESSES", 0)
    run("again.json")
    assert len({(tmp_path / f"{name}.json").read_text() for name in ("cold", "warm", "again")}) == 1


def test_a_users_own_row_resumes_from_a_checkpoint(filters, tmp_path):
    def stop(line):
        if line.startswith("searched 2"):
            raise KeyboardInterrupt

    options = {"trials": 3, "seeds": 1, "model": Memoriser, "checkpoint": tmp_path / "so-far"}
    with pytest.raises(KeyboardInterrupt):
        cinnpy.replay(filters, report=stop, **options)
    resumed = cinnpy.replay(filters, report=(lines := []).append, **options)
    assert [line[:10] for line in lines] == ["resuming f", "searched 3"]
    assert not options["checkpoint"].exists()
    assert resumed.tried == cinnpy.replay(filters, **options).tried


def test_a_checkpoint_is_not_taken_for_another_models(filters, tmp_path):
    class Other(Memoriser):
        pass

    def stop(line):
        raise KeyboardInterrupt

    options = {"trials": 1, "seeds": 1, "checkpoint": tmp_path / "so-far"}
    with pytest.raises(KeyboardInterrupt):
        cinnpy.replay(filters, model=Memoriser, report=stop, **options)
    cinnpy.replay(filters, model=Other, report=(lines := []).append, **options)
    assert sum(line.startswith("searched") for line in lines) == 3


def test_a_device_or_a_kernel_is_held_out_under_any_name(filters):
    a100 = filters[filters.tasks == filters.tasks[0]]
    configs = a100.candidates.configs
    renamed = cinnpy.Candidates.from_matrix(
        replace(configs[0].table, device="mine"), configs.values
    )
    mine = cinnpy.Dataset(joined(renamed, a100.candidates.descriptions), a100.table)
    with pytest.raises(cinnpy.InputError, match="leaves nothing"):
        cinnpy.replay(mine, hold_out="device", train=a100)
    layers = cinnpy.load_dataset("cpu-layers")
    products = layers[layers.to_frame()["operator"].eq("Gemm").to_numpy()]
    with pytest.raises(cinnpy.InputError, match="leaves nothing"):
        cinnpy.replay(cinnpy.load_dataset("cpu-spaces")[:50], hold_out="kernel", train=products)
    with pytest.raises(cinnpy.InputError, match="no description"):
        cinnpy.replay(filters, hold_out="device", train=cinnpy.Dataset(configs, a100.table))


def test_a_saved_result_keeps_the_caveat_of_a_model_that_has_seen_its_tasks(filters, tmp_path):
    with pytest.warns(UserWarning, match="trained on 3 of the 3"):
        settings = cinnpy.SearchSettings(batch=np.int64(1))
        cinnpy.replay(filters, 1, 1, settings=settings).save(tmp_path / "a.json")
    cinnpy.replay(filters, 1, 1, model=DecisionTreeRegressor, hold_out="device").save(
        tmp_path / "b.json"
    )
    assert (
        "was trained on 3" in cinnpy.load_result(tmp_path / "b.json", tmp_path / "a.json").caption
    )

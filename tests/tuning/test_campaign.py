import threading
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

import cinnpy
from cinnpy.measure import trial
from cinnpy.measure.workers import WorkerLost
from cinnpy.search import loop, problems
from cinnpy.search.study import Study
from cinnpy.tuning import campaign
from experiments import collect_gpu

WORKS = ["matmul:m=32,n=96,k=8", "softmax:rows=9,cols=200"]


def test_a_campaign_is_even_marks_its_records_and_adds_to_its_file(measurer, tmp_path):
    first = cinnpy.collect(WORKS, measurer, tmp_path / "d.parquet", trials=10)
    origins = Counter(first.column("origin"))
    assert (origins["vendor"], origins["repeat"], origins["random"] + origins["model"]) == (
        2,
        1,
        20,
    )
    assert min(origins["random"], origins["model"]) >= 8
    cinnpy.collect(WORKS, measurer, tmp_path / "d.parquet", trials=12)
    both = cinnpy.load_dataset(tmp_path / "d.parquet")
    assert (both.seconds[: len(first)] == first.seconds).all()
    tried = both[[origin in ("random", "model") for origin in both.column("origin")]]
    assert (
        list(Counter(tried.tasks).values()) == [12, 12] and len(tried.candidates.distinct()) == 24
    )


def test_what_another_run_adds_meanwhile_is_kept(measurer, small_data, tmp_path, monkeypatch):
    file, others = tmp_path / "d.parquet", iter(small_data)
    monkeypatch.setattr(campaign, "SAVE_SECONDS", -1)
    monkeypatch.setattr(problems, "has_vendor", lambda _: False)

    def add_one(_):
        cinnpy.Dataset.of([*cinnpy.load_dataset(file), next(others)]).save(file)

    cinnpy.collect(["relu:shape=999"], measurer, file, trials=2, model="random", report=add_one)
    names = Counter(cinnpy.load_dataset(file).to_frame()["workload"])
    assert names == {"relu:shape=999": 2, small_data.candidates[0].template.name: 2}


def test_it_stops_on_time_and_saves_when_interrupted(measurer, tmp_path, monkeypatch):
    ticks = iter(range(0, 10**6, 10))
    for module in (campaign, loop):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    assert 0 < len(cinnpy.collect(WORKS, measurer, tmp_path / "a.parquet", minutes=3)) < 12

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cinnpy.collect(WORKS, measurer, tmp_path / "b.parquet", trials=9, report=interrupt)
    assert len(cinnpy.load_dataset(tmp_path / "b.parquet").ok) > 0


def test_the_gpu_campaigns_whole_flow_on_the_cpu(tmp_path, monkeypatch):
    assert len({cinnpy.workload(name).key for name in collect_gpu.campaign_workloads()}) >= 60
    monkeypatch.setattr(collect_gpu, "campaign_workloads", lambda: WORKS)
    monkeypatch.setattr(collect_gpu, "CACHE_MULTIPLE", 0.01)
    collect_gpu.main(["--target", "cpu", "--trials", "10", "--output", str(tmp_path / "d.parquet")])
    assert Counter(cinnpy.load_dataset(tmp_path / "d.parquet").column("origin"))["model"] >= 8
    assert "GB/s" in (tmp_path / "d.md").read_text()


def test_one_slow_build_holds_up_no_other_workload_on_a_gpu(tmp_path, monkeypatch):
    """The first build ends only once the five other workloads have all of their records."""
    others_done, builds, told = threading.Event(), [], []

    class Builder:
        def call(self, function, *arguments, timeout=None):
            if function is trial.build_candidate:
                builds.append(arguments)
                if builds[0] is arguments:
                    assert others_done.wait(30), "the campaign waited for the slow build"
                raise WorkerLost("crash", "nothing is built here, and so nothing is timed")

    def tell(tuner, *arguments, tell=Study.tell):
        told.append(tuner)
        if len(told) == 5 * 2:
            others_done.set()
        return tell(tuner, *arguments)

    pool = SimpleNamespace(
        target=cinnpy.get_target("h100"),
        builders=[Builder(), Builder()],
        timers=[Builder()],
        close=lambda: None,
    )
    monkeypatch.setattr("cinnpy.measure.measurer.open_pool", lambda *_: pool)
    monkeypatch.setattr(Study, "tell", tell)
    monkeypatch.setattr(problems, "has_vendor", lambda _: False)
    works = [f"relu:shape={4096 * n}" for n in range(1, 7)]
    data = cinnpy.collect(works, "h100", tmp_path / "d.parquet", trials=2, model="random")
    assert list(Counter(data.tasks).values()) == [2] * 6
    assert len(builds) == 12  # None again, though each was started ahead and then failed.


def test_a_campaign_does_not_mix_cache_modes(measurer, small_data, tmp_path):
    record = small_data[0]
    sketch = cinnpy.Sketch(record.candidate.sketch.schedule, measurer.target)
    cold = replace(
        record,
        candidate=cinnpy.Candidate(sketch, record.candidate.values),
        measurement=replace(record.measurement, cache="cold", method="in any words"),
    )
    cinnpy.Dataset.of([cold]).save(tmp_path / "d.parquet")
    with pytest.raises(cinnpy.InputError, match="timed with a cold cache"):
        cinnpy.collect([sketch.workload], measurer, tmp_path / "d.parquet", trials=2)


class FakeGpu:
    """A measurer that compiles nothing. Every kernel takes a made-up second, unless it is wrong."""

    target, builders, devices, batches_at_once, cache = cinnpy.get_target("h100"), 16, 1, 1, "warm"
    skips_twins = False

    def __init__(self, outcome_of=lambda _: "ok"):
        self.outcome_of, self.batches = outcome_of, []

    def start_build(self, candidate):
        return None

    def measure(self, candidates):
        self.batches.append((candidates[0].template.name, len(candidates)))
        for outcome in map(self.outcome_of, candidates):
            yield cinnpy.Measurement("ok", 1.0) if outcome == "ok" else cinnpy.Measurement(outcome)


def test_cheap_workloads_and_small_batches_come_first_and_vendors_hold_nothing_up(
    tmp_path, monkeypatch
):
    gpu, all_measured = FakeGpu(), threading.Event()

    def measure_vendor(_):
        assert all_measured.wait(30), "the campaign waited for a vendor"
        return cinnpy.Measurement("ok", 1.0)

    def tell(study, *arguments, tell=Study.tell):
        if study.trials == 15 and study.problem.workload.name == works[0]:
            all_measured.set()
        return tell(study, *arguments)

    gpu.measure_vendor = measure_vendor
    monkeypatch.setattr(campaign, "Measurer", FakeGpu)
    monkeypatch.setattr(campaign, "REPEAT_EVERY", 1000)
    monkeypatch.setattr(Study, "tell", tell)
    works = ["relu:shape=16777216", "relu:shape=65536"]
    data = cinnpy.collect(works, gpu, tmp_path / "d.parquet", trials=16, model="random")
    assert gpu.batches == [(name, size) for size in (4, 4, 8) for name in reversed(works)]
    assert Counter(data.column("origin"))["vendor"] == 2


def test_the_self_check_leaves_out_only_the_family_that_failed(monkeypatch):
    monkeypatch.setattr(collect_gpu, "SELF_CHECK", ["matmul:m=64,n=64,k=64,dtype=float16"])
    unbuilt = iter(["build_error"])  # One kernel that does not build condemns nothing.
    gpu = FakeGpu(lambda c: "wrong_result" if "mma" in c.sketch.texts[2] else next(unbuilt, "ok"))
    failed = collect_gpu.failed_families(gpu, collect_gpu.start_self_check(gpu))
    assert list(failed) == ["tensor_core_tile in float16"]
    name = "linear:m=256,n=512,k=128,dtype=float16"
    spaces = {name: cinnpy.search_space(name, gpu.target)}
    (task,) = collect_gpu.without_families(spaces, failed)
    assert [family.rules for family in task.space.families.values()] == [{"multi_level_tile"}]
    with pytest.raises(cinnpy.SetupError, match="nothing to measure"):
        collect_gpu.without_families(spaces, {**failed, "multi_level_tile in float16": "crash"})

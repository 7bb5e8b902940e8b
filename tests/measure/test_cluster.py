import os
import signal
from dataclasses import replace

import pytest

import cinnpy
from cinnpy.measure.cluster import Device, _choose
from cinnpy.measure.crew import Crew
from cinnpy.measure.workers import DeviceLost
from tests.helpers import QUICK, Memoriser


def test_a_real_cluster_survives_a_killed_worker_and_a_lost_node(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray on the loopback.
    ray = pytest.importorskip("ray", reason="Ray is not installed")
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
    options = {"object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=0, include_dashboard=False, **options)
        nodes = [cluster.add_node(num_cpus=1, **options) for _ in range(2)]
        ray.init(cluster.address, _node_ip_address="127.0.0.1")

        def lose_the_busy_node(now):
            if now.trials == 2:
                free = ray._private.state.available_resources_per_node()
                (busy,) = (node for node in nodes if not free[node.node_id].get("CPU"))
                cluster.remove_node(busy)

        result = cinnpy.tune(
            "relu:shape=4096", trials=4, timing=QUICK, ray="auto", progress=lose_the_busy_node,
            strategy="climb", settings=cinnpy.SearchSettings(batch=2),
        )  # fmt: skip
        assert result.trials == 4 and set(result.history.column("outcome")) == {"ok"}
        assert sum(node["Alive"] for node in ray.nodes()) == 2

        def run(config):
            if config["x"] == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return config["x"]

        result = cinnpy.tune_function(run, cinnpy.knob_space("f", {"x": [0, 1]}), ray="auto")
        assert sorted(result.history.column("outcome")) == ["crash", "ok"]

        data, options = cinnpy.load_dataset("cpu")[:130], {"trials": 4, "seeds": 2}
        spread = cinnpy.replay(data, model=Memoriser, ray="auto", **options)
        assert spread.tried == cinnpy.replay(data, model=Memoriser, **options).tried
    finally:
        ray.shutdown()
        cluster.shutdown()


def test_only_devices_that_can_run_each_others_binaries_are_used():
    cpu, h100 = cinnpy.get_target("cpu:2"), cinnpy.get_target("h100")
    first = Device("a", "a", cpu, frozenset(["avx2", "avx_vnni"]))
    cpus = {1: first, 2: replace(first, cpu_flags=frozenset(["avx2"])), 3: replace(first, node="c")}
    assert list(_choose(cpus, cpu)) == [1, 3]
    gpus = {1: replace(first, target=cinnpy.get_target("t4")), 2: replace(first, target=h100)}
    assert list(_choose(gpus, h100)) == [2]


def test_a_job_goes_to_another_worker_when_its_device_is_lost_until_none_is_left():
    lost = {"a"}

    def job(worker):
        if worker in lost:
            raise DeviceLost(worker)
        return worker

    crew = Crew(["a", "b"])
    assert [crew.submit(job).result() for _ in range(3)] == ["b"] * 3
    lost.add("b")
    for _ in range(2):
        with pytest.raises(cinnpy.SetupError):
            crew.submit(job).result()

import os
import signal

import pytest

import cinnpy
from tests.helpers import QUICK


def test_a_real_cluster_survives_a_worker_killed_mid_batch(monkeypatch):
    ray = pytest.importorskip("ray", reason="Ray is not installed")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
    ray.init(
        "local",
        num_cpus=2,
        include_dashboard=False,
        object_store_memory=100 << 20,
        _node_ip_address="127.0.0.1",
    )
    try:
        with cinnpy.Measurer("cpu", QUICK, ray="auto") as measurer:
            (timer,) = measurer._pool.timers
            results, works = [], ("matmul:m=32,n=96,k=8", "softmax:rows=9,cols=200")
            batch = [c for work in works for c in cinnpy.search_space(work).sample(3, 0)]
            for result in measurer.measure(batch):
                results.append(result)
                if len(results) == 2:
                    assert (
                        ray.available_resources().get("CPU", 0) == 0
                    )  # Nothing can share the device.
                    os.kill(timer.call(os.getpid), signal.SIGKILL)
        assert [r.outcome for r in results] == ["ok"] * 6 and all(r.machine for r in results)
        assert cinnpy.tune("relu:shape=64", trials=2, timing=QUICK, ray="auto").seconds > 0
    finally:
        ray.shutdown()

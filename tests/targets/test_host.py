import os

import loky.backend.context
import pytest

import cinnpy
from cinnpy.measure import cluster
from cinnpy.targets import host
from cinnpy.targets.host import usable_cores


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    set_quota(monkeypatch, 8)
    for variable in ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "LOKY_MAX_CPU_COUNT"):
        monkeypatch.delenv(variable, raising=False)


def set_quota(monkeypatch, cores):
    monkeypatch.setattr(loky.backend.context, "_cpu_count_cgroup", lambda _: cores)


@pytest.mark.parametrize(
    ("value", "threads"),
    [("3", 3), (" 3 ", 3), ("4,2", 4), ("64", 8), ("", 8), ("0", 8), ("-2", 8), ("many", 8)],
)
def test_cpu_keeps_within_omp_num_threads(monkeypatch, value, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert cinnpy.get_target("cpu") == cinnpy.get_target(f"cpu:{threads}")
    assert cinnpy.get_target("cpu").cores == threads
    assert usable_cores() == 8  # Compilers are processes, which OpenMP has no say in.


def test_the_tightest_limit_holds(monkeypatch):
    assert cinnpy.get_target("cpu").cores == 8
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(7)))
    assert cinnpy.get_target("cpu").cores == 7
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    set_quota(monkeypatch, 5)
    assert cinnpy.get_target("cpu").cores == usable_cores() == 5
    monkeypatch.setenv("OMP_THREAD_LIMIT", "4")
    assert cinnpy.get_target("cpu").cores == 4


def test_a_number_of_threads_in_the_name_is_not_limited(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    set_quota(monkeypatch, 2)
    assert cinnpy.get_target("cpu:6").cores == 6


def test_a_ray_node_keeps_to_the_users_limit_and_not_to_the_one_that_ray_sets(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    device = cluster._describe("node", on_gpu=False).target
    assert device.cores == 8
    assert [cluster._cpu_within(limits).cores for limits in ([], [3], [64])] == [8, 3, 8]


def test_arm_processors_are_told_apart(monkeypatch):
    def name(*parts):
        text = "".join(f"CPU implementer\t: 0x41\nCPU part\t: {part}\n\n" for part in parts)
        monkeypatch.setattr(host, "_cpuinfo", lambda: text)
        return cinnpy.get_target("cpu").name

    monkeypatch.setattr(host.platform, "system", lambda: "Linux")
    monkeypatch.setattr(host.platform, "machine", lambda: "aarch64")
    assert name("0xd0c") == name("0xd0c", "0xd0c") == "aarch64 0x41/0xd0c"
    assert name("0xd40", "0xd05") == "aarch64 0x41/0xd05+0x41/0xd40"

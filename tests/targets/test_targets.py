import sys
from dataclasses import replace

import pytest

import cinnpy
from cinnpy.ir.serial import digest
from tests.measure.mock_cupy import Machine


def test_names():
    for name in ("k80", "v100", "t4", "a100", "h100", "h200", "rtx3080", "gtx1650"):
        assert cinnpy.get_target(f"cuda:{name}") == cinnpy.get_target(name.upper())
    assert cinnpy.get_target("hip:mi50").warp_size == 64
    assert cinnpy.get_target("cpu:1").key != cinnpy.get_target("cpu:2").key
    with pytest.raises(cinnpy.InputError, match="cuda:h100"):
        cinnpy.get_target("cuda:h900")


def test_a_file_describes_another_device(tmp_path):
    file, text = (
        tmp_path / "l4.toml",
        'name = "l4"\nkind = "cuda"\ncores = 58\ngflops = 30300\ngbps = 300\n',
    )
    file.write_text(text)
    assert cinnpy.search_space("relu:shape=4096", file).sample(1)[0].sketch.device == "cuda:l4"
    for bad, cause in [
        (text + "sms = 1", "sms"),
        (text.replace("58", "0"), "cores must be positive"),
        ("name = ", "l4.toml"),
        (text + 'arch = "Ada"', "must be written like sm_80, not 'ada'"),
        (text + "tensor_gflops = 121000", "must be written like sm_80"),
        ("name = " + "[" * 5000, "nested too deeply"),
        ("a." * 9000 + "a = 1", "limit of 16 KB"),
    ]:
        file.write_text(bad)
        with pytest.raises(cinnpy.InputError, match=cause):
            cinnpy.get_target(file)


@pytest.mark.parametrize("arch", ["sm_80", "SM_80", "sm80", "8.0", "compute_80"])
def test_a_files_architecture_brings_its_tensor_cores_and_its_limits(tmp_path, arch):
    text = f'name="g"\nkind="cuda"\ncores=108\ngflops=19492\ngbps=1555\narch="{arch}"\n'
    (file := tmp_path / "g.toml").write_text(text)
    target, listed = cinnpy.get_target(file), cinnpy.get_target("a100")
    assert replace(target, name="a100", l2_bytes=listed.l2_bytes, watts=listed.watts) == listed
    file.write_text(text + "shared_bytes = 1024")
    assert cinnpy.get_target(file).shared_bytes == 1024


def test_a_stored_target_opens_whatever_its_architecture_is_called():
    text = cinnpy.get_target("a100").json.replace("sm_80", "ampere")
    assert cinnpy.Target.from_json(text).json == text


def test_cuda_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(cinnpy.SetupError, match="cuda12 or cuda13"):
        cinnpy.tune("relu:shape=8", "cuda")


def test_the_released_gpus_are_as_they_were():
    names = "k80 p100 v100 t4 gtx1650 rtx2080ti a100 rtx3080 rtx3090 rtx4090 h100 h200 mi50 mi210"
    without_watts = [replace(cinnpy.get_target(name), watts=0) for name in names.split()]
    assert digest("".join(target.json for target in without_watts)) == "b483febd65891ae2"


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setitem(sys.modules, "cupy", machine.cupy)
    return machine


@pytest.mark.parametrize(
    ("name", "capability", "sms", "mhz", "memory_mhz", "bus_bits", "listed_as", "gbps"),
    [
        ("NVIDIA A100-SXM4-40GB", "80", 108, 1410, 1215, 5120, "a100", 1555),
        ("NVIDIA A100-SXM4-80GB", "80", 108, 1410, 1593, 5120, "a100-80gb", 2039),
        ("NVIDIA H100 80GB HBM3", "90", 132, 1980, 2619, 5120, "h100", 3350),
        ("NVIDIA H100 NVL", "90", 132, 1785, 2619, 6016, None, 3939),
        ("NVIDIA H200", "90", 132, 1980, 3201, 6016, "h200", 4800),
        ("NVIDIA H200 NVL", "90", 132, 1785, 3201, 6016, None, 4814),
        ("NVIDIA GH200 144G HBM3e", "90", 132, 1980, 3201, 6144, None, 4917),
        ("NVIDIA GeForce RTX 2080 Ti", "75", 68, 1545, 7000, 352, "rtx2080ti", 616),
    ],
)
def test_a_gpu_takes_a_listed_name_only_if_it_has_that_products_rates(
    machine, name, capability, sms, mhz, memory_mhz, bus_bits, listed_as, gbps
):
    machine.name, machine.capability = name, capability
    machine.attributes.update(
        MultiProcessorCount=sms,
        ClockRate=1000 * mhz,
        MemoryClockRate=1000 * memory_mhz,
        GlobalMemoryBusWidth=bus_bits,
    )
    target = cinnpy.get_target("cuda")
    assert (target.name, round(target.gbps)) == (listed_as or name, gbps)


@pytest.mark.parametrize(("name", "key"), [("NVIDIA H100", "cuda:h100"), ("New", "cuda:New")])
def test_a_gpus_limits_are_those_that_it_reports(machine, name, key):
    assert cinnpy.get_target("cuda") == cinnpy.get_target("h100")
    machine.name = name
    machine.attributes.update(L2CacheSize=60 << 20, MaxBlocksPerMultiprocessor=24)
    target = cinnpy.get_target("cuda")
    assert (target.key, target.l2_bytes, target.blocks_per_core) == (key, 60 << 20, 24)


@pytest.mark.parametrize(
    ("name", "capability", "sms", "mhz", "tflops"),
    [
        ("NVIDIA L4", "89", 58, 2040, 121),
        ("NVIDIA A40", "86", 84, 1740, 150),
        ("NVIDIA RTX A6000", "86", 84, 1800, 155),
        ("NVIDIA RTX 6000 Ada Generation", "89", 142, 2505, 364),
        ("NVIDIA L40", "89", 142, 2490, 181),
        ("NVIDIA GeForce RTX 3070", "86", 46, 1725, 41),
    ],
)
def test_an_unlisted_card_has_its_own_tensor_rate(machine, name, capability, sms, mhz, tflops):
    machine.name, machine.capability = name, capability
    machine.attributes.update(MultiProcessorCount=sms, ClockRate=1000 * mhz)
    assert round(cinnpy.get_target("cuda").peak_gflops("float16") / 1000) == tflops

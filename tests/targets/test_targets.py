import sys

import pytest

import cinnpy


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
    ]:
        file.write_text(bad)
        with pytest.raises(cinnpy.InputError, match=cause):
            cinnpy.get_target(file)


def test_cuda_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(cinnpy.SetupError, match="cuda12 or cuda13"):
        cinnpy.tune("relu:shape=8", "cuda")

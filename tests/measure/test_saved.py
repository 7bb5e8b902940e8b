"""A saved file opens however it is compressed, unless it would unpack to far more than it is."""

import gzip
import zipfile

import numpy as np
import pytest

import cinnpy
from cinnpy import files
from cinnpy.measure import saved

MB = 1 << 20


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(files, "MOST_MEMORY", MB)


def write(path, about, cells, packing):
    saved.write_saved(path, "network", about, {"w": np.zeros(cells, "uint8")})
    if packing == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
    elif packing != "none":
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w", packing) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    return path


def cells_in(path):
    return saved.read_saved(path, "network", lambda about, arrays: arrays["w"].size)


@pytest.mark.parametrize("packing", ["gzip", zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(("about", "cells"), [({}, MB), ({"pad": " " * MB}, 1)])
def test_too_much_is_refused_before_it_is_unpacked(packing, about, cells, tmp_path, monkeypatch):
    assert cells_in(write(tmp_path / "small.npz", {}, 1000, packing)) == 1000
    assert cells_in(write(tmp_path / "plain.npz", about, cells, "none")) == cells
    monkeypatch.delattr(saved, "_array")
    with pytest.raises(cinnpy.InputError, match="more than the limit"):
        cells_in(write(tmp_path / "packed.npz", about, cells, packing))


def test_short_json_that_makes_many_objects_is_refused(tmp_path):
    with pytest.raises(cinnpy.InputError, match="more than the limit"):
        cells_in(write(tmp_path / "net.npz", {"pad": [{}] * 10_000}, 1, zipfile.ZIP_DEFLATED))


def test_a_zip_whose_sizes_cannot_be_trusted_is_refused(tmp_path):
    with pytest.raises(cinnpy.InputError, match="uncompressed or deflated"):
        cells_in(write(tmp_path / "net.npz", {}, 1, zipfile.ZIP_BZIP2))

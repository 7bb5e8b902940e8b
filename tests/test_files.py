import bz2
import gzip
import lzma
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cinnpy
from cinnpy.files import FileKind, locked, read_document, start_of, write_files

NOTE = FileKind("note", lambda path: start_of(path).startswith(b"note"))


def test_a_link_is_followed_and_the_mode_is_kept(tmp_path):
    link, file = tmp_path / "link", tmp_path / "file"
    link.symlink_to("file")
    write_files(NOTE, {link: b"note 1"})
    file.chmod(0o600)
    write_files(NOTE, {link: b"note 2"})
    assert link.is_symlink() and file.read_bytes() == b"note 2"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert sorted(os.listdir(tmp_path)) == ["file", "link"]


def test_a_pipe_is_written_into(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_files(NOTE, {pipe: b"note"})
    assert os.read(reader, 99) == b"note" and pipe.is_fifo()
    os.close(reader)


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("XZ", lzma), ("bz2", bz2)])
def test_the_name_says_how_to_compress(suffix, library, tmp_path):
    file = tmp_path / f"a.txt.{suffix}"
    file.write_bytes(b"note that an earlier version left plain")
    for content in (b"note 1", b"note 2"):
        write_files(NOTE, {file: content})
        assert library.decompress(file.read_bytes()) == read_document(file) == content


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("other", "other is not a cinnpy note"),
        ("protected", "read-only"),
        ("loop", "in a loop"),
        ("astray", "no folder"),
        ("a.zst", "not .zst"),
    ],
)
def test_one_refused_file_stops_them_all(name, cause, tmp_path):
    (tmp_path / "other").write_text("mine")
    (tmp_path / "protected").write_text("note")
    (tmp_path / "protected").chmod(0o444)
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "astray").symlink_to("nowhere/file")
    with pytest.raises(cinnpy.InputError, match=cause):
        write_files(NOTE, {tmp_path / "first": b"note", tmp_path / name: b"note"})
    assert not (tmp_path / "first").exists() and (tmp_path / "other").read_text() == "mine"


def test_a_full_disk_leaves_every_file_as_it_was(tmp_path, full_disk):
    small, large = tmp_path / "small", tmp_path / "large"
    write_files(NOTE, {small: b"note 1", large: b"note 1"})
    with pytest.raises(cinnpy.SetupError, match=r"cannot write .*large"), full_disk(100):
        write_files(NOTE, {small: b"note 2", large: b"note 2" * 99})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"note 1"] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files with no name")
def test_a_process_that_is_killed_while_it_writes_leaves_no_draft(tmp_path):
    (file := tmp_path / "file").write_bytes(b"note 1")
    code = """if True:
        import os, sys
        from cinnpy import files
        os.fsync = lambda _: os.kill(os.getpid(), 9)
        files.write_files(files.FileKind("note", bool), {sys.argv[1]: b"note 2"})
    """
    assert subprocess.run([sys.executable, "-c", code, file]).returncode == -9
    assert os.listdir(tmp_path) == ["file"] and file.read_bytes() == b"note 1"


def test_a_file_is_written_where_drafts_need_names(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    write_files(NOTE, {tmp_path / "file": b"note"})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"note"]


def test_no_addition_is_lost_under_the_lock_whatever_name_it_is_made_by(tmp_path):
    (tmp_path / "links").mkdir()
    file, link, start = tmp_path / "file", tmp_path / "links" / "link", threading.Barrier(2)
    file.write_bytes(b"note")
    link.symlink_to(file)

    def add(path):
        start.wait()
        for _ in range(25):
            with locked(path):
                write_files(NOTE, {path: path.read_bytes() + b"+"})

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, [file, link]))
    assert file.read_bytes().count(b"+") == 50

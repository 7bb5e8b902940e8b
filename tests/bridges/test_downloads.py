import hashlib
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

import cinnpy
from cinnpy.bridges import downloads
from tests.helpers import log_line


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A one-file stand-in for roller-k80, in GitHub's layout."""
    path = "artifacts/tvm/ansor/matmul/a (2, 3).log"
    file = tmp_path / "site" / downloads.ROLLER.repository / downloads.ROLLER.commit / path
    file.parent.mkdir(parents=True)
    file.write_text(log_line())
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    monkeypatch.setattr(downloads, "registry", lambda name: [[digest, path]])
    return file


@pytest.fixture
def server(upstream, tmp_path, monkeypatch):
    """It first answers with each status in its list `refusals`."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.server.refusals:
                self.send_error(self.server.refusals.pop())
            else:
                super().do_GET()

    handler = partial(Handler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        running.refusals = []
        threading.Thread(target=running.serve_forever, daemon=True).start()
        monkeypatch.setenv("CINNPY_MIRROR", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        yield running
        running.shutdown()


def test_a_public_dataset_is_downloaded_checked_and_cached(server, upstream, tmp_path, monkeypatch):
    upstream.write_text(log_line(costs=[5]))
    with pytest.raises(cinnpy.SetupError, match="SHA-256"):
        cinnpy.load_dataset("roller-k80")
    upstream.write_text(log_line())
    assert cinnpy.load_dataset("roller-k80")[0].source == "roller-k80/matmul/a_(2,_3).log"
    server.shutdown()
    server.server_close()
    assert len(cinnpy.load_dataset("roller-k80")) == 1
    monkeypatch.setenv("CINNPY_CACHE", str(tmp_path / "another"))
    with pytest.raises(cinnpy.SetupError, match=r"Connect to the network.*set CINNPY_MIRROR"):
        cinnpy.load_dataset("roller-k80")


def test_a_download_is_retried_and_a_rate_limit_is_named(server):
    server.refusals = [429] * 9
    with pytest.raises(cinnpy.SetupError, match=r"limits the rate of requests \(HTTP 429\)"):
        cinnpy.load_dataset("roller-k80")
    server.refusals = [503, 429]
    assert len(cinnpy.load_dataset("roller-k80")) == 1


def test_a_folder_stands_in_for_the_download(upstream):
    with pytest.raises(cinnpy.InputError, match="holds neither"):
        cinnpy.load_dataset("roller-k80", mirror=upstream.parents[3])
    assert len(cinnpy.load_dataset("roller-k80", mirror=upstream.parents[4])) == 1


@pytest.mark.parametrize("name", ["roller-v100", "mmperf-sm80", "metaschedule-a100"])
def test_gpu_runs_ship_whole_and_need_no_download(name, monkeypatch):
    monkeypatch.delattr(downloads, "download")
    data, public = cinnpy.load_dataset(name), downloads.PUBLIC[name]
    assert len(data) == public.records
    assert {template.device for template in data.candidates.templates} == {public.device}


def test_a_shipped_dataset_holds_the_published_times(public_data):
    source = "roller-v100/matmul/"
    data = cinnpy.load_dataset("roller-v100")
    ours = data[pd.Series(data.column("source")).str.startswith(source).to_numpy()]
    theirs = cinnpy.import_ansor(public_data / source, "v100").dataset
    assert sorted(ours.ok.seconds) == sorted(theirs.ok.seconds)


def test_a_kernel_tuner_space_has_a_name(public_data):
    data = cinnpy.load_dataset("hub-convolution-a100", mirror=public_data)
    assert (len(data), len(data.ok)) == (4362, 4201)
    assert data[0].source == "benchmark_hub/convolution_milo/A100.json.gz"
    assert cinnpy.list_datasets().set_index("name").loc["hub-convolution-a100", "state"] == "cached"


@pytest.mark.parametrize("name", downloads.PUBLIC)
def test_the_registries_match_the_public_files(name, public_data):
    files = {
        downloads._local_copy(name, str(public_data), path, digest)
        for digest, path in downloads.registry(name)
    }
    assert files and files >= set((public_data / name).rglob("*.xz"))

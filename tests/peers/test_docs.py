"""The manual's blocks that are marked py, which need PyTorch."""

import re

import pytest

from tests.test_docs import PAGES

BLOCKS = {page.name: re.findall(r"```py\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES}


@pytest.mark.parametrize("page", ["networks.md", "pytorch.md"])
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = BLOCKS[page]
    exec(code, {})


def test_the_readmes_lines_give_a_latency_for_three_gpus(capsys):
    try:
        exec(BLOCKS["README.md"][0], {})
    except OSError as error:
        pytest.skip(f"the config could not be fetched: {error}")
    seconds = dict(line.split() for line in capsys.readouterr().out.splitlines())
    assert 2 > float(seconds["t4"]) > float(seconds["a100"]) > float(seconds["h100"]) > 0.02

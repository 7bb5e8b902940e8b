import json

import numpy as np
import pandas as pd
import pytest

import cinnpy

PLAIN = "tile,layout,time_ms\n8,row,1.5\n16,col,0.25\n32,row,timeout\n"
KNOBS = [{"tile": 8, "layout": "row"}, {"tile": 16, "layout": "col"}, {"tile": 32, "layout": "row"}]


def assert_plain(data):
    assert [candidate.knobs for candidate in data.candidates] == KNOBS
    np.testing.assert_allclose(data.seconds, [1.5e-3, 2.5e-4, np.nan])


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "Sweep of Monday\n\n" + PLAIN + ",,\n\n",
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t"),
        PLAIN.replace("time_ms", "time\n-,,(ms)"),
        PLAIN.replace("1.5", "1500 us").replace("0.25", "０.２５"),
        PLAIN.replace(",", " , ").replace("time_ms", "Time (ms)").replace("8 ", "8.0 "),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(PLAIN.splitlines())),
    ],
)
def test_a_table_as_people_save_it(text, tmp_path):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8", newline="")
    assert_plain(cinnpy.load_dataset(tmp_path / "t.csv"))


def test_a_parquet_table_and_a_round_trip(tmp_path):
    pd.DataFrame(KNOBS, index=[5, 3, 9]).assign(cost=[1500, 250, None]).to_parquet(
        tmp_path / "t.parquet"
    )
    cinnpy.import_table(tmp_path / "t.parquet", time="cost", unit="us").dataset.save(
        tmp_path / "ours.parquet"
    )
    assert_plain(data := cinnpy.load_dataset(tmp_path / "ours.parquet"))
    assert list(cinnpy.extract_features(data, "knobs")) == ["tile", "layout=col", "layout=row"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN.replace("time_ms", "speed").encode(), "name one with --time"),
        (PLAIN.replace("layout", "tile").encode(), "exactly one knob column"),
        (PLAIN.replace("1.5", '"1,500"').encode(), "t.csv:2: '1,500' could be read two ways"),
        (PLAIN.replace("1.5", "1,5").encode(), "t.csv:2: 4 cells"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (b"", "no columns"),
        ((PLAIN + "Total,,1.75\n").encode(), "t.csv:5: a Total row"),
    ],
)
def test_an_unclear_table_is_refused(content, cause, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(cinnpy.InputError, match=cause):
        cinnpy.import_table(tmp_path / "t.csv")


def test_a_kernel_tuner_cache_even_if_never_closed(tmp_path):
    times = [1.5, 0.25, "RuntimeFailedConfig", -1]
    cache = {
        str(n): knobs | {"time": time}
        for n, (knobs, time) in enumerate(zip([*KNOBS, KNOBS[0]], times, strict=True))
    }
    text = json.dumps(
        {
            "device_name": "G",
            "kernel_name": "k",
            "tune_params_keys": ["tile", "layout"],
            "cache": cache,
        }
    )
    for content in (text, text[:-2] + ","):
        (tmp_path / "k.json").write_text(content)
        result = cinnpy.import_kernel_tuner(tmp_path / "k.json")
        assert_plain(result.dataset)
        assert result.dataset[2].measurement.outcome == "run_error" and result.skipped[0].line == 4

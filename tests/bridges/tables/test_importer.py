import json
import warnings

import numpy as np
import pandas as pd
import pytest

import cinnpy

PLAIN = "tile,layout,time_ms\n8,row,1.5\n16,col,0.25\n32,row,timeout\n"
KNOBS = [{"tile": 8, "layout": "row"}, {"tile": 16, "layout": "col"}, {"tile": 32, "layout": "row"}]


@pytest.fixture
def read(tmp_path):
    """Imports a table's text, and gives the result and all its warnings as one text."""

    def call(text, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = cinnpy.import_table(tmp_path / "t.csv", **options)
        return result, "\n".join(str(warning.message) for warning in caught)

    return call


def knobs_of(result):
    return result.dataset.candidates.templates[0].knobs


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
        "Date,2024-01-01\nTime,12:30\n" + PLAIN,
        "Runtime,CUDA\nDuration,12\nSeeds,5\n" + PLAIN,
        "Knobs,,Time\n" + PLAIN,
        PLAIN.replace("16,", "tile,layout,time_ms\n16,"),
        PLAIN.replace(",", "|").replace("\n8", "\n---|---|---\n8"),
        "tile,layout,time,unit\n8,row,1.5,ms\n16,col,250,us\n32,row,,\n",
        "tile;layout;time_us\n8;row;1500\n16;col;250,000\n32;row;inf\n",
        PLAIN.replace(",", "\t"),
        PLAIN.replace("time_ms", "time\n-,,(ms)"),
        PLAIN.replace("1.5", "1500 us").replace("0.25", "０.２５"),
        PLAIN.replace(",", " , ").replace("time_ms", "Time (ms)").replace("8 ", "8.0 "),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(PLAIN.splitlines())),
    ],
)
@pytest.mark.filterwarnings("error")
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
        (b"tile;time\n8;1.250\n16;12,5\n", "t.csv:2: '1.250' could be .* --decimal"),
        (b"tile;time\n8;1,250\n16;12.5\n", "t.csv:2: '1,250' could be .* --decimal"),
        (b"tile;time\n1.024;3\n", "t.csv:2: '1.024' could be"),
        (b"value,duration,block\n0.1,0 days 00:00:02,8\n", "0 days.* --time. Its columns: value"),
        (b"Check,version,9.9\nCheck,arch,gfx\ngemm,nn_8,first,0.02\n", "has no header"),
        (b"Time,12:30\nbx,cost\n8,2\n", "line 2 has no columns .* --time. Its columns: bx, cost"),
        (b"Runtime,CUDA\nbx,cost\n8,2\n", "t.csv:2: this may be the header"),
        (b"Runtime,CUDA\nSeeds,5\nbx,cost\n8,2\n", "t.csv:3: this may be the header"),
        (b"Runtime,12\nSeeds,5\nbx,cost\n8,2\n", "line 3 has no columns .* --time"),
        (b"Duration,120\nbx,by,cost\n8,1,2\n", "line 2 has no columns .* --time"),
        (b"bx time_ms\n8 2\n", "t.csv:1: spaces do not part cells"),
        (b"a,b,time\n1,2,3\ntime,a,b\n3,1,2\n", "t.csv:3: a second header"),
        (b"tile,time_ms\n,(us)\n8,2\n", "said to be in ms and in us"),
        (b"tile,time\n,(cycles)\n8,2\n", "t.csv:2: .cycles. is not one of"),
    ],
)
def test_an_unclear_table_is_refused(content, cause, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(cinnpy.InputError, match=cause):
        cinnpy.import_table(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("name", "scale"),
    [
        ("perf_ms", 1e-3),
        ("wrapper_us", 1e-6),
        ("avgMs", 1e-3),
        ("Cost [µs]", 1e-6),
        ("ns/op", 1e-9),
    ],
)
def test_the_unit_may_be_any_word_of_the_name(name, scale, read):
    result, warned = read(f"tile,{name}\n8,2\n", time=name)
    assert result.dataset.seconds.tolist() == [2 * scale] and not warned


@pytest.mark.parametrize("name", ["Runtime", "times"])
def test_a_time_with_no_unit_is_refused(name, read):
    with pytest.raises(cinnpy.InputError, match=f"t.csv:3: {name} states no unit.* --unit"):
        read(f"tile,{name}\n4,2 ms\n8,2\n")
    result, warned = read(f"tile,{name}\n8,2\n", unit="ms")
    assert result.dataset.seconds.tolist() == [0.002] and not warned


def test_a_rate_is_no_time(read):
    with pytest.raises(cinnpy.InputError, match="GB/s looks like a rate"):
        read("tile,GB/s\n8,2\n", time="GB/s")


def test_the_report_says_what_was_decided(read):
    result, _ = read("Time,12:30\nbx,by,time_ms\n8,1,2\n16,1,3\n", knobs=["bx"])
    assert result.dataset.seconds.tolist() == [0.002, 0.003]
    assert result.report().splitlines() == [
        "2 records of 1 workloads (2 ok); 0 skipped",
        "  time: time_ms, in ms, by its name",
        "  knobs: bx",
        "  not knobs: by",
        "  header: line 2; the lines above it were not read",
    ]


@pytest.mark.parametrize(
    ("times", "decimal", "seconds"),
    [
        (("1.250", "12,5"), ",", [1250, 12.5]),
        (("1.234,5", "2 000"), ",", [1234.5, 2000]),
        (("1,250", "12.5"), ".", [1250, 12.5]),
        (("1.250", "12.5"), None, [1.25, 12.5]),
        (("1,250", "12,5"), None, [1.25, 12.5]),
    ],
)
def test_the_decimal_mark_is_named_or_shown_by_other_numbers(times, decimal, seconds, read):
    result, _ = read("tile;seconds\n8;{}\n16;{}\n".format(*times), decimal=decimal)
    assert result.dataset.seconds.tolist() == seconds


def test_a_row_that_starts_with_a_hash_is_kept_or_counted(read):
    result, _ = read("run,time_ms\n#1,2\n# warm from here on\n#2,3\n")
    assert [c.knobs["run"] for c in result.dataset.candidates] == ["#1", "#2"]
    assert [each.line for each in result.skipped] == [3]
    result, _ = read("tile,time_ms\n#1,2\n2,3\n")
    assert len(result.dataset) == 1 and [each.line for each in result.skipped] == [2]


def test_a_trial_that_has_only_started_is_no_failure(read):
    text = """clock,status,perf_ms,config
1.1,started,,"Config(block=16, warps=4)"
1.9,ok,0.8,"Config(block=16, warps=4)"
2.1,started,,"Config(block=32, warps=4)"
2.9,ok,0.5,"Config(block=32, warps=4)"
"""
    result, _ = read(text, time="perf_ms")
    assert result.dataset.seconds.tolist() == [0.0008, 0.0005]
    assert [each.line for each in result.skipped] == [2, 4]
    assert cinnpy.replay(result.dataset, trials=2, seeds=1, model="random").share_of_optimum == 1


def test_an_empty_time_is_a_failure_unless_the_config_is_seen_to_work(read):
    result, _ = read("tile,time_ms\n8,\n8,2\n16,\n")
    assert [(r.line, r.measurement.ok) for r in result.dataset] == [(3, True), (4, False)]
    assert [each.line for each in result.skipped] == [2]


def test_a_failed_status_outweighs_a_time_and_is_no_knob(read):
    result, _ = read("state,Status,time_ms\n16,passed,2\n64,incorrect,1\n")
    assert result.dataset.column("outcome").tolist() == ["ok", "unknown"]
    assert knobs_of(result) == ("state",)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("status", "ok", "OOM"),
        ("Result", "PASS", "out of memory"),
        ("run status", "Done", "Killed"),
        ("note", "", "OOM"),
        ("correct", "True", "False"),
        ("isCorrect", "1.0", "0.0"),
        ("valid", "yes", "no"),
        ("oom", "False", "True"),
        ("error", "None", "CUDA error: illegal address"),
        ("exit_code", "0", "137"),
    ],
)
def test_a_row_that_failed_has_no_time_however_it_says_so(name, good, bad, read):
    result, warned = read(f"tile,{name},ms\n1,{good},4\n2,{bad},1\n3,,5\n")
    np.testing.assert_array_equal(result.dataset.seconds, [0.004, np.nan, 0.005])
    assert knobs_of(result) == ("tile",) and not warned
    named, _ = read(f"tile,{name},ms\n1,{good},4\n2,{bad},1\n", knobs=["tile"])
    assert len(named.dataset.ok) == 1


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("state", "ok", "pruned"),
        ("status", "good", "bad"),
        ("status", "0", "1"),
        ("compile_ok", "True", "False"),
        ("error_msg", "", "too many registers"),
    ],
)
def test_an_unclear_status_is_refused_until_the_user_settles_it(name, good, bad, read):
    text = f"tile,{name},ms\n1,{good},4\n2,{bad},1\n"
    with pytest.raises(cinnpy.InputError, match=f"{name} is .* --ok {name}=VALUE"):
        read(text)
    assert [record.line for record in read(text, ok={name: good})[0].dataset.ok] == [2]
    assert len(read(text, ok={name: [good, bad]})[0].dataset.ok) == 2
    assert len(read(text, ignore=[name])[0].dataset.ok) == 2
    assert knobs_of(read(text, knobs=["tile", name])[0]) == ("tile", name)


def table_with(name, value):
    """20 rows of two knobs, and a column that holds value(row, time)."""
    rows = ((n, 7 * n % 20 + 1) for n in range(20))
    return f"a,b,us,{name}\n" + "".join(f"{n // 4},{n % 4},{t},{value(n, t)}\n" for n, t in rows)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rank", lambda row, time: time // 8),
        ("n_regs", lambda row, time: 32 + row % 3),
        ("min_us", lambda row, time: time // 8),
        ("error", lambda row, time: row % 3 / 1e3),
        ("bw", lambda row, time: round(500 / time, 2)),
        ("place", lambda row, time: time + 100),
        ("trial", lambda row, time: row),
        ("joules", lambda row, time: 3 * row % 20 + 0.5),
    ],
)
def test_a_measured_column_is_refused_and_never_a_knob_by_default(name, value, read):
    with pytest.raises(cinnpy.InputError, match=f": {name} may be measured.* --ignore {name}"):
        read(table_with(name, value))
    assert knobs_of(read(table_with(name, value), ignore=[name])[0]) == ("a", "b")
    assert knobs_of(read(table_with(name, value), knobs=["a", name])[0]) == ("a", name)


@pytest.mark.parametrize("name", ["two_pass", "timesteps", "pad_s", "maxnreg", "state"])
def test_a_knob_whose_name_is_like_a_results_stays_a_knob(name, read):
    assert knobs_of(read(table_with(name, lambda row, time: row % 2))[0]) == ("a", "b", name)


ROWS = [knobs | {"ms": ms} for knobs, ms in zip(KNOBS, [1.5, 0.25, None], strict=True)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.json", json.dumps(ROWS, indent=4)),
        ("t.json", "\ufeff" + "\r\n".join(map(json.dumps, ROWS))),
        ("t.jsonl", "\n".join(map(json.dumps, ROWS))),
        (
            "t.json",
            json.dumps([{"config": k, "ms": r["ms"]} for k, r in zip(KNOBS, ROWS, strict=True)]),
        ),
    ],
)
def test_a_json_list_of_configs_and_times_is_a_table(name, text, tmp_path):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert_plain(cinnpy.load_dataset(tmp_path / name))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"hidden_size": 768\n}', "JSON of an unknown format"),
        ("[1, 2]", "JSON of an unknown format"),
        ('[{"tile": 8}]', "no columns that look like the time"),
        ('[{"tile": 8, "ms": 1}', "not valid JSON"),
        ("[" * 9999, "not valid JSON"),
        ("// A sweep.\n[]", "not valid JSON"),
    ],
)
def test_other_json_is_not_called_a_damaged_log(text, cause, tmp_path):
    (file := tmp_path / "t.json").write_text(text)
    with pytest.raises(cinnpy.InputError, match=cause):
        cinnpy.load_dataset(file, "a100")
    (skipped,) = cinnpy.import_ansor(tmp_path, "a100").skipped
    assert "holds no Ansor record" in skipped.reason


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("tile,us\n8,1\nn/a,2\n", "tile has 'n/a' on line 3"),
        ("order,us\nrow,1\nROW,2\n", "'ROW' and 'row'"),
        ("config,us\n" + "".join(f"c{n},1\n" for n in range(20)), "config has a new text"),
    ],
)
def test_a_doubtful_knob_is_named(text, doubt, read):
    assert doubt in read(text)[1]


def test_a_label_for_each_row_is_no_knob_unless_it_is_asked_for(read):
    text = "name,tile,us\n" + "".join(f"kernel_{n},{n},{n % 3 + 1}\n" for n in range(20))
    result, warned = read(text)
    assert knobs_of(result) == ("tile",) and "not knobs: name" in result.report() and not warned
    assert knobs_of(read(text, knobs=["name", "tile"])[0]) == ("name", "tile")


def test_a_label_that_tells_rows_apart_stays_or_is_refused_if_it_is_costly(read):
    def text(rows, tiles):
        return "name,tile,us\n" + "".join(f"k{n},{n % tiles},1\n" for n in range(rows))

    for result, warned in (read(text(20, 4)), read(text(300, 1))):
        assert knobs_of(result) == ("name", "tile") and "makes training slow" in warned
    with pytest.raises(cinnpy.InputError, match=r"count as one config.* --ignore name"):
        read(text(300, 4))


def test_files_are_one_task_only_if_they_are_of_one_kernel(tmp_path):
    def imported(file, rows, **options):
        (tmp_path / file).write_text(f"block,time_ms\n{rows}")
        return cinnpy.import_table(tmp_path / file, device="a100", **options).dataset

    gemm, conv = imported("gemm.csv", "8,1\n16,1"), imported("conv.csv", "8,1\n16,1")
    assert gemm.tasks[0] != conv.tasks[0]
    assert imported("more.csv", "4,1\n8,1", name="gemm")[1].candidate.key == gemm[0].candidate.key

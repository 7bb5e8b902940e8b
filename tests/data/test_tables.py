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
def test_it_says_when_it_assumes_seconds(name, read):
    result, warned = read(f"tile,{name}\n8,2\n")
    assert result.dataset.seconds.tolist() == [2] and "seconds were assumed; use --unit" in warned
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


@pytest.mark.parametrize("name", ["status", "Result"])
def test_a_time_counts_in_silence_only_beside_a_success(name, read):
    result, warned = read(f"tile,{name},ms\n1,PASS,4\n2,FAIL,3\n3,running,2\n4,pruned,1\n5,,1\n")
    assert [record.line for record in result.dataset.ok] == [2, 5, 6]
    assert [each.line for each in result.skipped] == [4]
    assert warned.count("taken for a success") == 1 and "'pruned', first on line 5" in warned


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("id,us,tflops,bw\n1,20,10,65\n2,40,5,32.5\n3,10,20,130\n", ": tflops, bw may be measured"),
        ("id,us,GFLOPs\n1,20,7\n2,40,9\n", ": GFLOPs may be measured"),
        (
            "id,us,watts\n" + "".join(f"{n},{n % 3 + 1},{n}.5\n" for n in range(20)),
            ": watts may be",
        ),
        ("id,us,valid\n1,20,True\n2,1,False\n", ": valid may be measured"),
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


@pytest.mark.parametrize(
    ("rows", "tiles", "knobs", "doubt"),
    [
        (20, 4, ("name", "tile"), "makes training slow"),
        (300, 4, ("tile",), "was left out"),
        (300, 1, ("name", "tile"), "makes training slow"),
    ],
)
def test_a_label_that_tells_rows_apart_goes_only_if_it_is_costly(rows, tiles, knobs, doubt, read):
    result, warned = read("name,tile,us\n" + "".join(f"k{n},{n % tiles},1\n" for n in range(rows)))
    assert knobs_of(result) == knobs and doubt in warned and len(result.dataset) == rows


def test_files_are_one_task_only_if_they_are_of_one_kernel(tmp_path):
    def imported(file, rows, **options):
        (tmp_path / file).write_text(f"block,time_ms\n{rows}")
        return cinnpy.import_table(tmp_path / file, device="a100", **options).dataset

    gemm, conv = imported("gemm.csv", "8,1\n16,1"), imported("conv.csv", "8,1\n16,1")
    assert gemm.tasks[0] != conv.tasks[0]
    assert imported("more.csv", "4,1\n8,1", name="gemm")[1].candidate.key == gemm[0].candidate.key

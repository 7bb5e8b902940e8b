import itertools
import json

import numpy as np
import pytest
from scipy.special import softmax

import cinnpy
from cinnpy import tile_config as tiles
from cinnpy.tile_config import Entry, Objective, Store, bucket
from cinnpy.tile_config.buckets import holds
from cinnpy.tile_config.configs import GPU_KNOBS
from cinnpy.tile_config.dispatcher import choose
from cinnpy.tile_config.sketches import candidate_for, instantiate
from tests.helpers import QUICK

A100 = cinnpy.get_target("a100")


def config(*values):
    return dict(zip(GPU_KNOBS, values, strict=True))


def test_the_grid_is_cinns_and_covers_every_shape_once():
    assert len(tiles.paddle_grid()) == 37 and set(tiles.paddle_grid()) < set(tiles.grid())
    edges = [1, 2, 127, 128, 511, 512, 1023, 1024, 4095, 4096, 32767, 32768, 2**31 + 5]
    assert {
        sum(holds(b, s, r) for b in tiles.grid()) for s, r in itertools.product(edges, edges)
    } == {1}
    assert len(tiles.grid((2, 1023), (2, 1023))) == 9


def test_the_counts_of_valid_triples():
    counts = {
        (2, 2): 4,
        (2, 4096): 11,
        (128, 128): 34,
        (1024, 1024): 49,
        (2048, 1024): 86,
        (2048, 2048): 123,
        (16384, 512): 156,
    }
    assert {shape: len(tiles.valid_configs(*shape)) for shape in counts} == counts
    quick = {"warp_num": [1], "tree_reduce_num": range(1, 33), "spatial_inner_num": [1]}
    assert tiles.valid_configs(2, 2, ranges=quick) == [config(1, 32, 1)]
    assert tiles.valid_configs(2, 2, constraints=[lambda c, s, r: c["warp_num"] > 2]) == [
        config(4, 64, 1)
    ]


@pytest.mark.parametrize(
    ("shape", "dynamic", "expected"),
    [
        ((9, 9), ("rows", "cols"), (32, 1024, 1)),
        ((9, 2048), ("cols",), (8, 256, 1)),
        ((9, 100), ("rows",), (8, 32, 2)),
        ((9, 1000), ("rows",), (4, 128, 1)),
        ((3, 1000), (), (32, 1024, 1)),
        ((12000, 32), (), (8, 32, 4)),
    ],
)
def test_the_heuristic(shape, dynamic, expected):
    assert tiles.heuristic(*shape, dynamic, A100) == config(*expected)


def test_the_objectives_shapes():
    def count(cols, dynamic):
        return sum(
            Objective("softmax", most_shapes=300).shapes(bucket((2, 127), cols, dynamic)).values()
        )

    assert [
        count((2, 127), ["rows"]),
        count((2, 127), ["rows", "cols"]),
        count((128, 511), ["rows", "cols"]),
        count((2, 2), []),
    ] == [6, 39, 120, 1]
    where = bucket((1, 3), (5, 6))
    assert list(Objective("softmax", weights=[[0, 0, 1], [1, 0]]).shapes(where)) == [(3, 5)]
    assert Objective("softmax", histogram={(2, 6): 7, (99, 5): 1}).shapes(where) == {(2, 6): 7}
    with pytest.raises(cinnpy.InputError, match="needs 3 weights"):
        Objective("softmax", weights=[[1], [1, 1]]).shapes(where)


def test_a_histogram_file(tmp_path):
    (file := tmp_path / "h.csv").write_text("Rows;Cols;Count\r\n2;6;3\r\n2;6;4\r\n")
    assert tiles.read_histogram(file) == {(2, 6): 7}
    file.write_text("rows,cols,count\n2,6,1.250\n3,6,0.750\n")
    assert tiles.read_histogram(file) == {(2, 6): 1.25, (3, 6): 0.75}
    file.write_text("Rows,2\n# count,cols,rows\n1.5,6,2.0\n#9,9,9\n")
    with pytest.warns(UserWarning, match=r"h\.csv:4: it starts with #"):
        assert tiles.read_histogram(file) == {(2, 6): 1.5}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rows,cols\n2,six\n", r"h\.csv:2: rows and cols must be integers"),
        ("rows;cols;count\n128;1.000;35\n", r"h\.csv:2: '1.000' could be read two ways"),
        ("rows\tcols\n128\t1.000\n", r"h\.csv:2: '1.000' could be read two ways"),
        ("rows;cols;count\n128;64;1.000\n", r"h\.csv:2: '1.000' could be read two ways"),
        ("rows;cols;count\n128;64;1,200\n", r"h\.csv:2: '1,200' could be read two ways"),
        ("rows\tcols\tcount\n8\t8\t35\n9\t9\t1.200\n", r"h\.csv:3: '1.200' could be read"),
        ("rows,cols,count\n", "no shape"),
        ("128,64,35\n", "needs a header"),
    ],
)
def test_an_unclear_histogram_is_refused(text, cause, tmp_path):
    (file := tmp_path / "h.csv").write_text(text)
    with pytest.raises(cinnpy.InputError, match=cause):
        tiles.read_histogram(file)


PAIRS = sorted(
    {
        (c["warp_num"], c["tree_reduce_num"])
        for r in (7680 * 7, 128)
        for c in tiles.valid_configs(16384, r)
    }
)


@pytest.mark.parametrize("part", range(4))
def test_every_valid_pair_is_right_at_the_edges_and_where_nothing_divides(part, monkeypatch):
    monkeypatch.setattr("cinnpy.measure.emulator.LARGEST_PROBE_TERMS", 0)  # The shapes are given.
    assert len(PAIRS) == 60
    for number, (warps, across) in list(enumerate(PAIRS))[part::4]:
        work = instantiate(
            ("layer_norm", "rms_norm", "softmax")[number % 3], bucket((2, 11), (2, 1031)), 0, 0
        )
        candidate = candidate_for(work, A100, config(warps, across, (1, 2)[number % 2]))
        shapes = [{"rows": 2, "cols": 1031}, {"rows": 11, "cols": 2}, {"rows": 3, "cols": 67}]
        assert cinnpy.emulate(candidate, shapes) is None, candidate


def test_priority_then_recency_wins_and_policies():
    everything = bucket((2, 99), (2, 99))
    store = Store(
        [
            Entry("d", everything, config(n, 32, 1), priority)
            for n, priority in ((1, 2), (2, 2), (3, 0))
        ]
    )
    assert (
        choose(store, 5, 5, A100).config
        == choose(store, 5, 5, A100, policy="optimal").config
        == config(2, 32, 1)
    )
    assert (
        choose(store, 5, 5, A100, policy="default").config
        == choose(store, 1, 5, A100).config
        == config(32, 1024, 1)
    )
    assert choose(store, 5, 5, A100, policy="search", config=config(4, 64, 1)).config == config(
        4, 64, 1
    )
    with pytest.warns(UserWarning, match="gets the heuristic"):
        assert choose(store, 1, 5, A100, policy="optimal").device == "heuristic"


def test_what_we_write_is_paddles_format(tmp_path):
    entry = Entry("cuda:h100", bucket((128, 511), (512, 1023), ["rows"]), config(6, 64, 1), 2)
    (file,) = tiles.export_paddle(Store([entry]), tmp_path, "NVIDIA H100-80GB/..")
    assert file == tmp_path / "NVGPU_NVIDIA_H100_80GB___" / "S_R_EREBE" / "Sdynamic_Rstatic.json"
    assert json.loads(file.read_text()) == {
        "priority": 2,
        "bucketInfo": {
            "dimension": [
                {"lowerBound": 128, "upperBound": 511, "iterType": "S", "isDynamic": True},
                {"lowerBound": 512, "upperBound": 1023, "iterType": "R"},
            ]
        },
        "tileConfig": {"warpNum": "6", "treeReduceNum": "64", "spatialInnerNum": "1"},
    }
    assert tiles.load_configs(tmp_path).entries[0].is_for(cinnpy.get_target("h100"))
    file.write_text(file.read_text() + '\n{"bucketInfo": 3}\n')
    with pytest.raises(cinnpy.InputError, match=r"Rstatic\.json:3"):
        tiles.load_configs(file)
    file.write_text(json.dumps([{"bucketInfo": 3}], indent=2))
    with pytest.raises(cinnpy.InputError, match="1: each line must be one whole JSON object"):
        tiles.load_configs(file)


def test_paddles_own_files_round_trip(public_data, tmp_path):
    root = public_data / "paddle-tile-config"
    tiles.load_configs(root).save(tmp_path / "ours.json")
    store = tiles.load_configs(tmp_path / "ours.json")
    files = tiles.export_paddle(store, tmp_path / "out")
    assert (len(store.entries), len(files)) == (281, 9)
    for file in files:
        original = (root / file.relative_to(tmp_path / "out")).read_text().split()
        assert list(map(json.loads, file.read_text().split())) == list(map(json.loads, original))


def test_a_cpu_search_resumes_and_its_dispatcher_is_right_on_200_shapes(tmp_path):
    buckets = [
        bucket(rows, cols)
        for rows in ((2, 7), (8, 19), (20, 39))
        for cols in ((2, 15), (16, 63), (64, 199))
    ]
    options = {
        "store": tmp_path / "s.json",
        "ranges": {"rows_per_task": [1, 4], "map_lanes": [8, 16]},
        "share": 0.1,
        "timing": QUICK,
    }
    lines = []

    def stop_at_the_third(line):
        lines.append(line)
        if len(lines) == 3:
            raise KeyboardInterrupt

    goal = Objective("softmax", most_shapes=2)
    with pytest.raises(KeyboardInterrupt):
        tiles.search(goal, buckets, report=stop_at_the_third, **options)
    store = tiles.search(goal, buckets, report=lines.append, **options)
    assert [line.rpartition(", ")[2] for line in lines[3:]] == ["0 new trials"] * 3 + [
        "2 new trials"
    ] * 6
    assert tiles.heat_map(store).images[0].get_array().shape == (3, 3)

    dispatcher, rng = tiles.Dispatcher("softmax", tmp_path / "s.json"), np.random.default_rng(0)
    for rows, cols in np.exp(rng.uniform(0, np.log([50, 260]), (200, 2))).astype(int):
        x = rng.standard_normal((rows, cols), "float32")
        np.testing.assert_allclose(dispatcher(x), softmax(x, 1), rtol=1e-5)
    assert 9 < len(dispatcher.kernels) <= 11


def test_objectives_are_summed_and_static_sizes_get_their_own_kernels():
    where = bucket((2, 9), (30, 39), dynamic=["rows"])
    options = {
        "strategy": "exhaustive",
        "ranges": {"rows_per_task": [1], "map_lanes": [8], "reduce_lanes": [4, 8]},
        "timing": QUICK,
    }
    store = tiles.search(["layer_norm", "rms_norm"], [where], **options)
    assert [len(trials) for trials in store.trials.values()] == [2]
    dispatcher = tiles.Dispatcher("rms_norm", store, dynamic=["rows"])
    assert (
        dispatcher.kernel_for(2, 31)
        is dispatcher.kernel_for(9, 31)
        is not dispatcher.kernel_for(2, 32)
    )
    with pytest.raises(cinnpy.InputError, match="no config is valid"):
        tiles.search("softmax", [where], constraints=[lambda *_: False])

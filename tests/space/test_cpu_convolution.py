import random
import re
from dataclasses import replace

import numpy as np
import pytest

import cinnpy
from cinnpy.measure.check import Expected
from cinnpy.measure.inputs import make_inputs
from cinnpy.targets.host import described_cpu
from tests.fuzzing import fenced_runner
from tests.graphs.models import Builder

AVX2, AVX512 = (described_cpu("any", arch, 2) for arch in ("avx2", "avx512f"))


def layer(image, channels, filters, window, batch=1, **attributes):
    """A convolution that stands between two others, so that its channels are last."""
    b, ones = Builder(), [1] * len(image)
    x = b.Conv(b.input("x", [batch, 3, *image]), b.weight(channels, 3, *ones))
    depth = channels // attributes.get("group", 1)
    y = b.Conv(x, b.weight(filters, depth, *window), b.weight(filters), **attributes)
    graph = cinnpy.load_graph(b.model(b.Conv(b.Relu(y), b.weight(2, filters, *ones))))
    return next(each.workload for each in graph.layers if y in each.nodes)


def random_layer(seed):
    rng = random.Random(seed)
    rank, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2])
    image = [rng.randint(1, 5) for _ in range(rank - 1)] + [rng.choice([7, 9, 14, 17, 23, 30])]
    window, dilations = (rng.choices(values, k=rank) for values in ([1, 2, 3, 3, 5], [1, 1, 2]))
    pads = rng.choices([0, 1, 1, 2, 7], k=2 * rank)
    for d in range(rank):
        pads[d] = max(pads[d], (window[d] - 1) * dilations[d] + 1 - image[d] - pads[rank + d])
    return layer(
        image, groups * rng.choice([2, 3, 8]), groups * rng.choice([16, 24, 32, 48, 64]), window,
        rng.choice([1, 1, 2]), pads=pads, dilations=dilations, group=groups,
        strides=rng.choices([1, 1, 2], k=rank),
    )  # fmt: skip


@pytest.mark.parametrize("seed", range(8))
def test_a_random_convolution_is_right_and_stays_inside_its_arrays(seed):
    work = random_layer(seed)
    (candidate,) = cinnpy.search_space(work, (AVX2, AVX512)[seed % 2]).sample(1, seed)
    expected = Expected.of(work)
    outputs = fenced_runner(candidate)(make_inputs(work, expected.pattern), {}, None)
    assert expected.fault(outputs) is None


@pytest.mark.parametrize(
    ("target", "tiles"),
    [
        (AVX2, {(4, 1), (5, 1)}),
        (AVX512, {(14, 1), (14, 2), (7, 2), (8, 2), (5, 4), (7, 4)}),
    ],
)
def test_register_tiles_fit_the_row_and_the_registers(target, tiles):
    space = cinnpy.search_space(layer([14, 14], 8, 64, [3, 3], pads=[1] * 4), target)
    knobs = [candidate.knobs for candidate in space.sample(200, seed=0)]
    assert {(each["y.pixels"], each.get("y.blocks", 1)) for each in knobs} == tiles


def test_a_tasks_weights_leave_half_of_the_cache_to_the_next_tasks():
    work = layer([14, 14], 512, 64, [3, 3], pads=[1] * 4)  # A block of filters has 295 kB.
    space = cinnpy.search_space(work, replace(AVX512, l2_bytes=2 << 20))
    assert {candidate.knobs["y.blocks"] for candidate in space.sample(200, seed=0)} == {1, 2}


def test_no_padding_is_copied_and_no_guard_is_left_to_the_processor():
    work = layer([20, 20], 8, 16, [3, 3], pads=[1] * 4)
    for candidate in cinnpy.search_space(work, AVX2).sample(4, seed=0):
        assert not candidate.program.temporaries
        # The pixel i11 and the step k1 are unrolled, so a guard of those alone is a constant.
        guards = [x for x in re.findall(r"if \((.*)\) \{", candidate.source()) if "i11" in x]
        assert guards and {*re.findall(r"[a-z]\w*", " ".join(guards))} == {"i11", "k1"}


def test_a_pool_skips_its_padding():
    b = Builder()
    x = b.Conv(b.input("x", [1, 3, 9, 9]), b.weight(16, 3, 1, 1))
    y = b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    work = cinnpy.load_graph(b.model(b.Conv(y, b.weight(2, 16, 1, 1)))).layers[1].workload
    sample = cinnpy.search_space(work).sample(50, seed=0)
    skipping = next(each for each in sample if "skip_padding" in each.sketch.schedule.json)
    cells = -1 - np.random.default_rng(0).random((9, 9, 16), "float32")
    padded = np.pad(cells, [(1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))[::2, ::2]
    np.testing.assert_array_equal(cinnpy.Kernel(skipping)(cells), windows.max((3, 4)))

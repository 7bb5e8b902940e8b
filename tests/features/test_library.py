"""The formula for a library's calls, against times that were worked out by hand."""

import numpy as np
import pytest

import cinnpy
from cinnpy.features.library import FEATURES, Calls
from cinnpy.space import Candidates
from cinnpy.space.routines import Call

CUBE = "product:m=8192,n=8192,k=8192,dtype="


def calls(text, gpu):
    call = Call.parse(text)
    return Calls(call.on(cinnpy.get_target(gpu)).template, np.array([call.sizes]))


@pytest.mark.parametrize(
    ("gpu", "dtype", "tflops"),  # From the data sheets.
    [
        ("a100", "float32", 19.5),
        ("a100", "tfloat32", 156),
        ("a100", "bfloat16", 312),
        ("v100", "float16", 125),
        ("v100", "tfloat32", 15.7),
        ("mi210", "float32", 45.3),
        ("mi100", "bfloat16", 92.3),
    ],
)
def test_a_product_runs_on_the_fastest_unit_that_takes_its_type(gpu, dtype, tflops):
    assert calls(CUBE + dtype, gpu).peak_gflops == pytest.approx(1e3 * tflops, rel=0.01)


@pytest.mark.parametrize(
    ("gpu", "dtype", "tflops"),
    [
        ("a100", "float32", 0.85 * 19.5),
        ("t4", "float32", 0.85 * 0.48 * 8.14),  # Its 70 watts hold about half of its top clock.
        ("rtx4090", "float16", 165.2),  # Throttled tensor cores reach their peak.
    ],
)
def test_the_arithmetic_takes_a_share_of_the_rate_that_the_power_allows(gpu, dtype, tflops):
    rate = 2 * 8192**3 / calls(CUBE + dtype, gpu).compute_seconds
    assert rate == pytest.approx(1e12 * tflops, rel=0.01)


def test_a_convolution_is_a_product_whose_images_tensor_cores_want_with_channels_last():
    text = "convolution:n=2,c=16,h=10,w=10,f=32,kh=3,kw=3,stride=2,dtype="
    images, weights = 2 * 16 * 100 + 2 * 32 * 25, 32 * 144
    assert np.ravel(calls(text + "float32", "a100").shape).tolist() == [
        *(1, 50, 32, 144),
        images + weights,
    ]
    assert calls(text + "float16", "a100").shape.cells == 3 * images + weights
    assert calls(text + "float16,channels_last=1", "a100").shape.cells == images + weights


def test_a_causal_mask_saves_nearly_half_and_shared_heads_save_traffic():
    text = "attention:batch=1,heads=32,queries=8192,keys=8192,depth=128,dtype=bfloat16,kv_heads="
    full, causal = calls(text + "32", "h100"), calls(text + "8,causal=1", "h100")
    assert causal.compute_seconds / full.compute_seconds == pytest.approx(0.508, abs=0.001)
    assert causal.bytes / full.bytes == (32 + 8) / (32 + 32)


def test_features_count_whole_tiles_and_waves():
    call = Call.parse("product:batch=3,m=1300,n=640,k=72,dtype=float16")
    frame = cinnpy.extract_features(Candidates.of([call.on(cinnpy.get_target("a100"))]), "library")
    assert list(frame) == list(cinnpy.describe_features("library").index) and len(FEATURES) == 20
    wanted = {"tile_fill": 1300 / 1408, "tiles_per_core": 165 / 108, "last_wave_fill": 165 / 216}
    wanted |= {"call_alignment": 8, "uses_matrix_units": 1, "issue_pressure": 0, "is_amd": 0}
    assert frame.loc[0, list(wanted)].to_dict() == pytest.approx(wanted)

"""A user's own times of a library's calls. The times here are made up."""

import numpy as np
import pytest

import cinnpy
from cinnpy.models.library_times import LibraryTimes
from cinnpy.space.routines import Call

PRODUCT = '"product:m=64,n=32,k=16,dtype=float16"'


def imported(tmp_path, text, **options):
    (tmp_path / "mine.csv").write_text(text)
    return cinnpy.import_table(tmp_path / "mine.csv", **options)


def test_each_row_is_a_call_on_its_gpu_and_a_faulty_one_is_named(tmp_path):
    rows = [f"{PRODUCT},rtx4090,0.5", '"norm:rows=8,dtype=float32",t4,1', f"{PRODUCT},t4,2"]
    result = imported(tmp_path, "\n".join(["Call,GPU,time_ms", *rows]))
    result.dataset.save(tmp_path / "mine.parquet")
    assert [
        (each.candidate.template.device, each.candidate.knobs, each.measurement.seconds)
        for each in cinnpy.load_dataset(tmp_path / "mine.parquet")
    ] == [
        ("cuda:rtx4090", {"batch": 1, "m": 64, "n": 32, "k": 16}, 0.0005),
        ("cuda:t4", {"batch": 1, "m": 64, "n": 32, "k": 16}, 0.002),
    ]
    (skipped,) = result.skipped
    assert skipped.line == 3 and "norm needs cols" in skipped.reason


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (f"call,time_ms\n{PRODUCT},1", {}, "names no GPU"),
        (f"call,gpu,device,time_ms\n{PRODUCT},t4,t4,1", {}, "at most one for the device"),
        (f"call,gpu,time_ms\n{PRODUCT},t4,1\n{PRODUCT},l4,1", {"device": "t4"}, "several devices"),
    ],
)
def test_a_table_whose_gpu_is_unclear_is_refused(text, options, message, tmp_path):
    with pytest.raises(cinnpy.InputError, match=message):
        imported(tmp_path, text, **options)


def test_fine_tuning_on_them_moves_that_gpus_estimates_alone(tmp_path):
    calls = [Call.of("product", "float16", m=1024 + 256 * n, n=2048, k=2048) for n in range(24)]

    def seconds(gpu, model=None):
        times = LibraryTimes(calls, cinnpy.get_target(gpu), model)
        return np.array([times.of([call]).seconds for call in calls])

    slower = 2 * seconds("l4")
    rows = [f'"{call}",{time}' for call, time in zip(calls, slower, strict=True)]
    data = imported(tmp_path, "\n".join(["call,seconds", *rows]), device="l4").dataset
    cinnpy.load_model("pretrained-library").fine_tune(data).save(mine := tmp_path / "mine.ubj")
    np.testing.assert_allclose(seconds("l4", mine), slower, 0.1)
    np.testing.assert_allclose(seconds("t4", mine), seconds("t4"), 1e-5)

from unittest import mock

import pytest

import cinnpy
from cinnpy.bridges.triton import sweeps
from cinnpy.schedule import legality

HEADER = "M,N,K,BLOCK_SIZE_M,BLOCK_SIZE_N,BLOCK_SIZE_K,num_warps,num_stages,time_ms"
ROWS = [  # The times are made up.
    "512,256,128,64,64,32,4,3,0.02",
    "100,256,128,64,64,32,4,3,0.01",
    "512,256,128,256,256,256,8,5,OutOfResources",
]


def imported(tmp_path, *lines, **options):
    file = tmp_path / "sweep.csv"
    file.write_text("\n".join(lines))
    return cinnpy.import_table(file, **options)


def test_a_sweep_becomes_programs_with_a_task_for_each_shape(tmp_path):
    result = imported(tmp_path, HEADER, *ROWS, device="a100")
    result.dataset.save(tmp_path / "sweep.parquet")
    frame = (data := cinnpy.load_dataset(tmp_path / "sweep.parquet")).to_frame()
    assert frame["workload"].tolist() == [
        f"matmul:m={m},n=256,k=128,dtype=float16" for m in (512, 100, 512)
    ]
    assert frame["line"].tolist() == [2, 3, 4] and data.seconds[0] == 2e-5
    assert frame["message"].tolist() == ["", "", "OutOfResources"]
    assert data.knob_frame()["block_m"].tolist() == [64, 64, 256]
    assert cinnpy.extract_features(data)["blocks"].tolist() == [8 * 4, 2 * 4, 2]
    assert "assumed: dtype float16, layout nn" in result.report()


def test_columns_may_give_the_device_the_type_the_layout_and_a_batch(tmp_path):
    header = f"{HEADER},Device,dtype,layout,batch"
    (record,) = imported(tmp_path, header, f"{ROWS[0]},H100,torch.bfloat16,NT,3").dataset
    sketch = record.candidate.sketch
    assert sketch.name == "batch_matmul:batch=3,m=512,n=256,k=128,dtype=bfloat16,layout=nt"
    assert sketch.target.key == "cuda:h100"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0,256,128,64,64,32,4,3,0.02,fp16", "m must be a positive whole number"),
        ("8,256,128,64,,32,4,3,0.02,fp16", "needs block_n"),
        ("8,256,128,64,64,32,4,3,0.02,fp8", "dtype must be float16 or bfloat16"),
        (f"{2**40},{2**40},128,64,64,32,4,3,0.02,fp16", "matmul"),
    ],
)
def test_a_row_that_is_no_such_product_is_named(tmp_path, row, cause):
    result = imported(tmp_path, f"{HEADER},dtype", f"{ROWS[0]},fp16", row, device="a100")
    (skipped,) = result.skipped
    assert (len(result.dataset), skipped.line) == (1, 3) and cause in skipped.reason


@pytest.mark.parametrize(
    ("device", "cause"), [(None, "--device"), ("my box", "unknown target"), ("v100", "sm_80")]
)
def test_with_no_such_gpu_it_is_a_table_of_knobs_and_says_so(tmp_path, device, cause):
    with pytest.warns(UserWarning, match=f"plain knobs.*{cause}"):
        data = imported(tmp_path, HEADER, *ROWS, device=device).dataset
    assert len(data) == 3 and "BLOCK_SIZE_M" in data.knob_frame()


def test_with_no_row_that_is_a_tile_config_it_is_a_table_of_knobs_and_says_so(tmp_path):
    with pytest.warns(UserWarning, match="plain knobs.*BLOCK_SIZE_M must be a whole number"):
        imported(tmp_path, HEADER, "512,256,128,64 rows,64,32,4,3,0.02", device="a100")


def test_named_knobs_stay_knobs(tmp_path):
    knobs = HEADER.split(",")[:-1]
    data = imported(tmp_path, HEADER, *ROWS, device="a100", knobs=knobs).dataset
    assert list(data.knob_frame()) == knobs


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("num_ctas", "lines 2 and 3 differ only in num_ctas"),
        ("B", "B may change the product"),
        ("trans_b", "trans_b may change the product"),
        ("gpu", "gpu names several devices"),
    ],
)
def test_a_column_that_may_change_what_was_timed_is_refused(tmp_path, name, cause):
    lines = f"{HEADER},{name}", f"{ROWS[0]},1", f"{ROWS[0]},2"
    with pytest.raises(cinnpy.InputError, match=f"{cause}.* --ignore {name}"):
        imported(tmp_path, *lines, device="h100")
    assert f"not knobs: {name}" in imported(tmp_path, *lines, device="h100", ignore=[name]).report()


def test_cutlass_rows_keep_their_types_layouts_and_batches(tmp_path):
    rows = {
        "f16:row,f16:row,f16:column,f32,1,tensorop": "matmul:m=64,n=64,k=64,dtype=float16",
        "bf16:row,bf16:column,void:row,f32,1,tensorop": "dtype=bfloat16,layout=nt",
        "f16:column,f16:row,f16:row,f32,16,tensorop": "16,m=64,n=64,k=64,dtype=float16,layout=tn",
        "f32:row,f32:row,f32:row,f32,1,tensorop": "A must be float16 or bfloat16",
        "f16:row,s8:row,f16:row,f32,1,tensorop": "B must be float16 or bfloat16",
        "f16:row,f16:row,f32:row,f32,1,tensorop": "C must be float16 or bfloat16",
        "f16:row,f16:row,f16:row,f16,1,tensorop": "accum must be float32",
        "f16:row,f16:row,f16:row,f32,1,simt": "op_class must be tensorop",
        ",,,f32,1,tensorop": "A must be float16 or bfloat16",
    }
    header = "m,n,k,cta_m,cta_n,cta_k,A,B,C,accum,batch_count,op_class,ms"
    result = imported(tmp_path, header, *(f"64,64,64,64,64,32,{r},1" for r in rows), device="a100")
    said = [*result.dataset.to_frame()["workload"], *(each.reason for each in result.skipped)]
    assert all(part in text for part, text in zip(rows.values(), said, strict=True))
    assert "assumed" not in result.report()


def test_a_shape_is_defined_and_checked_once_however_many_rows_it_has(tmp_path):
    rows = [f"{m},72,88,64,64,32,4,{stages},0.02" for stages in range(1, 6) for m in (31, 37)]
    with (
        mock.patch.object(sweeps, "workload", wraps=sweeps.workload) as defined,
        mock.patch.object(legality, "infer_bounds", wraps=legality.infer_bounds) as checked,
    ):
        assert len(imported(tmp_path, HEADER, *rows, device="a100").dataset) == 10
    assert (defined.call_count, checked.call_count) == (2, 2)

import numpy as np
import pytest
from scipy.stats import spearmanr

import cinnpy
from cinnpy.data.named import SUITES, shipped
from cinnpy.evaluation.provenance import measurements_digest
from cinnpy.evaluation.splits import rows_by_task
from cinnpy.models.registry import PRETRAINED
from experiments.gpu_kernels import gemm, image_filter


@pytest.fixture(scope="module")
def gpu_spaces():
    return cinnpy.load_dataset("gpu-spaces")


def some_of(data, kernel, count):
    rows = np.flatnonzero(data.to_frame()["operator"] == kernel)
    return data[np.random.default_rng(0).choice(rows, count, replace=False)]


@pytest.mark.parametrize("name", SUITES)
def test_a_suites_measurements_do_not_change_under_its_version(name):
    data = cinnpy.load_dataset(name)
    assert measurements_digest(data) == SUITES[name].digest and len(set(data.tasks)) == 12


def test_all_shipped_data_is_under_15_mb():
    assert sum(file.stat().st_size for file in [*shipped().values(), *PRETRAINED.iterdir()]) < 15e6


def test_a_products_description_has_the_kernels_threads_and_shared_bytes(gpu_spaces):
    data = some_of(gpu_spaces, "gemm", 3000)
    c, found = data.knob_frame(), cinnpy.extract_features(data, "hardware")
    assert (found["threads_per_block"] == c.MDIMC * c.NDIMC).all()
    assert (found["shared_bytes"] == 4 * c.KWG * (c.SA * c.MWG + c.SB * c.NWG)).all()
    assert (found["local_bytes"] == 4 * c.MWG * c.NWG / (c.MDIMC * c.NDIMC)).all()


def test_a_filters_description_has_the_kernels_threads_and_shared_bytes(gpu_spaces):
    data = some_of(gpu_spaces, "filter", 3000)
    c, found = data.knob_frame(), cinnpy.extract_features(data, "hardware")
    width, height = c.block_size_x * c.tile_size_x + 14, c.block_size_y * c.tile_size_y + 14
    is_padded = (c.use_padding == 1) & (c.block_size_x % 32 > 0)
    while (is_short := is_padded & ((width - c.block_size_x) % 32 > 0)).any():
        width += is_short
    assert (found["threads_per_block"] == c.block_size_x * c.block_size_y).all()
    assert (found["shared_bytes"] == 4 * c.use_shmem * width * height).all()
    # The real compiler refuses more than 48 KB of static shared memory, so the times bear this out.
    is_too_large = (found["shared_bytes"] > 48 << 10) & (data.to_frame()["device"] != "hip:mi50")
    assert is_too_large.sum() > 100 and np.isnan(data.seconds[is_too_large]).all()


@pytest.mark.parametrize(
    ("kernel", "describer", "size"), [("gemm", gemm, 128), ("filter", image_filter, 37)]
)
def test_each_sketch_that_describes_a_kernel_computes_it(gpu_spaces, kernel, describer, size):
    stored = some_of(gpu_spaces, kernel, 300).candidates
    for candidate in {each.sketch.schedule.json: each for each in stored}.values():
        small = describer(candidate.sketch.target, size)(candidate.knobs)
        assert small.values == candidate.description.values
        assert small.sketch.schedule.json == candidate.sketch.schedule.json
        assert cinnpy.emulate(small) is None


@pytest.mark.parametrize("name", ["cpu-spaces", "cpu-matmul-space"])
def test_a_records_position_says_nothing_of_its_speed(name):
    data = cinnpy.load_dataset(name)
    for rows in rows_by_task(data).values():
        assert abs(spearmanr(rows, data.seconds[rows]).statistic) < 3.5 / np.sqrt(len(rows))
        assert len(set(data.column("source_hash")[rows])) >= 500


def test_no_other_dataset_has_a_workload_of_cpu_spaces():
    others = cinnpy.load_dataset([name for name in shipped() if name not in SUITES])
    assert not set(others.workloads) & set(cinnpy.load_dataset("cpu-spaces").workloads)

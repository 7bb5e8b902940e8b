"""Rebuild the suite `gpu-spaces` from its publishers' tables, and describe every config.

The folder holds benchmark_hub's Kernel Tuner caches, and CSV files with a column for each knob,
`time_ms` and maybe `status`, for the tables of TABLES that end in .csv.xz.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cinnpy
from cinnpy.bridges.tables.trials import Trial, dataset_of, description_of
from experiments.common import progress, ship
from experiments.gpu_kernels import gemm, image_filter

# For each kernel: its description, its knobs, and the values of those that a table may lack.
KERNELS = {
    "gemm": (
        gemm,
        "MWG NWG KWG MDIMC NDIMC MDIMA NDIMB KWI VWM VWN STRM STRN SA SB".split(),
        {"KWG": 32, "KWI": 2, "STRM": 0, "STRN": 0},
    ),
    "filter": (
        image_filter,
        "block_size_x block_size_y tile_size_x tile_size_y read_only use_padding use_shmem".split(),
        {"use_shmem": 1},
    ),
}
TABLES = (
    ("gemm", 4096, "rtx2080ti", "benchmark_hub/gemm/RTX_2080_Ti.json.gz"),
    ("gemm", 4096, "rtx3090", "benchmark_hub/gemm/RTX_3090.json.gz"),
    ("gemm", 4096, "rtx3060laptop", "hub-tables/gemm/rtx3060laptop.csv.xz"),
    ("gemm", 2048, "gtx680", "uci-sgemm/gtx680.csv.xz"),
    ("filter", 4096, "a100", "benchmark_hub/convolution_milo/A100.json.gz"),
    ("filter", 4096, "a4000", "benchmark_hub/convolution_milo/A4000.json.gz"),
    ("filter", 4096, "mi250x", "benchmark_hub/convolution_milo/MI250X.json.gz"),
    ("filter", 4096, "w6600", "benchmark_hub/convolution_milo/W6600.json.gz"),
    ("filter", 4096, "mi50", "hub-tables/convolution-milo/mi50.csv.xz"),
    ("filter", 4096, "rtx2080ti", "hub-tables/convolution-bat/rtx2080ti.csv.xz"),
    ("filter", 4096, "rtx3060laptop", "hub-tables/convolution-bat/rtx3060laptop.csv.xz"),
    ("filter", 4096, "rtx3090", "hub-tables/convolution-bat/rtx3090.csv.xz"),
)


def described_table(folder, kernel, size, gpu, source):
    describer, knobs, usual = KERNELS[kernel]
    read = cinnpy.import_table if ".csv" in source else cinnpy.import_kernel_tuner
    imported = read(folder / source)
    if imported.skipped:
        raise SystemExit(f"{source} does not import whole: {imported.skipped[0]}")
    # The tables hold no samples, so a list of them would only repeat the time.
    trials = [
        Trial(record.line, usual | record.candidate.knobs, replace(record.measurement, timings=()))
        for record in imported.dataset
    ]
    target = cinnpy.get_target(gpu).with_all_local_memory()
    description = description_of(describer(target, size), trials, knobs)
    return dataset_of(trials, knobs, f"{kernel}:size={size}", target.key, source, description)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, parts = parser.parse_args().folder, []
    for table in TABLES:
        parts.append(described_table(folder, *table))
        progress(f"{table[-1]}: {parts[-1]}")
    ship(cinnpy.Dataset.concat(parts), "gpu-spaces")


if __name__ == "__main__":
    main()

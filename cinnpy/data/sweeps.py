"""A table of matmul shapes and tile configs, as records of our own tensor-core sketch.

    M,N,K,BLOCK_M,BLOCK_N,BLOCK_K,num_warps,num_stages,time_ms
    4096,4096,4096,128,128,32,4,4,0.61

Such records have a program's features, so a model that learns from them carries over to new shapes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cinnpy.data.dataset import Dataset
from cinnpy.data.imported import Skipped
from cinnpy.data.knob_records import Level, Trial
from cinnpy.data.record import Record
from cinnpy.errors import InputError
from cinnpy.space.tile_configs import TileConfig, field_of, tile_candidates
from cinnpy.targets import Target, get_target
from cinnpy.workloads import Workload, workload

SHAPE = ("m", "n", "k")
TILE = ("block_m", "block_n", "block_k")
DEFAULTS: dict[str, Level] = {"batch": 1, "layout": "nn", "dtype": "float16", "device": ""}
TYPE_NAMES = {
    **dict.fromkeys(("float16", "fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
}


@dataclass(frozen=True)
class _Run:
    """One row."""

    work: Workload
    target: Target
    config: TileConfig
    trial: Trial


def is_sweep(columns: Sequence[str]) -> bool:
    """Whether they hold a matmul's shape and its tile's."""
    has_shape = {name.lower() for name in columns} >= set(SHAPE)
    return has_shape and {field_of(name) for name in columns} >= set(TILE)


def columns_read(columns: Sequence[str]) -> list[str]:
    """Those that say something of the workload, the device or the config."""
    return [name for name in columns if name.lower() in (*SHAPE, *DEFAULTS) or field_of(name)]


def decision(columns: Sequence[str]) -> str:
    """A line of the report, with what is taken for granted where there is no column."""
    given = {name.lower() for name in columns}
    assumed = [f"{name} {DEFAULTS[name]}" for name in ("dtype", "layout") if name not in given]
    said = "read as tile configs of matmuls"
    return f"{said}; assumed: {', '.join(assumed)}" if assumed else said


def doubts(trials: Sequence[Trial], columns: Sequence[str]) -> list[str]:
    """A column that we cannot describe may be all that tells two rows apart."""
    read = columns_read(columns)
    first_alike: dict[tuple[Level, ...], Trial] = {}
    for trial in trials:
        first = first_alike.setdefault(tuple(trial.config[name] for name in read), trial)
        if others := [name for name in columns if first.config[name] != trial.config[name]]:
            return [
                f"lines {first.line} and {trial.line} differ only in {', '.join(others)}, and "
                "count as one config; to keep such columns, name all knobs with --knob"
            ]
    return []


def sweep_dataset(
    trials: Sequence[Trial], device: str | None, source: str
) -> tuple[Dataset, list[Skipped]]:
    """A task for each shape on each device; and the rows that describe no 16-bit product.

    `device` overrides a column of that name. A record's message is its config, in our spelling.
    """
    runs: dict[tuple[Workload, Target], list[_Run]] = defaultdict(list)
    skipped = []
    for trial in trials:
        try:
            run = _run(trial, device)
            runs[run.work, run.target].append(run)
        except InputError as error:
            skipped.append(Skipped(source, trial.line, str(error)))
    records = []
    for (work, target), some in runs.items():
        candidates = tile_candidates(work, target, [run.config for run in some])
        for candidate, run in zip(candidates, some, strict=True):
            message = "; ".join(filter(None, [run.trial.measurement.message, str(run.config)]))
            measurement = replace(run.trial.measurement, message=message)
            line = run.trial.line
            records.append(Record(candidate, measurement, "imported", source=source, line=line))
    return Dataset.of(sorted(records, key=lambda record: record.line)), skipped


def _run(trial: Trial, device: str | None) -> _Run:
    row = DEFAULTS | {name.lower(): value for name, value in trial.config.items() if value != ""}
    if not (device or row["device"]):
        raise InputError("no device is named; give one with --device")
    target = get_target(device or str(row["device"]))
    if not target.has_mma:
        raise InputError(f"{target.key} is no GPU from sm_80 on")
    return _Run(_product(row), target, TileConfig.of(trial.config), trial)


def _product(row: Mapping[str, Level]) -> Workload:
    for name in ("batch", *SHAPE):
        if not isinstance(size := row.get(name, ""), int) or size < 1:
            raise InputError(f"{name} must be a positive whole number, not {size!r}")
    dtype = TYPE_NAMES.get(str(row["dtype"]).lower().removeprefix("torch."))
    if dtype is None:
        raise InputError(f"dtype must be float16 or bfloat16, not {row['dtype']!r}")
    shape = {name: row[name] for name in SHAPE}
    layout = str(row["layout"]).lower()
    if row["batch"] == 1:
        return workload("matmul", **shape, dtype=dtype, layout=layout)
    return workload("batch_matmul", batch=row["batch"], **shape, dtype=dtype, layout=layout)

"""A table of matmul shapes and tile configs, as configs that our tensor-core sketch describes.

    M,N,K,BLOCK_M,BLOCK_N,BLOCK_K,num_warps,num_stages,time_ms
    4096,4096,4096,128,128,32,4,4,0.61

Such records have a program's features, so a model that learns from them carries over to new shapes.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from cinnpy.bridges.imported import Imported, Skipped, imported_record
from cinnpy.bridges.tables.knob_columns import as_ignored, measured_columns
from cinnpy.bridges.tables.trials import Level, Trial
from cinnpy.data.dataset import Dataset
from cinnpy.errors import InputError
from cinnpy.space.tile_configs import TileConfig, described_tiles, field_of
from cinnpy.targets import Target, get_target
from cinnpy.workloads import Workload, workload

SHAPE = ("m", "n", "k")
TILE = ("block_m", "block_n", "block_k")
# How tables spell what they say of the product, in lower case and with nothing but letters.
SPELLINGS = {
    **{size: size for size in SHAPE},
    "batch": "batch(size|count)?",
    "layout": "layout",
    "device": "(device|gpu)(name)?",
    "op_class": "opclass",  # CUTLASS's: tensorop, or simt for a kernel with no tensor cores.
}
# Names that may change the product, in a way that each tool defines for itself.
UNCLEAR_NAME = re.compile(r"^bs?z?$|batch|trans|layout|major|spars")
# A column of types is known by its name or by its cells, such as torch.float16 and f16:row.
TYPE_COLUMN = re.compile(r"dtype|datatype|precision")
TYPE_CELL = re.compile(
    r"(torch\.|tl\.)?((c?[bt]?f|n?v?fp|b?float|u?int|[siu])(4|8|16|32|64)(_\w+|e[0-9]\w*)?"
    r"|e[2-5]m[1-3]\w*|half|float|single|double)(:\w+)?"
)
SUM_COLUMN = re.compile(r"acc|compute")  # The type in which the products are added up.
TYPE_NAMES = {
    **dict.fromkeys(("float16", "fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
    **dict.fromkeys(("float32", "fp32", "f32", "float", "single"), "float32"),
}
CUTLASS_LAYOUTS = {"row": "n", "column": "t"}


@dataclass(frozen=True)
class _Run:
    """One row of a sweep, with its tile config."""

    config: TileConfig
    trial: Trial


def is_sweep(columns: Sequence[str]) -> bool:
    """Return whether the columns hold a matmul's shape and its tile sizes."""
    has_shape = {name.lower() for name in columns} >= set(SHAPE)
    return has_shape and {field_of(name) for name in columns} >= set(TILE)


def columns_read(trials: Sequence[Trial]) -> list[str]:
    """Return the columns that say something of the workload, the device or the config."""
    types = _type_columns(trials)
    return [name for name in trials[0].config if _role_of(name) or field_of(name) or name in types]


def import_sweep(trials: Sequence[Trial], device: str | None, source: str) -> Imported:
    """Make a task of each shape on each device, and skip the rows that are no 16-bit product.

    `device` overrides a column of that name. A record's knobs are its config, in our spelling.
    """
    runs: dict[tuple[Workload, Target], list[_Run]] = defaultdict(list)
    skipped, types, target_named = [], _type_columns(trials), lru_cache(get_target)
    for trial in trials:
        try:
            row = {role: v for name, v in trial.config.items() if (role := _role_of(name))}
            if not (gpu := device or row.get("device")):
                raise InputError("no device is named; give one with --device")
            if not (target := target_named(str(gpu))).has_mma:
                raise InputError(f"{target.key} is no GPU from sm_80 on")
            work = _product(row, {name: trial.config[name] for name in types})
            run = _Run(TileConfig.of(trial.config), trial)
            runs[work, target].append(run)
        except InputError as error:
            skipped.append(Skipped(source, trial.line, str(error)))
    if not runs:
        return Imported(Dataset.of([]), tuple(skipped))
    _refuse_unread_columns([run.trial for some in runs.values() for run in some], device, source)
    records = []
    for (work, target), some in runs.items():
        candidates = described_tiles(work, target, [run.config for run in some])
        for candidate, run in zip(candidates, some, strict=True):
            records.append(
                imported_record(candidate, run.trial.measurement, source, run.trial.line)
            )
    dataset = Dataset.of(sorted(records, key=lambda record: record.line))
    return Imported(dataset, tuple(skipped), (_decision(trials[0], types),))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@lru_cache(maxsize=1024)
def _role_of(name: str) -> str | None:
    """Return the key of SPELLINGS that a column of this name stands for."""
    return next((k for k, form in SPELLINGS.items() if re.fullmatch(form, _letters(name))), None)


def _type_columns(trials: Sequence[Trial]) -> list[str]:
    def holds_types(name: str) -> bool:
        cells = {str(trial.config[name]).lower() for trial in trials}
        return bool(TYPE_COLUMN.search(_letters(name))) or any(map(TYPE_CELL.fullmatch, cells))

    return list(filter(holds_types, trials[0].config)) if trials else []


def _product(row: Mapping[str, Level], types: Mapping[str, Level]) -> Workload:
    """Return one row's workload, from its cells by their roles and its types by their columns."""
    sizes = {name: row.get(name, "") for name in SHAPE}
    sizes["batch"] = 1 if row.get("batch", "") == "" else row["batch"]
    for name, size in sizes.items():
        if not isinstance(size, int) or size < 1:
            raise InputError(f"{name} must be a positive whole number, not {size!r}")
    if str(row.get("op_class", "")).lower() not in ("", "tensorop"):
        raise InputError(f"op_class must be tensorop, not {row['op_class']!r}")
    layout = str(row.get("layout", "")).lower() or _cutlass_layout(types) or "nn"
    return _matmul(dtype=_dtype(types), layout=layout, **sizes)


@lru_cache(maxsize=4096)
def _matmul(batch: int, **arguments: Any) -> Workload:
    if batch == 1:
        return workload("matmul", **arguments)
    return workload("batch_matmul", batch=batch, **arguments)


def _dtype(types: Mapping[str, Level]) -> str:
    """Return the one 16-bit type of the factors and the result. The sums must be float32."""
    found = set()
    for name, cell in types.items():
        spelled = str(cell).lower().partition(":")[0].rpartition(".")[2]
        dtype = TYPE_NAMES.get(spelled)
        if SUM_COLUMN.search(name.lower()):
            if dtype != "float32":
                raise InputError(f"{name} must be float32, not {cell!r}")
        elif dtype in ("float16", "bfloat16"):
            found.add(dtype)
        elif spelled != "void":  # CUTLASS's type for a tensor that the kernel does not read.
            raise InputError(f"{name} must be float16 or bfloat16, not {cell!r}")
    if len(found) > 1:
        raise InputError(f"{', '.join(types)} mix float16 and bfloat16")
    return found.pop() if found else "float16"


def _cutlass_layout(types: Mapping[str, Level]) -> str:
    """Return nt where A is f16:row and B is f16:column, and "" where they state no layout."""
    orders = [str(types.get(factor, "")).lower().partition(":")[2] for factor in "AB"]
    if any(orders) and not all(order in CUTLASS_LAYOUTS for order in orders):
        raise InputError(f"A and B must be stored by row or by column, not {' and '.join(orders)}")
    return "".join(CUTLASS_LAYOUTS.get(order, "") for order in orders)


def _refuse_unread_columns(trials: Sequence[Trial], device: str | None, source: str) -> None:
    """Refuse a table in which a column that we cannot describe may change what was timed."""
    read = columns_read(trials)
    unread = [name for name in trials[0].config if name not in read]
    for name in trials[0].config:
        values = {trial.config[name] for trial in trials}
        if device and _role_of(name) == "device" and len(values - {""}) > 1:
            raise InputError(
                f"{source}: {name} names several devices, which --device would make one; "
                f"leave that option out, or add {as_ignored([name])}"
            )
        if name in unread and UNCLEAR_NAME.search(_letters(name)) and values - {0, ""}:
            raise InputError(
                f"{source}: {name} may change the product. State that in a column batch or "
                f"layout (nn, nt, tn or tt), and import the table with {as_ignored([name])}"
            )
    measured = measured_columns(trials, unread)
    chosen = [name for name in unread if name not in measured]
    first_alike: dict[tuple[Level, ...], Trial] = {}
    for trial in trials:
        first = first_alike.setdefault(tuple(trial.config[name] for name in read), trial)
        if others := [name for name in chosen if first.config[name] != trial.config[name]]:
            raise InputError(
                f"{source}: lines {first.line} and {trial.line} differ only in "
                f"{', '.join(others)}, which a tile config cannot hold. Import the table with "
                f"{as_ignored(others)} to count them as one config, or name all its knobs with "
                "--knob to read it as plain knobs"
            )


def _decision(trial: Trial, types: Sequence[str]) -> str:
    """Return the report's line, with what is taken for granted where no column says it."""
    assumed = []
    if all(SUM_COLUMN.search(name.lower()) for name in types):
        assumed.append("dtype float16")
    if "layout" not in map(_role_of, trial.config) and ":" not in str(trial.config.get("A")):
        assumed.append("layout nn")
    said = "read as tile configs of matmuls"
    return f"{said}; assumed: {', '.join(assumed)}" if assumed else said

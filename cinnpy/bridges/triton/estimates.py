"""Estimates for other tools' matmul configs, such as those that Triton's autotuner would time."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.models.protocol import AnalyticalModel, CostModel, EstimatesSeconds, checked_numbers
from cinnpy.models.registry import get_model
from cinnpy.space.tile_configs import SPELLINGS, TileConfig, can_launch, described_tiles, field_of
from cinnpy.targets import Target, get_target
from cinnpy.workloads import Workload, workload

USUAL_VALUES = {
    "block_m": (16, 32, 64, 128, 256),
    "block_n": (16, 32, 64, 128, 256),
    "block_k": (16, 32, 64, 128, 256),
    "warps": (2, 4, 8),
    "stages": (2, 3, 4, 5),
}
# Names that only a product's tiling has. A kernel may call anything group_size, or align.
TILING_NAME = re.compile(r"num_warps|num_stages|group_?(size_?)?m|split_?k|warps_?[mn]", re.I)
TILE_SIZES = ("block_m", "block_n", "block_k")
ONLY_PRODUCTS = "triton_perf_model ranks matrix products only"


def estimate_tiles(
    work: Workload | str,
    target: str | Target,
    configs: Iterable[Any],
    model: str | Path | CostModel | None = None,
) -> np.ndarray:
    """The estimated seconds of a 16-bit matmul with each tile config; inf if it cannot launch.

    A config is a `triton.Config`, or a dict of block_m, block_n and block_k, and optionally warps,
    stages, group, split_k, warps_m, warps_n and lanes. Triton's names, such as BLOCK_SIZE_M and
    num_warps, do too. The estimate is a formula's, or that of a `model` trained on your own sweeps.

    >>> work = workload("linear", m=16, n=4096, k=4096, dtype="float16")
    >>> configs = [dict(block_m=m, block_n=64, block_k=128) for m in (256, 16, 1024)]
    >>> seconds = estimate_tiles(work, "cuda:h100", configs)
    >>> int(seconds.argmin()), float(seconds[2])
    (1, inf)
    """
    if isinstance(configs, Mapping):
        raise InputError("configs is a list of configs, and not one config")
    tiles = [TileConfig.of(_values_of(config)) for config in configs]
    return _estimates(workload(work), get_target(target), tiles, _estimator(model))


def triton_perf_model(
    target: str | Target = "cuda",
    shape: Sequence[str] = ("M", "N", "K"),
    dtype: str | None = None,
    layout: str | None = None,
    names: Mapping[str, str] | None = None,
    model: str | Path | CostModel | None = None,
) -> Callable[..., float]:
    """A `perf_model` for `triton.autotune`: it gives a 16-bit matmul's estimated milliseconds.

    `shape` names the kernel's arguments m, n and k, after its batch if it has one. `layout` is
    matmul's; by default it is read from stride_am and stride_bk. `names` gives your own name for a
    field of a config, as in {"block_m": "ROWS"}. See `estimate_tiles` for the fields and `model`.
    The kernel's own arguments are no knobs, whatever they are called. A kernel that has no 16-bit
    tensor is refused, unless `dtype` says which 16-bit type it multiplies in.

    >>> perf_model = triton_perf_model("cuda:a100")
    >>> prune_configs_by = {"perf_model": perf_model, "top_k": 5}
    >>> round(perf_model(M=4096, N=4096, K=4096, BLOCK_M=128, BLOCK_N=128, BLOCK_K=32), 1)
    0.7
    """
    if isinstance(shape, str) or len(shape) not in (3, 4):
        raise InputError(f"shape names three arguments or four, as ('M', 'N', 'K'), not {shape!r}")
    estimator, own_names = _estimator(model), dict(names or {})
    if unknown := [field for field in own_names if not field_of(field)]:
        raise InputError(f"names has {unknown[0]!r}, which is none of {', '.join(SPELLINGS)}")
    known: dict[Workload, dict[TileConfig, float]] = {}

    def perf_model(**arguments: Any) -> float:
        sizes = [max(int(_argument(arguments, name)), 1) for name in shape]
        if dtype is None:
            _refuse_other_types(arguments)
        work = _matmul(sizes, dtype or "float16", layout or _layout_by_strides(arguments))
        config = _config_among(arguments, own_names)
        seconds = known.setdefault(work, {})
        # Triton asks for one config at a time, and a thousand cost little more than one.
        if config not in seconds:
            configs = _with_usual_values(config)
            found = _estimates(work, get_target(target), configs, estimator)
            seconds |= zip(configs, found.tolist(), strict=True)
        return 1e3 * seconds[config]

    return perf_model


def _estimates(
    work: Workload, target: Target, configs: Sequence[TileConfig], model: EstimatesSeconds
) -> np.ndarray:
    fits = np.array([can_launch(config, target) for config in configs], bool)
    candidates = described_tiles(work, target, list(itertools.compress(configs, fits)))
    seconds = np.full(len(configs), np.inf)
    if candidates:
        method = f"{type(model).__name__}.predict_seconds"
        seconds[fits] = checked_numbers(model.predict_seconds(candidates), len(candidates), method)
    return seconds


def _estimator(model: str | Path | CostModel | None) -> EstimatesSeconds:
    found = AnalyticalModel() if model is None else get_model(model)
    if not isinstance(found, EstimatesSeconds):
        raise InputError(f"{type(found).__name__} has no predict_seconds, so it cannot estimate")
    return found


def _values_of(config: Any) -> Mapping[str, Any]:
    if hasattr(config, "all_kwargs"):  # A triton.Config.
        return config.all_kwargs()
    if not isinstance(config, Mapping):
        raise InputError(f"a config is a dict or a triton.Config, not {config!r}")
    return config


def _config_among(arguments: Mapping[str, Any], own_names: Mapping[str, str]) -> TileConfig:
    """Pick the config out of all that Triton passes: the kernel's arguments, and then its keys.

        a, b, M, N, K, group_size, grid,   GROUP_M, BLOCK_M, BLOCK_N, BLOCK_K, ALIGN,   num_warps
        the kernel's own                   the config's keys                            Triton's

    Nothing marks where the keys begin. They are taken to begin at the first size of the result's
    tile, or just before it where names such as GROUP_M stand there.
    """
    renamed = {field_of(field): name for field, name in own_names.items()}
    name_of = {field_of(name): name for name in arguments} | renamed  # Of two, the later counts.
    if missing := [field for field in TILE_SIZES if field not in name_of]:
        raise InputError(
            f"{ONLY_PRODUCTS}, and this kernel has no {missing[0].upper()}. If it is one, "
            f"give your own name for that, as in names={{{missing[0]!r}: 'TILE'}}"
        )
    names = list(arguments)
    sizes = {field: name_of[field] for field in TILE_SIZES}
    tile_names = (sizes["block_m"], sizes["block_n"])
    start = next((place for place, name in enumerate(names) if name in tile_names), 0)
    while start and (
        names[start - 1] == sizes["block_k"] or TILING_NAME.fullmatch(names[start - 1])
    ):
        start -= 1
    keys = list(itertools.takewhile(lambda name: name != "num_warps", names[start:]))
    keys += filter(TILING_NAME.fullmatch, names[start:])
    chosen = {field_of(key): key for key in keys if key not in renamed.values()} | sizes | renamed
    values = {field: _argument(arguments, name) for field, name in chosen.items() if field}
    return TileConfig.of(values)


def _with_usual_values(config: TileConfig) -> list[TileConfig]:
    """Return this config, and those that Triton is likely to ask for next."""
    choices: list[set[Any]] = [
        {*usual, getattr(config, field)} for field, usual in USUAL_VALUES.items()
    ]
    return [
        replace(config, **dict(zip(USUAL_VALUES, values, strict=True)))
        for values in itertools.product(*choices)
    ]


def _argument(arguments: Mapping[str, Any], name: str) -> Any:
    if name not in arguments:
        raise InputError(
            f"{ONLY_PRODUCTS}, and this kernel has no argument {name}. If it is one, give the "
            f"names of its shape and its knobs. It has {', '.join(arguments)}"
        )
    return arguments[name]


def _matmul(sizes: Sequence[int], dtype: str, layout: str) -> Workload:
    *batch, m, n, k = sizes
    if batch:
        return workload("batch_matmul", batch=batch[0], m=m, n=n, k=k, dtype=dtype, layout=layout)
    return workload("matmul", m=m, n=n, k=k, dtype=dtype, layout=layout)


def _layout_by_strides(arguments: Mapping[str, Any]) -> str:
    """Infer the layout from strides named as in Triton's tutorial.

    A factor is transposed if the stride between its rows is 1.
    """
    is_a_transposed = arguments.get("stride_am") == 1 and arguments.get("stride_ak") != 1
    is_b_transposed = arguments.get("stride_bk") == 1 and arguments.get("stride_bn") != 1
    return ("t" if is_a_transposed else "n") + ("t" if is_b_transposed else "n")


def _refuse_other_types(arguments: Mapping[str, Any]) -> None:
    sizes = {value.element_size() for value in arguments.values() if hasattr(value, "element_size")}
    if sizes and 2 not in sizes:
        raise InputError(
            "triton_perf_model estimates 16-bit products, and none of this kernel's tensors has "
            "such a type. If it converts them before it multiplies, give dtype='float16'"
        )

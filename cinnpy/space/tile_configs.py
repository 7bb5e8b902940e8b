"""Another tool's matmul configs, as candidates of our own tensor-core sketch.

    BLOCK_SIZE_M=128, BLOCK_SIZE_N=256, BLOCK_SIZE_K=64, GROUP_SIZE_M=8, num_warps=8, num_stages=4

on an A100 is 2 x 4 warps, each with 64 x 64 cells, and a pipeline of 3 slots.

A config that says how its warps are laid out, as CUTLASS's do, is taken as it stands. One that only
counts them is taken for Triton's, and gets what Triton's compiler would make of it.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

from cinnpy.errors import InputError
from cinnpy.schedule import Schedule
from cinnpy.schedule.contractions import contraction_of
from cinnpy.schedule.schedule import Unchecked, checked
from cinnpy.space.candidates import Candidates
from cinnpy.space.choices import divisors
from cinnpy.space.describing import joined
from cinnpy.space.draft import Draft, reused_reduction, unscheduled
from cinnpy.space.rules import PRODUCT_STRETCHES, inline_elementwise, split_product
from cinnpy.space.sketch import Sketch
from cinnpy.space.table import tabulate
from cinnpy.space.tensor_rules import (
    MMA_K,
    MMA_M,
    MMA_N,
    MOST_WARP_CELLS,
    WIDEST_COPY,
    tensor_core_tile,
)
from cinnpy.targets import Target
from cinnpy.workloads import Workload

# How tools spell each field, in lower case and with nothing but letters.
SPELLINGS = {
    **{f"block_{axis}": rf"(block|blocksize|tile|cta|b){axis}" for axis in "mnk"},
    "warps": "(num)?warps",
    "stages": "(num)?stages",
    "group": "group(size)?m?",
    "warps_m": "warpsm",
    "warps_n": "warpsn",
    "lanes": "lanes|align(ment)?",
    "split_k": "splitk(slices)?",
}
LARGEST_VALUE = 4096
CELL_BYTES = 2
WARPGROUP_ROWS, WARPGROUP_WARPS = 64, 4  # The least that wgmma takes.
WGMMA_ARCHITECTURES = ("sm_90", "sm_100", "sm_103")  # With it, or with its successor.
TRITON_ALIGNMENT = 16  # Of any other row length, Triton's compiler assumes nothing.


@dataclass(frozen=True)
class TileConfig:
    """One config. The defaults are Triton's, and the grouping of its tutorial."""

    block_m: int
    block_n: int
    block_k: int
    warps: int = 4
    stages: int = 3
    group: int = 8
    warps_m: int = 0  # 0 if it is left to the compiler.
    warps_n: int = 0
    lanes: int = WIDEST_COPY  # Cells of one load.
    split_k: int = 1  # Blocks that share one tile's sum.
    is_padded: bool = False  # Its shared tiles, in place of a swizzle.

    @property
    def is_tritons(self) -> bool:
        """Whether it leaves the layout of its warps to the compiler."""
        return not (self.warps_m and self.warps_n)

    @staticmethod
    def of(config: Mapping[str, Any]) -> "TileConfig":
        """From values under any of the usual names. Other names, and blanks, are passed over."""
        given: dict[str, Any] = {}
        for name, value in config.items():
            field = field_of(str(name))
            if field is None or value is None or value == "" or value != value:  # NaN.
                continue
            # Triton takes 0, like 1, for no pipeline. For CUTLASS it is as many stages as fit.
            if field == "stages" and value == 0 and "warps_m" not in map(field_of, config):
                value = 1
            if value not in range(1, LARGEST_VALUE + 1):
                raise InputError(f"{name} must be a whole number from 1 to 4096, not {value!r}")
            if given.setdefault(field, int(value)) != value:
                raise InputError(f"a config gives two values for {field}: {dict(config)}")
        if missing := [f.name for f in fields(TileConfig)[:3] if f.name not in given]:
            raise InputError(f"a config needs {missing[0]}; this one has {', '.join(config)}")
        return TileConfig(**given)


@lru_cache(maxsize=1024)
def field_of(name: str) -> str | None:
    """The field of TileConfig that a knob or a column of this name stands for."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return next((field for field, form in SPELLINGS.items() if re.fullmatch(form, letters)), None)


def tile_candidates(work: Workload, target: Target, configs: Sequence[TileConfig]) -> Candidates:
    """One for each config. The workload must be a 16-bit product, with or without an epilogue.

    A candidate may break the target's limits, as its config then would.
    """
    if not target.has_mma:
        raise InputError(f"tile configs need a GPU from sm_80 on, and not {target.key}")
    whole = _Product.of(work, target, is_split=False)
    products = [_Product.of(work, target, True) if c.split_k > 1 else whole for c in configs]
    rows = [product.values(config) for product, config in zip(products, configs, strict=True)]
    return Candidates.from_rows([product.sketch for product in products], rows)


def described_tiles(work: Workload, target: Target, configs: Sequence[TileConfig]) -> Candidates:
    """Return the configs as those of a described kernel, whose knobs are a TileConfig's fields."""
    descriptions = tile_candidates(work, target, configs)
    table, rows = tabulate(work.name, target.key, [vars(config) for config in configs])
    return joined(Candidates.from_matrix(table, rows), descriptions)


def can_launch(config: TileConfig, target: Target) -> bool:
    """Whether its own tool would find the threads and the shared memory for it."""
    warps = config.warps if config.is_tritons else config.warps_m * config.warps_n
    slots = config.stages if _uses_wgmma(config, target) else _depth(config)
    shared_bytes = slots * (config.block_m + config.block_n) * config.block_k * CELL_BYTES
    return warps * target.warp_size <= target.max_threads and shared_bytes <= target.shared_bytes


@dataclass(frozen=True, eq=False)
class _Product:
    """A workload's tensor-core sketch, and what describing a config needs to know of it."""

    sketch: Sketch
    usual: dict[str, int]  # Each knob's customary value.
    rows: int
    terms: int
    row_lengths: dict[str, int]  # By the knob for a factor's lanes.

    @staticmethod
    @lru_cache(maxsize=256)
    def of(work: Workload, target: Target, is_split: bool) -> "_Product":
        plain = inline_elementwise(Schedule.of(work))
        draft = Draft(Unchecked(plain.state, plain.trace), target)
        stage = draft.state.stages[-1].name
        core = reused_reduction(draft.state, stage) or stage
        definition = draft.definition(core)
        found, extents = contraction_of(definition), dict(definition.all_axes)
        if is_split:
            split_product(draft, stage, core, PRODUCT_STRETCHES)
            stage = unscheduled(draft.state)[-1]
        if found is None or not tensor_core_tile(draft, stage):
            raise InputError(f"{work.name} is not a product of float16 or bfloat16 matrices")
        copies = [s.definition.buffer for s in draft.state.stages if s.scope == "shared"]
        return _Product(
            Sketch(checked(draft.schedule), target),
            usual={c.knobs[0]: min(c.usual[0], c.rows.max()) for c in draft.choices},
            rows=draft.estimate(*(extents[axis] for axis in found.rows)),
            terms=draft.estimate(*(extents[axis] for axis in found.inner)),
            row_lengths={
                f"{copy.name.removesuffix('_shared')}.lanes": draft.estimate(copy.shape[-1])
                for copy in copies
            },
        )

    def values(self, config: TileConfig) -> list[int]:
        """Of the sketch's knobs."""
        tile, values = self._tile(config), []
        for knob in self.sketch.knobs:  # Each is called STAGE.NAME.
            if knob not in self.row_lengths:
                values.append(tile.get(knob.rpartition(".")[2], self.usual[knob]))
            elif config.is_tritons and self.row_lengths[knob] % TRITON_ALIGNMENT:
                values.append(1)
            else:
                values.append(math.gcd(config.lanes, WIDEST_COPY, self.row_lengths[knob]))
        return values

    def _tile(self, config: TileConfig) -> dict[str, int]:
        warps_m, warps_n = _warp_layout(config, self.sketch.target)
        block_k = _rounded_up(config.block_k, MMA_K)
        warp_n = config.block_n / warps_n
        block_rows = math.ceil(self.rows / config.block_m)
        can_swizzle = all(n.bit_count() == 1 for n in (config.block_m, config.block_n, block_k))
        return {
            "warps_m": warps_m,
            "warps_n": warps_n,
            "warp_m": _rounded_up(config.block_m / warps_m, MMA_M),
            "warp_n": MMA_N if warp_n <= MMA_N else _rounded_up(warp_n, 2 * MMA_N),
            "block_k": block_k,
            "stages": _depth(config),
            # Our groups are all of one size, so it must divide the rows of blocks.
            "group": min(divisors(block_rows), key=lambda n: abs(math.log(n / config.group))),
            "swizzle": 1 if can_swizzle and not config.is_padded else 0,
            "stretch": _rounded_up(self.terms / config.split_k, block_k),
        }


def _warp_layout(config: TileConfig, target: Target) -> tuple[int, int]:
    """Triton halves the warps' tile along its longer side. Any spare warps only repeat work."""
    if not config.is_tritons:
        return config.warps_m, config.warps_n
    warps = config.warps
    # The warps of a wgmma read their factors together, so more of them do not read more. With
    # ldmatrix they would, and fewer warps with larger tiles are the closer likeness.
    if _uses_wgmma(config, target) and warps > WARPGROUP_WARPS:
        if config.block_m * config.block_n <= MOST_WARP_CELLS * warps // 2:
            warps //= 2
    down = across = 1
    while down * across * 2 <= warps:
        rows, columns = config.block_m // down, config.block_n // across
        if rows >= 2 * MMA_M and rows >= columns:
            down *= 2
        elif columns >= 2 * MMA_N:
            across *= 2
        else:
            break
    return down, across


def _depth(config: TileConfig) -> int:
    """Triton starts a copy only after a step's products, so it is a step less ahead than ours."""
    return max(config.stages - 1, 1) if config.is_tritons else config.stages


def _uses_wgmma(config: TileConfig, target: Target) -> bool:
    """Then Triton keeps a buffer for each stage. With mma.sync, the last stage is the registers."""
    is_warpgroup = config.block_m >= WARPGROUP_ROWS and config.warps >= WARPGROUP_WARPS
    return is_warpgroup and target.arch.startswith(WGMMA_ARCHITECTURES)


def _rounded_up(number: float, unit: int) -> int:
    return math.ceil(number / unit) * unit

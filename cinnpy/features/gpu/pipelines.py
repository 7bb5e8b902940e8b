"""The copies into shared memory that run ahead of their use."""

from dataclasses import dataclass

import numpy as np

from cinnpy.codegen.pipelines import ASYNC_BYTES
from cinnpy.features.access import Access, Statement
from cinnpy.features.columns import largest, product, share
from cinnpy.features.gpu.memory import SharedUse
from cinnpy.features.gpu.warp import Warp
from cinnpy.features.walk import Column
from cinnpy.ir.analysis import plain_copy
from cinnpy.targets import Target


@dataclass(frozen=True)
class Fill:
    """One store into shared memory."""

    statement: Statement
    is_whole: Column  # Whether each of its vectors is one aligned piece of one tensor.
    is_async: Column

    @property
    def bytes(self) -> Column:
        """Of one thread in the whole kernel."""
        return self.statement.loop.trips * self.statement.live * self.statement.store.bytes

    @property
    def vectors(self) -> Column:
        """Of one thread in the whole kernel."""
        return self.statement.loop.trips / self.statement.lanes

    @property
    def vectors_per_step(self) -> Column:
        """Of one thread for one tile."""
        s = self.statement
        return product(loop.length for loop in s.serial if loop.name in s.store.loops) / s.lanes

    @property
    def steps(self) -> Column:
        """The tiles that it fills."""
        return self.vectors / self.vectors_per_step

    @property
    def inside(self) -> Column:
        """The share of its cells that are in the tensor, and not padding."""
        return product(map(self.statement.indices.chance, self.statement.tests))


def pipeline_fills(stores: list[Statement], warp: Warp, target: Target) -> list[Fill]:
    """Each store into shared memory, and what the code generator will make of it."""
    fills = []
    for s in (s for s in stores if s.store.scope == "shared"):
        is_whole: Column = False
        if s.store.buffer.slots is not None and plain_copy(s.value) and s.loads:
            last_lane = Warp(s.indices, warp.shape[1], {s.loop.name: s.lanes - 1})
            is_whole = np.all([_is_one_piece(a, s.lanes, warp, last_lane) for a in s.accesses], 0)
        has_size = np.isin(s.lanes * s.store.bytes, ASYNC_BYTES)
        fills.append(Fill(s, is_whole, is_whole & has_size & (s.depth > 1) & target.has_mma))
    return fills


def _is_one_piece(access: Access, lanes: Column, first_lane: Warp, last_lane: Warp) -> Column:
    """Going by the first vector of each thread of the first warp."""
    first, last = first_lane.position(access), last_lane.position(access)
    is_aligned = (first % lanes == 0) & (last - first == lanes - 1)
    has_whole_rows = product(access.shape[1:]) % lanes == 0 if len(access.shape) > 1 else True
    return (lanes == 1) | (is_aligned.all(axis=0) & has_whole_rows)


def pipeline_features(fills: list[Fill], shared: list[SharedUse]) -> dict[str, Column]:
    """`catalog` defines each."""
    loads = [use for use in shared if not use.access.writes]
    swizzled = sum(
        np.where(use.access.indices.walk.number(use.access.buffer.swizzle), use.kept, 0)
        for use in loads
        if use.access.buffer.swizzle is not None
    )
    in_background = sum(np.where(fill.is_async, fill.bytes, 0) for fill in fills)
    return {
        "pipeline_depth": largest((fill.statement.depth for fill in fills), 1),
        "async_share": share(in_background, sum(fill.bytes for fill in fills)),
        "swizzled_share": share(swizzled, sum(use.kept for use in loads)),
    }

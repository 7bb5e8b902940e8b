"""What a kernel asks of the tensor cores, and the registers that it needs for that."""

import numpy as np

from cinnpy.features.access import Statement
from cinnpy.features.columns import largest, product, share
from cinnpy.features.gpu.memory import SharedUse
from cinnpy.features.gpu.pipelines import Fill
from cinnpy.features.walk import Column
from cinnpy.ir import nodes as ir

MMA_CELLS = 16 * 8  # Of the sum that one mma adds to.
MMA_TERMS = MMA_CELLS * 16  # Its multiply-adds.
ADDRESS_REGISTERS = 2
MOST_COPY_REGISTERS = 16  # Past this, a compiler works addresses out again and does not keep them.


def tensor_features(
    f: dict[str, Column], stores: list[Statement], shared: list[SharedUse]
) -> dict[str, Column]:
    """`catalog` defines each."""
    products = [s for s in stores if s.intrinsic == "mma"]
    loads = [use for use in shared if not use.access.writes] if products else []
    terms = sum(s.loop.trips for s in products)  # Of one thread.
    mma = terms * ir.WARP_LANES / MMA_TERMS  # Of one warp.
    return {
        "mma_instructions": mma * f["warps_per_block"] * f["blocks"],
        "mma_per_step": mma / np.maximum(f["barriers"], 1),
        "tensor_share": terms / f["thread_work"],
        "warp_tile_cells": largest(product(s.store.shape) for s in products),
        "ldmatrix_per_mma": share(sum(use.eager for use in loads), mma),
        "ldmatrix_conflicts": largest(use.conflicts for use in loads),
    }


def copy_registers(fill: Fill) -> Column:
    """Each of a thread's copies keeps its address, and its cells unless it is asynchronous."""
    cell_registers = np.where(
        fill.is_async, 0, fill.statement.lanes * fill.statement.store.bytes / 4
    )
    held = fill.vectors_per_step * (ADDRESS_REGISTERS + cell_registers)
    return np.minimum(held, MOST_COPY_REGISTERS)

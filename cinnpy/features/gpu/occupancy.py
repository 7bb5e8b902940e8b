"""A thread's registers, and how many blocks of a kernel an SM holds at one time."""

import numpy as np

from cinnpy.features.columns import smallest
from cinnpy.features.gpu.memory import SharedUse
from cinnpy.features.walk import Column
from cinnpy.targets import Target

RESERVED_SHARED_BYTES = 1024  # For each block, from sm_80 on.
WARP_REGISTER_UNIT = 256


def register_use(
    f: dict[str, Column], shared: list[SharedUse], wanted: Column, target: Target
) -> dict[str, Column]:
    """Of a thread that wants this many."""
    cap = _register_cap(f, target)
    return {
        "operand_registers": sum(use.held for use in shared),
        "registers": np.minimum(wanted, cap),
        "register_pressure": wanted / cap,
        "accumulator_pressure": f["local_bytes"] / 4 / cap,
    }


def occupancy(f: dict[str, Column], target: Target) -> dict[str, Column]:
    """By the simple rules that the first features were released with."""
    warps, by_threads = f["warps_per_block"], _blocks_by_threads(f, target)
    by_shared = np.minimum(
        np.floor(
            target.shared_bytes_per_core / np.maximum(np.ceil(f["shared_bytes"] / 256) * 256, 1)
        ),
        64,
    )
    by_registers = np.floor(
        target.registers_per_core / (np.ceil(f["registers"] / 8) * 8 * warps * target.warp_size)
    )
    resident = np.maximum(smallest([by_threads, by_shared, by_registers]), 1)
    per_core = f["blocks"] / target.cores
    active = np.minimum(resident, np.ceil(per_core))
    waves = per_core / resident
    return {
        "blocks_by_shared": by_shared,
        "blocks_by_registers": by_registers,
        "resident_blocks": resident,
        "active_warps": active * warps,
        "occupancy": active * warps * target.warp_size / target.threads_per_core,
        "shared_fill": active * f["shared_bytes"] / target.shared_bytes_per_core,
        "independent_work": active * warps * np.maximum(f["local_bytes"] / 4, 1),
        "blocks_per_core": per_core,
        "core_balance": per_core / np.ceil(per_core),
        "waves": waves,
        "wave_fill": waves / np.ceil(waves),
    }


def exact_occupancy(f: dict[str, Column], target: Target) -> dict[str, Column]:
    """With a fitted estimate of the registers; `experiments/registers.py` checks it."""
    wanted = (
        24
        + 0.85 * f["local_bytes"] / 4
        + 1.5 * np.minimum(f["operand_registers"], 16)
        + 0.65 * np.minimum(f["copy_cells"], 32)
    )
    registers = np.minimum(np.round(wanted), _register_cap(f, target))
    fitting = np.maximum(blocks_that_fit(f, registers, target), 1)
    of_busiest = np.ceil(f["blocks_per_core"])
    at_once = np.minimum(fitting, of_busiest)
    threads = at_once * f["warps_per_block"] * target.warp_size
    return {
        "compiled_registers": registers,
        "fitting_blocks": fitting,
        "fitting_occupancy": threads / target.threads_per_core,
        "fitting_waves": f["blocks_per_core"] / fitting,
        "last_wave_share": ((of_busiest - 1) % at_once + 1) / at_once,
    }


def blocks_that_fit(f: dict[str, Column], registers: Column, target: Target) -> Column:
    """On one SM, by the rules of NVIDIA's occupancy calculator.

    A warp's registers lie in one partition. With 168 for each thread, a warp takes 5,376 of a
    partition's 16,384. So each of the four holds 3 warps, and the SM 12, which are 2 blocks of 5.
    """
    partitions = 2 if target.arch == "sm_60" else 4
    of_warp = _rounded_up(registers * target.warp_size, WARP_REGISTER_UNIT)
    warps = partitions * np.floor(target.registers_per_core / partitions / of_warp)
    if target.has_mma:
        shared = _rounded_up(f["shared_bytes"] + RESERVED_SHARED_BYTES, 128)
    else:
        shared = np.maximum(_rounded_up(f["shared_bytes"], 256), 1)
    by_registers = np.floor(warps / f["warps_per_block"])
    by_shared = np.floor(target.shared_bytes_per_core / shared)
    return smallest([_blocks_by_threads(f, target), by_registers, by_shared])


def _blocks_by_threads(f: dict[str, Column], target: Target) -> Column:
    warps = target.threads_per_core / target.warp_size
    return np.minimum(np.floor(warps / f["warps_per_block"]), target.blocks_per_core)


def _register_cap(f: dict[str, Column], target: Target) -> Column:
    """The most that a thread may have, if one block is to fit."""
    threads = f["warps_per_block"] * target.warp_size
    return np.minimum(target.max_registers, np.floor(target.registers_per_core / threads / 8) * 8)


def _rounded_up(amount: Column, unit: int) -> Column:
    return np.ceil(amount / unit) * unit

"""The addresses that the first 32 threads of a block ask for in one access, worked out lane by
lane. That shows bank conflicts and coalescing exactly, whatever the index looks like."""

from dataclasses import dataclass

import numpy as np

from cinnpy.features.access import Access
from cinnpy.features.indices import Counts, Indices
from cinnpy.features.walk import Column
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import row_bytes
from cinnpy.ir.evaluate import Evaluator, apply
from cinnpy.ir.swizzle import Swizzle

LANES = BANKS = 32
SCATTER = np.float32(33)  # Steps between the cells that neighbours gather: a new line and bank.
SECTOR_BYTES, LINE_BYTES = 32, 128


@dataclass(frozen=True)
class Request:
    addresses: np.ndarray  # In bytes: a row for each lane, in rising order.

    @staticmethod
    def of(access: Access, addresses: np.ndarray) -> "Request":
        """From the addresses that the index gives, before any swizzle."""
        if access.buffer.swizzle is not None:
            number = access.indices.walk.number
            if np.any(is_swizzled := number(access.buffer.swizzle) != 0):
                swizzle = Swizzle.of(number(row_bytes(access.buffer)), unit_bytes=1)
                addresses = np.where(is_swizzled, swizzle(addresses), addresses)
        by_row = addresses.T.copy()
        by_row.sort(axis=1)
        return Request(by_row.T.copy())

    def distinct(self, granule: int) -> Column:
        """How many aligned pieces of this many bytes are touched."""
        pieces = self.addresses >> (granule.bit_length() - 1)
        return 1.0 + (pieces[1:] != pieces[:-1]).sum(axis=0, dtype=np.uint8)

    def bank_conflicts(self) -> Column:
        """The most distinct words that fall in one bank."""
        words = self.addresses >> 2
        size = words.shape[1]
        slots = (words & (BANKS - 1)) * size + np.arange(size, dtype=np.int32)
        new = np.concatenate([np.ones((1, size), bool), words[1:] != words[:-1]])
        return (
            np.bincount(slots[new], minlength=BANKS * size).reshape(BANKS, size).max(axis=0) * 1.0
        )


class Warp:
    """Lane numbers are small, so float32 holds them exactly, and divides far faster than int."""

    def __init__(
        self, indices: Indices, size: int, at: Counts | None = None, lanes: int = LANES
    ) -> None:
        """`at` holds the loops that are not at their first iteration, with their values."""
        self.indices, self.walk, self.shape = indices, indices.walk, (lanes, size)
        self._values: dict[str, Column] = {}
        left: Column = np.arange(lanes, dtype=np.float32)[:, None]
        for axis in ir.THREAD_AXES:
            if names := [loop.name for loop in self.walk.loops if loop.kind == axis]:
                extent = np.float32(self.walk.launch[axis])
                quotient = np.floor(left / extent)
                self._values |= dict.fromkeys(names, left - quotient * extent)
                left = quotient
        self.threads = frozenset(self._values)
        self._values |= {loop: np.float32(value) for loop, value in (at or {}).items()}

    def request(self, access: Access) -> Request:
        address = np.zeros(self.shape, np.int32)
        for atom, step in access.address:
            if not self.threads.isdisjoint(self.indices.loops_behind(atom)):
                stride = np.asarray(step * access.bytes).astype(np.int64).astype(np.int32)
                address += self._value(atom).astype(np.int32) * stride
        return Request.of(access, address)

    def position(self, access: Access) -> Column:
        """Of each lane's cell in its buffer."""
        position: Column = 0.0
        for index, extent in zip(access.load.indices, access.shape, strict=True):
            position = position * extent + np.float64(self._value(index))
        return position + np.zeros(self.shape)

    def _value(self, expr: ir.Expr) -> Column:
        """With every loop but the threads' at its first iteration."""
        match expr:
            case _ if not (expr.variables or expr.reads_memory):
                return np.float32(self.walk.number(expr))
            case ir.Var(name):
                if name not in self._values:
                    value = self.walk.lets.get(name)
                    self._values[name] = np.float32(0) if value is None else self._value(value)
                return self._values[name]
            case _ if expr.reads_memory:  # Unknown, so each place that it is read from is far off.
                places = sum(self._value(ir.Var(name)) for name in expr.variables)
                return places * SCATTER
            case _ if expr.is_data:  # Such as i ^ 1, which needs true integers.
                integers = {v: np.int64(self._value(ir.Var(v))) for v in expr.variables}
                with np.errstate(all="ignore"):
                    return np.float32(Evaluator({**self.walk.number.values, **integers})(expr))
            case ir.Binary("//" | "%" as op, a, b):
                top, bottom = self._value(a), self._value(b)
                quotient = np.floor(top / bottom)
                return quotient if op == "//" else top - quotient * bottom
        return apply(expr, [self._value(operand) for operand in expr.operands])

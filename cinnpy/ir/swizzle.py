"""A swizzle: a shuffle within each row of a shared buffer, so that a column spans all the banks.

Shared memory serves 128 bytes at once, if they lie in different banks. That is 8 *chunks* of 16
bytes. In rows of 128 bytes, one chunk of 8 rows lies in the same banks 8 times over, and takes 8
passes. So the chunk's number is XORed with the row's:

    row 0    0 1 2 3 4 5 6 7
    row 1    1 0 3 2 5 4 7 6
    row 2    2 3 0 1 6 7 4 5      chunk 0 is now in another place in each row
    ...

Shorter rows shift once for every 128 bytes. Padding the rows does the same job in more room.
The printer and the features both get their addresses from here.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

CHUNK_BYTES, BANK_ROW_BYTES = 16, 128


@dataclass(frozen=True)
class Swizzle:
    """Its numbers are integers, or columns of them for a whole population."""

    shift: Any
    mask: Any
    period: Any  # Adding a multiple of this to an address adds the same to the result.

    @staticmethod
    def of(row_bytes: Any, unit_bytes: int) -> "Swizzle":
        """For rows whose length is a power of two, and addresses that count in this unit."""
        line = np.maximum(row_bytes, BANK_ROW_BYTES).astype(int)
        chunks = np.clip(row_bytes // CHUNK_BYTES, 1, BANK_ROW_BYTES // CHUNK_BYTES).astype(int)
        return Swizzle(
            shift=np.log2(line // CHUNK_BYTES).astype(int),
            mask=(chunks - 1) * CHUNK_BYTES // unit_bytes,
            period=line * chunks // unit_bytes,
        )

    def __call__(self, address: Any) -> Any:
        """Where a cell really is. `in_c` is the same formula."""
        return address ^ (address >> self.shift & self.mask)

    @property
    def in_c(self) -> str:
        """Of a variable called `address`."""
        return f"address ^ (address >> {self.shift} & {self.mask})"

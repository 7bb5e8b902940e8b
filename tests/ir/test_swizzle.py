import numpy as np
import pytest

from cinnpy.ir.swizzle import Swizzle


@pytest.mark.parametrize("row_bytes", [32, 64, 128, 256, 512])
def test_a_swizzle_shuffles_within_rows_so_that_a_column_spans_the_banks(row_bytes):
    swizzle, addresses = Swizzle.of(row_bytes, 1), np.arange(16 * row_bytes).reshape(16, -1)
    assert (np.sort(swizzle(addresses)) == addresses).all()
    for column in range(0, row_bytes, 16):
        assert sorted(swizzle(addresses[8:, column]) % 128) == list(range(0, 128, 16))
    assert (swizzle(addresses + swizzle.period) == swizzle(addresses) + swizzle.period).all()

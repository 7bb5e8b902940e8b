import pytest

import cinnpy
from cinnpy.features.work import flops_and_bytes


@pytest.mark.parametrize(("dtype", "cell"), [("float32", 4), ("float16", 2)])
def test_a_products_flops_do_not_depend_on_its_type(dtype, cell):
    work = cinnpy.workload("matmul", m=64, n=32, k=16, dtype=dtype)
    assert flops_and_bytes(work) == (2 * 64 * 32 * 16, cell * (64 * 16 + 16 * 32 + 64 * 32))

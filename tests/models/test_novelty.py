import pytest

import cinnpy
from cinnpy.models.novelty import operator_kind

KINDS = {
    "relu:shape=8x8": "elementwise operator",
    "bias_gelu:rows=8,cols=8": "elementwise operator",
    "transpose:rows=8,cols=8": "transposition",
    "softmax:rows=8,cols=8": "chain of reductions",
    "matmul:m=8,n=8,k=8": "matrix product",
    "conv2d:n=1,c=4,h=8,w=8,f=4,kh=1,kw=1": "matrix product",
    "conv2d:n=1,c=4,h=8,w=8,f=4,kh=3,kw=3,pad=1": "convolution",
    "depthwise_conv2d:n=1,c=4,h=8,w=8,kh=3,kw=3": "depthwise convolution",
    "max_pool2d:n=1,c=4,h=8,w=8,kh=2,kw=2": "pooling",
}


@pytest.mark.parametrize("work", KINDS)
def test_an_operators_kind_comes_from_its_structure(work):
    assert operator_kind(cinnpy.workload(work)) == KINDS[work]

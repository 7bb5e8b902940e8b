"""The reference against formulas that share no code with it."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf, softmax

import cinnpy
from cinnpy.measure.inputs import make_inputs
from cinnpy.workloads.library import OPERATORS
from cinnpy.workloads.reference import Reference
from tests import cases


def windows(x, kernel, stride, pad, fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), *pad], constant_values=fill)
    return sliding_window_view(padded, kernel, (2, 3))[:, :, ::stride, ::stride]


ONE = [(1, 1), (1, 1)]
FORMULAS = {
    "matmul:m=5,n=7,k=3": lambda a, b: a @ b,
    "matmul_bias_relu:m=5,n=7,k=3": lambda a, b, bias: np.maximum(a @ b + bias, 0),
    "matmul:m=5,n=7,k=3,layout=tn": lambda a, b: a.T @ b,
    "matmul:m=5,n=7,k=3,layout=tt": lambda a, b: a.T @ b.T,
    "linear:m=5,n=7,k=3": lambda x, weight: x @ weight.T,
    "batch_matmul:batch=2,m=5,n=7,k=3": lambda a, b: a @ b,
    "batch_matmul:batch=2,m=5,n=7,k=3,layout=nt": lambda a, b: a @ b.swapaxes(1, 2),
    "conv2d:n=2,c=3,h=9,w=8,f=4,kh=3,kw=2,stride=2,pad=1": lambda x, w: np.einsum(
        "nchwrs,fcrs->nfhw", windows(x, (3, 2), 2, ONE), w
    ),
    "conv2d_bias_relu:n=1,c=2,h=6,w=6,f=3,kh=2,kw=4,pad=same": lambda x, w, bias: np.maximum(
        np.einsum("nchwrs,fcrs->nfhw", windows(x, (2, 4), 1, [(1, 0), (2, 1)]), w)
        + bias[:, None, None],
        0,
    ),
    "conv2d:n=1,c=4,h=5,w=6,f=6,kh=3,kw=3,pad=1,groups=2": lambda x, w: np.einsum(
        "gchwrs,gfcrs->gfhw",
        windows(x.reshape(2, 2, 5, 6), (3, 3), 1, ONE),
        w.reshape(2, 3, 2, 3, 3),
    ).reshape(1, 6, 5, 6),
    "conv2d:n=2,c=3,h=7,w=8,f=4,kh=2,kw=3,pad=same,dilation=2,layout=nhwc": lambda x, w: np.einsum(
        "nchwrs,rscf->nhwf",
        windows(x.transpose(0, 3, 1, 2), (3, 5), 1, [(1, 1), (2, 2)])[..., ::2, ::2],
        w,
    ),
    "attention:heads=2,queries=3,keys=5,depth=4": lambda q, k, v: softmax(q @ k.mT / 2, -1) @ v,
    "attention:heads=2,queries=4,keys=4,depth=4,causal=true": lambda q, k, v: (
        softmax(np.where(np.tri(4), q @ k.mT / 2, -np.inf), -1) @ v
    ),
    # More cells than NumPy's iterators buffer at once.
    "depthwise_conv2d:n=2,c=7,h=27,w=25,kh=3,kw=3,pad=1": lambda x, w: np.einsum(
        "nchwrs,crs->nchw", windows(x, (3, 3), 1, ONE), w[:, 0]
    ),
    "max_pool2d:n=1,c=2,h=7,w=7,kh=3,kw=3,stride=2,pad=1": lambda x: windows(
        x, (3, 3), 2, ONE, -np.inf
    ).max((4, 5)),
    "avg_pool2d:n=1,c=2,h=7,w=7,kh=3,kw=3,pad=1": lambda x: windows(x, (3, 3), 1, ONE).mean((4, 5)),
    "softmax:rows=3,cols=9": lambda x: softmax(x, 1),
    "layer_norm:rows=3,cols=9,affine=true": lambda x, g, b: (
        (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6) * g + b
    ),
    "rms_norm:rows=3,cols=9": lambda x: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6),
    "row_sum:rows=3,cols=9": lambda x: x.sum(1),
    "reduction:shape=3x4x5,axes=0x-1,op=min,keep_dims=true": lambda x: x.min((0, 2), keepdims=True),
    "relu:shape=3x4": lambda x: np.maximum(x, 0),
    "add:shape=7": np.add,
    "bias_gelu:rows=3,cols=9": lambda x, b: (x + b) * (1 + erf((x + b) / 2**0.5)) / 2,
    "swiglu:rows=3,cols=9": lambda gate, up: gate / (1 + np.exp(-gate)) * up,
    "transpose:rows=3,cols=9": np.transpose,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_the_reference_equals_the_formula(name):
    work = cinnpy.workload(name)
    inputs = make_inputs(work)
    values, _ = Reference(work, inputs).whole(work.output_names[0])
    np.testing.assert_allclose(
        values, FORMULAS[name](*(a.astype(float) for a in inputs)), atol=1e-12
    )


def test_every_operator_has_a_formula_and_an_awkward_case():
    for names in (FORMULAS, cases.AWKWARD):
        assert {name.partition(":")[0] for name in names} == {f.__name__ for f in OPERATORS}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("matmull:m=1", "unknown workload 'matmull'"),
        ("matmul:m=4,n=4", "missing a required argument: 'k'"),
        ("matmul:m=4,n=4,k=4,q=1", "no parameter 'q'"),
        ("matmul:m=4,n=4,k=0", "positive integer"),
        ("matmul:m=4,n=4,k=big", "k must be an integer"),
        ("matmul:m=4,n=4,k=4,dtype=float8", "unknown dtype"),
        ("matmul:m=4,m=4", "once"),
        ("softmax:rows=4,cols=4,dtype=int32", "float dtype"),
        ("conv2d:n=1,c=1,h=2,w=2,f=1,kh=5,kw=5", "does not fit"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        cinnpy.workload(text)

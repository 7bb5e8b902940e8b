import pytest

import cinnpy
from cinnpy.space.workload_calls import calls_for
from tests.graphs.models import encoder, residual_network

IMAGE, WINDOW = "n=2,c=8,h=12,w=10", "kh=3,kw=3"


def written(work):
    return " + ".join(str(call).removesuffix(",dtype=float32") for call in calls_for(work))


@pytest.mark.parametrize(
    ("work", "calls"),
    [
        ("matmul:m=3,n=5,k=7,dtype=float16", "product:m=3,n=5,k=7,dtype=float16"),
        ("matmul_bias_relu:m=3,n=5,k=7", "product:m=3,n=5,k=7"),
        ("batch_matmul:batch=2,m=3,n=5,k=7,layout=nt", "product:batch=2,m=3,n=5,k=7"),
        (
            f"conv2d:{IMAGE},f=16,{WINDOW},stride=2,pad=1",
            f"convolution:{IMAGE},f=16,{WINDOW},stride=2",
        ),
        (
            f"conv2d:{IMAGE},f=16,{WINDOW},stride=1,pad=1,groups=2,layout=nhwc",
            f"convolution:{IMAGE},f=16,{WINDOW},groups=2,channels_last=1",
        ),
        (f"depthwise_conv2d:{IMAGE},{WINDOW},stride=1,pad=1", f"depthwise:{IMAGE},f=8,{WINDOW}"),
        (
            "attention:heads=4,queries=8,keys=8,depth=16,causal=true",
            "attention:batch=1,heads=4,kv_heads=4,queries=8,keys=8,depth=16,causal=1",
        ),
        ("softmax:rows=3,cols=5", "softmax:rows=3,cols=5"),
        ("layer_norm:rows=3,cols=5", "norm:rows=3,cols=5"),
        ("add:shape=100", "elementwise:cells=300"),
    ],
)
def test_a_workload_is_the_call_that_a_library_would_take(work, calls):
    assert written(cinnpy.workload(work)) == calls


def test_packed_and_fused_layers_are_the_calls_of_their_nodes():
    image = cinnpy.load_graph(residual_network(), {"batch": 1}).layers[2].workload
    assert written(image) == "convolution:n=1,c=64,h=3,w=3,f=64,kh=3,kw=3,channels_last=1"
    layers = cinnpy.load_graph(encoder(), {"batch": 3, "tokens": 5}).layers
    assert [written(layers[n].workload) for n in (1, 4, 5)] == [
        *("product:m=15,n=64,k=64", "product:batch=6,m=5,n=5,k=32", "softmax:rows=30,cols=5")
    ]


def test_a_lookup_moves_only_the_rows_that_it_takes():
    lookup = cinnpy.load_graph(encoder(), {"batch": 1, "tokens": 5}).layers[0].workload
    assert written(lookup) == f"elementwise:cells={5 * 2 + 2 * 5 * 64}"  # An index is two cells.

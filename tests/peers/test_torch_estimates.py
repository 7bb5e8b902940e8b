"""What a module would launch on a GPU, and the sum of those times."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import cinnpy
from cinnpy.bridges.torch.estimates import HOST_SECONDS, _last_finish
from cinnpy.bridges.torch.tracing import trace


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, device="meta", dtype=dtype)


def calls(module, *inputs, autocast=None):
    module = module if isinstance(module, nn.Module) else Calling(module)
    launches = trace(module, inputs, {}, autocast).launches
    return [str(call).removesuffix(",dtype=float32") for x in launches for call in x.calls]


def llama(layers=2, **sizes):
    small = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 50}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": layers}
    return transformers.LlamaConfig(**small | heads | sizes)


@pytest.mark.parametrize(
    ("module", "inputs", "wanted"),
    [
        (nn.Linear(8, 16), [meta(2, 3, 8)], ["product:m=6,n=16,k=8"]),
        (torch.matmul, [meta(2, 5, 3, 8), meta(2, 5, 8, 4)], ["product:batch=10,m=3,n=4,k=8"]),
        (
            nn.Conv2d(4, 8, 3, 2, 1),  # cuDNN may use tensor cores, and leaves the bias out.
            [meta(2, 4, 10, 10)],
            [
                "convolution:n=2,c=4,h=10,w=10,f=8,kh=3,kw=3,stride=2,dtype=tfloat32",
                "elementwise:cells=800",
            ],
        ),
        (
            nn.Conv1d(4, 4, 3, padding=1, groups=4, bias=False),
            [meta(2, 4, 10)],
            ["depthwise:n=2,c=4,h=1,w=10,f=4,kh=1,kw=3,dtype=tfloat32"],
        ),
        (
            lambda q, k: functional.scaled_dot_product_attention(
                q, k, k, is_causal=True, enable_gqa=True
            ),
            [meta(1, 8, 5, 16), meta(1, 2, 5, 16)],
            ["attention:batch=1,heads=8,kv_heads=2,queries=5,keys=5,depth=16,causal=1"],
        ),
        (nn.LayerNorm(8), [meta(2, 3, 8)], ["norm:rows=6,cols=8"]),
        (lambda x: x.T.softmax(1), [meta(3, 8)], ["elementwise:cells=48", "softmax:rows=8,cols=3"]),
        (lambda x, y: x.view(4, 6) + y, [meta(24), meta(6)], ["elementwise:cells=54"]),
        (
            nn.Embedding(10**6, 4, device="meta"),
            [meta(3, dtype=torch.long)],
            ["elementwise:cells=30"],
        ),
    ],
)
def test_an_operator_is_the_calls_that_a_gpu_runs(module, inputs, wanted):
    assert calls(module, *inputs) == wanted


def test_autocast_adds_its_casts_and_keeps_a_softmax_in_float32():
    module = nn.Sequential(nn.Linear(8, 16, bias=False), nn.Softmax(1))
    found = calls(module, meta(4, 8), autocast=torch.float16)
    assert [each for each in found if "elementwise" not in each] == [
        *("product:m=4,n=16,k=8,dtype=float16", "softmax:rows=4,cols=16")
    ]
    assert len(found) == 5


def test_a_decoders_products_have_the_flops_that_pytorch_counts():
    module = transformers.AutoModelForCausalLM.from_config(llama(), attn_implementation="eager")
    ids = torch.ones(2, 7, dtype=torch.long)
    with FlopCounterMode(display=False) as counter:
        module(ids)
    every = [call for launch in trace(module, (ids,), {}, None).launches for call in launch.calls]
    products = [np.prod(call.sizes) for call in every if call.operator == "product"]
    assert 2 * sum(products) == counter.get_total_flops()


def test_seventy_billion_parameters_need_no_memory_and_share_their_rows():
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "vocab_size": 128256}
    config = llama(80, num_attention_heads=64, num_key_value_heads=8, **sizes)
    with torch.device("meta"):
        module = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    estimate = cinnpy.estimate_torch(module, torch.ones(1, 2048, dtype=torch.long), "h100")
    at_peak = 2 * 69.5e9 * 2048 / 989e12  # Of its weights alone, by the data sheet.
    assert at_peak < estimate.interval[0] < estimate.seconds < estimate.interval[1] < 2 * at_peak
    top = estimate.to_frame().iloc[0]
    assert (top["count"], top["dtype"], top.tensor_cores) == (80, "bfloat16", True)
    assert top.name.startswith("model.layers.*.mlp") and "bfloat16 TC" in repr(estimate)
    assert not any("priced by its bytes" in warning for warning in estimate.warnings)


def test_an_unknown_operator_is_priced_by_its_bytes_and_marked():
    known, unknown = (
        cinnpy.estimate_torch(Calling(function), meta(4096, 4096), "a100-pcie")
        for function in (torch.neg, lambda x: x.cumsum(1))
    )
    assert unknown.seconds == known.seconds and unknown.interval[1] > 3 * known.interval[1]
    assert not known.warnings and "cumsum (priced by its bytes)" in unknown.warnings[0]


def test_the_gpu_waits_only_when_the_host_falls_behind():
    assert _last_finish(np.array([5.0, 100, 5]), 20) == 145
    tiny = cinnpy.estimate_torch(nn.Sequential(*[nn.ReLU()] * 100), meta(8), "h100")
    assert tiny.seconds == pytest.approx(100 * HOST_SECONDS, rel=0.01)


def test_small_values_steer_the_module_and_an_unknown_test_is_noted():
    def branching(x, mask):
        return x.exp() if mask.all() else x @ x

    def last_call(mask):
        estimate = cinnpy.estimate_torch(Calling(branching), (meta(8, 8), mask), "t4")
        return estimate.layers[-1].name, estimate.notes

    assert last_call(torch.ones(8, dtype=torch.bool)) == ("exp", ())
    name, (note,) = last_call(meta(8, dtype=torch.bool))
    assert name == "mm" and "taken to be false" in note


def test_the_module_and_its_cache_are_left_as_they_were():
    module = transformers.AutoModelForCausalLM.from_config(llama(attention_dropout=0.5)).train()
    ids = torch.ones(1, 3, dtype=torch.long)
    with torch.no_grad():
        cache = module(ids).cache
    before = copy.deepcopy(module.state_dict())
    estimate = cinnpy.estimate_torch(module, {"input_ids": ids, "cache": cache}, "t4")
    assert any("keys=6" in layer.workload for layer in estimate.layers)
    assert cache.get_seq_length() == 3 and all(layer.training for layer in module.modules())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("module", "target", "options", "message"),
    [
        (torch.neg, "t4", {}, "takes a torch.nn.Module"),
        (nn.ReLU(), "cpu", {}, "needs a GPU"),
        (nn.ReLU(), "t4", {"autocast": True}, "torch.float16 or"),
        (nn.Identity(), "t4", {}, "runs no operator"),
        (nn.Sequential(nn.ReLU(), nn.Linear(3, 3)), "t4", {}, "fails in 1"),
    ],
)
def test_a_mistake_is_named(module, target, options, message):
    with pytest.raises(cinnpy.InputError, match=message):
        cinnpy.estimate_torch(module, meta(2, 8), target, **options)

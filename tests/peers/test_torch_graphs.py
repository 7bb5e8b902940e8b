"""From a PyTorch module to a network with the same outputs."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import cinnpy
from experiments.real_networks import DecoderStep, Detector, UNet
from experiments.torch_networks import arrays_in
from tests.graphs.models import interpreted
from tests.peers.test_torch_estimates import Calling, llama

X = torch.randn(2, 4, generator=torch.Generator().manual_seed(0))


def decoder_step(past):
    module = DecoderStep(transformers.AutoModelForCausalLM.from_config(llama(layers=1)))
    cache = [tuple(torch.randn(1, 2, past, 16) for _ in range(2))]
    return module, {"input_ids": torch.tensor([[3, 7]]), "past": cache}


def vision_transformer():
    """Its images are smaller than those of its position embeddings, which are resized."""
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "image_size": 56, "patch_size": 7}
    module = transformers.Dinov2Model(transformers.Dinov2Config(num_hidden_layers=1, **sizes))
    return module, {"pixel_values": torch.randn(1, 3, 28, 28)}


SMALL = {
    "unet": lambda: (UNet(widths=(8, 16)), {"x": torch.randn(1, 3, 12, 12)}),
    "detector": lambda: (Detector(n=2, classes=3), {"x": torch.randn(1, 3, 64, 64)}),
    "vision transformer": vision_transformer,
    "first step": lambda: decoder_step(past=0),
    "later step": lambda: decoder_step(past=5),
}


@pytest.mark.parametrize("name", SMALL)
def test_a_modules_network_gives_pytorchs_outputs(name):
    torch.manual_seed(0)
    module, inputs = SMALL[name]()
    graph = cinnpy.load_graph(module, inputs=inputs)
    given = dict(zip((port.name for port in graph.inputs), arrays_in(inputs), strict=True))
    with torch.no_grad():
        right = arrays_in(module.eval()(**inputs))
    for ours, theirs in zip(graph.compile("cpu")(given), right, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max(), strict=True)


def test_a_module_in_training_is_read_for_inference_and_left_as_it_was():
    module = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5))
    (y,) = interpreted(cinnpy.load_graph(module, inputs=X), {"input": X.numpy()})
    np.testing.assert_allclose(y, X, 1e-4)
    assert module[1].training and not module[0].num_batches_tracked


def test_outputs_have_the_names_of_their_keys_and_only_tensors_are_kept():
    module = Calling(lambda x: {"sum": x + 1, "note": object(), "pair": (x * 2, x * 3)})
    graph = cinnpy.load_graph(module, inputs=(X,))
    assert [port.name for port in graph.outputs] == ["sum", "pair_0", "pair_1"]


def test_an_exported_program_takes_dims_for_its_dynamic_shapes():
    module, rows = nn.Linear(4, 3).eval(), torch.export.Dim.DYNAMIC
    program = torch.export.export(module, (X,), dynamic_shapes=({0: rows},))
    graph = cinnpy.load_graph(program, {"input:0": 1})
    (y,) = interpreted(graph, {"input": X[:1].numpy()})
    np.testing.assert_allclose(y, module(X[:1]).detach(), atol=1e-6)
    with pytest.raises(cinnpy.InputError, match="give no inputs"):
        cinnpy.load_graph(program, inputs=X)


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        (nn.ReLU(), {}, "needs example inputs"),
        (nn.ReLU(), {"dims": (X,)}, r"inputs=\(x,\)"),
        (nn.ReLU(), {"inputs": {"x": X}}, "missing a required argument: 'input'"),
        (nn.Linear(4, 3, device="meta"), {"inputs": X}, "only estimate_torch"),
        (
            Calling(lambda x: x if x.sum() > 0 else -x),
            {"inputs": X},
            "cannot export.*data-dependent",
        ),
    ],
)
def test_a_mistake_is_named(module, arguments, message):
    with pytest.raises(cinnpy.InputError, match=message):
        cinnpy.load_graph(module, **arguments)

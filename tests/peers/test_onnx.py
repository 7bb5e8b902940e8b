"""Compiled networks against ONNX's own cases, and against ONNX Runtime."""

import shutil
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import cinnpy
from cinnpy.graphs.comparison import made_up_inputs, onnxruntime_session, relative_error
from cinnpy.graphs.operators import OPERATORS
from experiments.real_networks import NETWORKS, export
from tests.graphs.node_cases import cases_of, passes


def compiled(graph, inputs):
    return graph.compile("cpu", model="analytical")(inputs)


@pytest.mark.parametrize("operator", OPERATORS)
def test_an_operators_kernels_pass_its_cases(operator):
    assert sum(passes(case, compiled) for case in cases_of(operator))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_real_network_matches_onnx_runtime(name, tmp_path):
    try:
        path, dims = NETWORKS[name](tmp_path)
    except OSError as error:
        pytest.skip(f"its weights cannot be downloaded: {error}")
    graph = cinnpy.load_graph(path, dims)
    inputs = dict(made_up_inputs(graph.inputs))
    if "input_ids" in inputs:
        inputs["input_ids"] = np.random.default_rng(0).integers(30522, size=(1, 128))
    (ours,), (right,) = graph.compile()(inputs), onnxruntime_session(path, 2).run(None, inputs)
    np.testing.assert_allclose(ours, right, atol=1e-4)


class InvertedResidual(nn.Module):
    """MobileNetV3's block."""

    def __init__(self):
        super().__init__()
        self.widen = nn.Sequential(
            *(nn.Conv2d(8, 48, 1), nn.BatchNorm2d(48), nn.ReLU6()),
            *(nn.Conv2d(48, 48, 5, padding=2, groups=48), nn.Hardswish()),
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(48, 48, 1), nn.Hardsigmoid())
        self.narrow = nn.Conv2d(48, 8, 1)

    def forward(self, x):
        wide = self.widen(x)
        return x + self.narrow(wide * self.gate(wide))


class Decoder(nn.Module):
    """GPT-2's block, between tied embeddings."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(101, 32), nn.Embedding(16, 32)
        self.norm, self.mix = nn.LayerNorm(32), nn.Linear(32, 96)
        self.out = nn.Sequential(nn.Linear(32, 32), nn.GELU("tanh"))

    def forward(self, ids):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        parts = self.mix(self.norm(x)).split(32, dim=2)
        q, k, v = (part.view(*ids.shape, 4, 8).transpose(1, 2) for part in parts)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        logits = (x + self.out(mixed.transpose(1, 2).flatten(2))) @ self.words.weight.T
        return logits, logits[:, -1].argmax(-1)


@pytest.mark.parametrize("target", ["cpu", "cuda:a100"])
@pytest.mark.parametrize(
    ("module", "example"),
    [(InvertedResidual, torch.zeros(2, 8, 6, 7)), (Decoder, torch.zeros(2, 5, dtype=torch.long))],
)
def test_what_pytorch_exports_gives_pytorchs_results(module, example, target, tmp_path):
    torch.manual_seed(0)
    model = module()
    graph = cinnpy.load_graph(export(model, (example,), tmp_path / "m.onnx"))
    x = torch.randn_like(example) if example.is_floating_point() else example.random_(101)
    network = graph.compile(target)
    outputs = (network if target == "cpu" else network.emulate)({graph.inputs[0].name: x})
    assert target != "cpu" or isinstance(outputs[0], torch.Tensor)
    right = model(x)
    for ours, theirs in zip(outputs, right if isinstance(right, tuple) else [right], strict=True):
        assert relative_error(np.asarray(ours), theirs.detach().numpy()) < 1e-5


@pytest.mark.parametrize(("target", "compiler"), [("cuda:a100", "nvcc"), ("mi50", "hipcc")])
def test_a_gpus_export_builds_with_its_makefile(target, compiler, tmp_path, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("HIP_PLATFORM", "amd")  # Where nvcc is installed, hipcc would call that.
    file = export(Decoder(), (torch.zeros(2, 5, dtype=torch.long),), tmp_path / "m.onnx")
    cinnpy.load_graph(file).compile(target).export(tmp_path / "out", "decoder")
    subprocess.run(["make", "-s"], cwd=tmp_path / "out", check=True)
    (library,) = (tmp_path / "out").glob("libdecoder.*")
    assert " T decoder\n" in subprocess.check_output(["nm", library], text=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_kernel_takes_and_gives_tensors(dtype):
    kernel = cinnpy.tune(f"add:shape=3x4,dtype={dtype}", trials=0).kernel
    x = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype))
    for given in (x, x, x.T.contiguous().T, x.clone().requires_grad_(), nn.Parameter(x)):
        out = torch.zeros_like(x)
        assert torch.equal(kernel(given, x), 2 * x)
        assert kernel(given, x, out=out) is out and torch.equal(out, 2 * x)
    same = x.clone()
    assert torch.equal(kernel(same, x, out=same), 2 * x)
    with pytest.raises(cinnpy.InputError, match="dtype"):
        kernel(x.double(), x)
    with pytest.raises(cinnpy.InputError, match="cannot read this Tensor"):
        kernel(x.to("meta"), x)

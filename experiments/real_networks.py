"""ResNet-18 and all-MiniLM-L6-v2 as ONNX files, with their published weights."""

import warnings

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional


class ResNet18(torch.nn.Module):
    """With the weights of timm's resnet18.a1_in1k."""

    def __init__(self):
        super().__init__()
        self.weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def convolve(self, x, name, norm, stride=1):
        weight = self.weights[f"{name}.weight"]
        y = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(y, *(self.weights[f"{norm}.{part}"] for part in parts))

    def block(self, x, name, stride):
        y = self.convolve(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        y = self.convolve(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = self.convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return (y + x).relu()

    def forward(self, x):
        x = functional.max_pool2d(self.convolve(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for number, stride in enumerate((1, 2, 2, 2), 1):
            x = self.block(self.block(x, f"layer{number}.0", stride), f"layer{number}.1", 1)
        features = functional.adaptive_avg_pool2d(x, 1).flatten(1)
        return functional.linear(features, self.weights["fc.weight"], self.weights["fc.bias"])


def export(module, example, path):
    """By PyTorch's older exporter, which needs no other package."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), example, path, dynamo=False)
    return path


def resnet18(folder):
    """The file, and the values of its dynamic dimensions."""
    return export(ResNet18(), (torch.zeros(1, 3, 224, 224),), folder / "resnet18.onnx"), {}


def minilm(folder):
    """The same, for one sentence of 128 tokens."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=folder)
    return path, {"batch_size": 1, "sequence_length": 128}


NETWORKS = {"resnet18": resnet18, "minilm": minilm}

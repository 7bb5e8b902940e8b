"""ResNet-18 and all-MiniLM-L6-v2 as ONNX files, with their published weights."""

import warnings

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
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


def with_trained_norms(module):
    """Give batch norms the statistics of one batch, so that no activation fades or explodes."""
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1
    with torch.no_grad():
        module.train()(torch.randn(2, 3, 64, 64))
    return module.eval()


def convolution(inputs, outputs, size=1, stride=1, activation=nn.SiLU):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


class UNet(nn.Module):
    """Pools on the way down, and transposed convolutions and skip connections on the way up."""

    def __init__(self, widths=(32, 64, 128, 256), classes=2):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(
                *(convolution(n, outputs, 3, activation=nn.ReLU) for n in (inputs, outputs))
            )

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        rising = widths[-2::-1]
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in rising)
        self.up = nn.ModuleList(block(2 * n, n) for n in rising)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([skips.pop(), widen(x)], 1))
        return self.head(x)


class SplitBlock(nn.Module):
    """Half of the channels go through bottlenecks, and every stage of that is concatenated."""

    def __init__(self, inputs, outputs, depth=1):
        super().__init__()
        half = outputs // 2
        self.first, self.last = (
            convolution(inputs, outputs),
            convolution((2 + depth) * half, outputs),
        )
        self.inner = nn.ModuleList(
            nn.Sequential(convolution(half, half, 3), convolution(half, half, 3))
            for _ in range(depth)
        )

    def forward(self, x):
        parts = list(self.first(x).chunk(2, 1))
        for bottleneck in self.inner:
            parts.append(parts[-1] + bottleneck(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """A backbone, a pyramid of pools, a neck that goes up and down, and three heads, as in YOLO."""

    def __init__(self, n=16, classes=80):
        super().__init__()
        self.stem = convolution(3, n, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(convolution(m, 2 * m, 3, 2), SplitBlock(2 * m, 2 * m, depth))
            for m, depth in ((n, 1), (2 * n, 2), (4 * n, 2), (8 * n, 1))
        )
        self.narrow, self.pooled = convolution(16 * n, 8 * n), convolution(32 * n, 16 * n)
        self.up = nn.ModuleList(SplitBlock(3 * m, m) for m in (8 * n, 4 * n))
        self.shrink = nn.ModuleList(convolution(m, m, 3, 2) for m in (4 * n, 8 * n))
        self.down = nn.ModuleList(SplitBlock(3 * m, 2 * m) for m in (4 * n, 8 * n))
        self.heads = nn.ModuleList(
            nn.Sequential(
                convolution(m, 4 * n, 3),
                convolution(4 * n, 4 * n, 3),
                nn.Conv2d(4 * n, 4 + classes, 1),
            )
            for m in (4 * n, 8 * n, 16 * n)
        )

    def forward(self, x):
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pools = [self.narrow(levels.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        rising = [self.pooled(torch.cat(pools, 1))]
        for block in self.up:
            larger = functional.interpolate(rising[-1], scale_factor=2)
            rising.append(block(torch.cat([larger, levels.pop()], 1)))
        falling = [rising.pop()]
        for shrink, block in zip(self.shrink, self.down, strict=True):
            falling.append(block(torch.cat([shrink(falling[-1]), rising.pop()], 1)))
        cells = [head(y).flatten(2) for head, y in zip(self.heads, falling, strict=True)]
        boxes, scores = torch.cat(cells, 2).tensor_split([4], 1)
        return torch.cat([boxes, scores.sigmoid()], 1)


class DecoderStep(nn.Module):
    """One step of a Hugging Face decoder, whose cache goes in and out as plain tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, past):
        from transformers import DynamicCache

        cache = DynamicCache()
        for number, (keys, values) in enumerate(past):
            cache.update(keys, values, number)
        logits = self.model(input_ids, cache=cache).logits
        return {"logits": logits, "present": [(x.keys, x.values) for x in cache.layers]}


def published(name, kind="AutoModel"):
    import transformers

    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()


def dinov2():
    """The module, and its inputs by name."""
    return published("facebook/dinov2-small"), {"pixel_values": torch.randn(1, 3, 224, 224)}


def whisper():
    return published("openai/whisper-tiny").encoder, {"input_features": torch.randn(1, 80, 3000)}


def unet():
    return with_trained_norms(UNet()), {"x": torch.randn(1, 3, 128, 128)}


def yolo():
    return with_trained_norms(Detector()), {"x": torch.randn(1, 3, 320, 320)}


def smollm2():
    model = published("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM")
    return model, {"input_ids": torch.randint(49152, (1, 128)), "use_cache": False}


def smollm2_step():
    model, _ = smollm2()
    past = [(torch.randn(1, 3, 128, 64), torch.randn(1, 3, 128, 64)) for _ in model.model.layers]
    return DecoderStep(model).eval(), {"input_ids": torch.tensor([[42]]), "past": past}


def gpt2():
    model = published("distilbert/distilgpt2", "AutoModelForCausalLM")
    return model, {"input_ids": torch.randint(50257, (1, 64)), "use_cache": False}


MODULES = {
    each.__name__: each for each in (dinov2, whisper, unet, yolo, smollm2, smollm2_step, gpt2)
}

"""The layers of well-known networks, as weighted tasks."""

from collections import Counter
from collections.abc import Callable, Iterator

from cinnpy.errors import InputError
from cinnpy.tuning.tasks import Task


def _conv(
    batch: int, c: int, size: int, f: int, kernel: int, stride: int = 1, relu: bool = True
) -> str:
    shape = f"n={batch},c={c},h={size},w={size},f={f},kh={kernel},kw={kernel}"
    return f"conv2d{'_bias_relu' * relu}:{shape},stride={stride},pad={kernel // 2}"


def resnet50(batch: int) -> Iterator[str]:
    """On 224 x 224 images, with the stride in each block's 3 x 3 convolution."""
    yield _conv(batch, 3, 224, 64, 7, 2)
    yield f"max_pool2d:n={batch},c=64,h=112,w=112,kh=3,kw=3,stride=2,pad=1"
    channels, size = 64, 56
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        yield _conv(batch, channels, size, 4 * width, 1, first_stride, relu=False)
        for stride in (first_stride, *[1] * (blocks - 1)):
            yield _conv(batch, channels, size, width, 1)
            yield _conv(batch, width, size, width, 3, stride)
            channels, size = 4 * width, size // stride
            yield _conv(batch, width, size, channels, 1, relu=False)
            yield f"add:shape={batch}x{channels}x{size}x{size}"
            yield f"relu:shape={batch}x{channels}x{size}x{size}"
    yield f"avg_pool2d:n={batch},c=2048,h=7,w=7,kh=7,kw=7"
    yield f"matmul:m={batch},n=1000,k=2048"


def mobilenet(batch: int) -> Iterator[str]:
    """The first version, on 224 x 224 images."""
    yield _conv(batch, 3, 224, 32, 3, 2)
    channels, size = 32, 112
    for width, stride in (
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        *[(512, 1)] * 5,
        (1024, 2),
        (1024, 1),
    ):
        image = f"n={batch},c={channels},h={size},w={size}"
        yield f"depthwise_conv2d:{image},kh=3,kw=3,stride={stride},pad=1"
        size //= stride
        yield _conv(batch, channels, size, width, 1)
        channels = width
    yield f"avg_pool2d:n={batch},c=1024,h=7,w=7,kh=7,kw=7"
    yield f"matmul:m={batch},n=1000,k=1024"


def _attention(batch: int, tokens: int, heads: int, head: int) -> Iterator[str]:
    yield from [f"matmul:m={batch * tokens},n={heads * head},k={heads * head}"] * 4
    yield f"batch_matmul:batch={batch * heads},m={tokens},n={tokens},k={head}"
    yield f"softmax:rows={batch * heads * tokens},cols={tokens}"
    yield f"batch_matmul:batch={batch * heads},m={tokens},n={head},k={tokens}"
    yield from [f"add:shape={batch * tokens}x{heads * head}"] * 2


def bert_layer(batch: int) -> Iterator[str]:
    """One encoder layer of BERT-base, on 128 tokens."""
    rows = 128 * batch
    yield from _attention(batch, 128, 12, 64)
    yield from (
        f"matmul:m={rows},n=3072,k=768",
        f"bias_gelu:rows={rows},cols=3072",
        f"matmul:m={rows},n=768,k=3072",
    )
    yield from [f"layer_norm:rows={rows},cols=768,affine=true"] * 2


def llama_layer(batch: int) -> Iterator[str]:
    """One decoder layer of Llama 7B, on a prompt of 64 tokens."""
    rows = 64 * batch
    yield from _attention(batch, 64, 32, 128)
    yield from [
        f"matmul:m={rows},n=11008,k=4096",
        f"rms_norm:rows={rows},cols=4096,affine=true",
    ] * 2
    yield from (f"swiglu:rows={rows},cols=11008", f"matmul:m={rows},n=4096,k=11008")


NETWORKS: dict[str, Callable[[int], Iterator[str]]] = {
    f.__name__: f for f in (resnet50, mobilenet, bert_layer, llama_layer)
}


def network(name: str, batch: int = 1) -> list[Task]:
    """The tasks of "resnet50", "mobilenet", "bert_layer" or "llama_layer".

    Each distinct layer once, weighted by how often it occurs.
    """
    if name not in NETWORKS:
        raise InputError(f"unknown network {name!r}; choose from {', '.join(NETWORKS)}")
    return [Task(layer, count) for layer, count in Counter(NETWORKS[name](batch)).items()]

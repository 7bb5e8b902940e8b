"""Measure datasets/cpu-layers.parquet: the layers that `load_graph` makes, and the wider space.

No layer has a shape of ResNet-18 or of all-MiniLM-L6-v2, which the benchmarks then meet as new.
A short first pass trains the model that guides the second.
"""

import argparse
from pathlib import Path

import cinnpy
from experiments.common import progress
from tests.graphs.models import Builder, encoder

OUTPUT = Path(__file__).parents[1] / "datasets" / "cpu-layers.parquet"
FIRST_PASS, IN_ALL = 12, 52  # Trials for each workload.

# Input channels, the image's side, filters, the window's side, the stride, and the groups.
CONVOLUTIONS = [
    (3, 160, 32, 3, 2, 1), (3, 168, 96, 7, 2, 1), (32, 48, 32, 3, 1, 1), (448, 5, 448, 3, 1, 1),
    (96, 42, 96, 3, 1, 1), (160, 20, 160, 3, 1, 1), (320, 13, 320, 3, 1, 1), (384, 8, 384, 3, 1, 1),
    (96, 42, 192, 3, 2, 1), (160, 28, 320, 3, 2, 1), (320, 12, 640, 3, 2, 1),
    (96, 40, 192, 1, 2, 1), (320, 14, 640, 1, 2, 1),
    (48, 42, 288, 1, 1, 1), (672, 10, 160, 1, 1, 1),
    (160, 40, 160, 3, 1, 160), (480, 14, 480, 5, 1, 480), (128, 64, 128, 3, 2, 128),
]  # fmt: skip
# Tokens, the width and the heads.
ENCODERS = [(96, 256, 4), (160, 512, 16), (24, 640, 10)]
FROM_THE_LIBRARY = [
    "conv2d:n=1,c=384,h=7,w=7,f=384,kh=3,kw=3,pad=1",
    "conv2d:n=1,c=96,h=30,w=30,f=192,kh=3,kw=3,stride=2,pad=1",
    "conv2d:n=1,c=48,h=44,w=44,f=96,kh=3,kw=3,pad=1",
    "conv2d_bias_relu:n=1,c=192,h=12,w=12,f=320,kh=3,kw=3,pad=1",
    "conv2d:n=1,c=80,h=24,w=24,f=96,kh=3,kw=3,pad=2,dilation=2,layout=nhwc",
    "linear:m=96,n=640,k=448",
]


def convolution(channels, side, filters, window, stride, groups, winograd=False):
    """It stands between two other convolutions, so that its channels are last, as in a network."""
    b = Builder()
    x = b.input("x", [1, 3, side, side])
    before = x = b.Conv(x, b.weight(channels, 3, 1, 1)) if channels > 3 else x
    weight, pads = b.weight(filters, channels // groups, window, window), [window // 2] * 4
    y = b.Conv(x, weight, b.weight(filters), strides=[stride] * 2, pads=pads, group=groups)
    y = b.Relu(b.Add(y, x) if (filters, stride, groups) == (channels, 1, 1) else y)
    if window == 7:
        y = b.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    outputs = [after := b.Conv(y, b.weight(1, filters, 1, 1))]
    if side < 10:
        outputs.append(b.Gemm(b.Flatten(b.GlobalAveragePool(y)), b.weight(filters, 840)))
    layers = cinnpy.load_graph(b.model(*outputs), winograd=winograd).layers
    return [layer.workload for layer in layers if {before, after}.isdisjoint(layer.nodes)]


def workloads():
    works = [work for shape in CONVOLUTIONS for work in convolution(*shape, winograd=True)]
    for tokens, width, heads in ENCODERS:
        graph = cinnpy.load_graph(encoder(width, heads), {"batch": 1, "tokens": tokens})
        works += [task.workload for task in graph.tasks]
    return [*works, *map(cinnpy.workload, FROM_THE_LIBRARY)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=OUTPUT)
    output, works = parser.parse_args().output, workloads()
    first = cinnpy.collect(works, "cpu", output, trials=FIRST_PASS, report=progress)
    guide = cinnpy.FeatureModel("hardware").fit(cinnpy.load_dataset(["cpu", first]))
    print(cinnpy.collect(works, "cpu", output, trials=IN_ALL, model=guide, report=progress))


if __name__ == "__main__":
    main()

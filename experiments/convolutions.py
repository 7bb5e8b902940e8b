"""The library's convolutions on their own, beside PyTorch's in the same layout.

Unlike a network's, their weights are arguments, so neither side can pack them beforehand.
"""

import statistics
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

import cinnpy
from cinnpy.graphs.comparison import in_turns
from experiments.common import markdown

THREADS, TRIALS, ROUNDS = 2, 64, 15
SHAPES = {
    "512 channels at 7x7": {"c": 512, "f": 512, "h": 7, "w": 7, "stride": 1},
    "64 to 128 channels at 56x56, stride 2": {"c": 64, "f": 128, "h": 56, "w": 56, "stride": 2},
}
FORMATS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def speed_over_pytorch(shape, layout):
    work = cinnpy.workload("conv2d", n=1, kh=3, kw=3, pad=1, layout=layout, **shape)
    kernel = cinnpy.tune(work, f"cpu:{THREADS}", TRIALS).kernel
    x = torch.randn(1, shape["c"], shape["h"], shape["w"])
    weight = torch.randn(shape["f"], shape["c"], 3, 3)
    tensors = [t.contiguous(memory_format=FORMATS[layout]) for t in (x, weight)]
    pytorch = partial(functional.conv2d, *tensors, stride=shape["stride"], padding=1)
    if layout == "nhwc":
        x, weight = x.permute(0, 2, 3, 1), weight.permute(2, 3, 1, 0)
    arrays = [np.ascontiguousarray(t) for t in (x.numpy(), weight.numpy())]
    ours, theirs = in_turns([partial(kernel, *arrays), pytorch], ROUNDS)
    return statistics.median(b / a for a, b in zip(ours, theirs, strict=True))


def main():
    torch.set_num_threads(THREADS)
    rows = {
        name: {layout: speed_over_pytorch(shape, layout) for layout in FORMATS}
        for name, shape in SHAPES.items()
    }
    markdown(pd.DataFrame(rows).T.rename_axis("3x3 convolution"), 2)


if __name__ == "__main__":
    main()

"""Measure datasets/cpu-convolutions.parquet: a network's direct convolutions, of random shapes.

None has a shape of ResNet-18, which the benchmarks then meet as new.
"""

import argparse
import random
from pathlib import Path

import cinnpy
from experiments.collect_layers import convolution
from experiments.common import progress

OUTPUT = Path(__file__).parents[1] / "datasets" / "cpu-convolutions.parquet"
SHAPES, TRIALS = 72, 24  # Most spaces have fewer candidates, and are measured whole.
CHANNELS = [32, 48, 80, 96, 160, 192, 224, 320, 384, 448, 640]  # ResNet's are powers of two.
LEAST_TERMS, MOST_TERMS = 2e7, 3e8


def random_shapes(rng):
    """Yield the arguments of `convolution`, for layers that take about a millisecond."""
    while True:
        window, stride = rng.choice([3, 3, 3, 3, 3, 5, 7, 1]), rng.choice([1, 1, 2])
        channels = 3 if window == 7 else rng.choice(CHANNELS)
        filters = rng.choice([channels, rng.choice(CHANNELS)] if channels > 3 else CHANNELS[:4])
        pixels = round(5 * 24 ** rng.random())  # On each side of the output.
        if LEAST_TERMS < channels * filters * (pixels * window) ** 2 < MOST_TERMS:
            yield channels, pixels * stride, filters, window, stride, 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=OUTPUT)
    shapes = random_shapes(random.Random(0))
    works = [work for _ in range(SHAPES) for work in convolution(*next(shapes))]
    print(cinnpy.collect(works, "cpu", parser.parse_args().output, trials=TRIALS, report=progress))


if __name__ == "__main__":
    main()

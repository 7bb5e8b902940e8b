"""PyTorch modules as untuned networks on the CPU: their outputs, and their speed in turns.

ONNX Runtime runs the very model that PyTorch's exporter gave us.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import torch
from torch.utils._pytree import tree_leaves

import cinnpy
from cinnpy.graphs.comparison import in_turns, onnxruntime_session, relative_error
from cinnpy.graphs.torch_export import exported
from experiments.common import markdown, progress
from experiments.networks import TARGET, THREADS
from experiments.real_networks import MODULES


def arrays_in(nested):
    return [leaf.numpy() for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def row_for(name, folder, rounds):
    torch.manual_seed(0)
    module, inputs = MODULES[name]()
    graph, load_seconds = timed(lambda: cinnpy.load_graph(module, inputs=inputs))
    _, first_seconds = timed(lambda: graph.compile(TARGET))
    network, again_seconds = timed(lambda: graph.compile(TARGET))
    given = dict(zip((port.name for port in graph.inputs), arrays_in(inputs), strict=True))
    with torch.no_grad():
        right = arrays_in(module(**inputs))
    errors = [relative_error(*pair) for pair in zip(network(given), right, strict=True)]

    onnx.save(exported(module, inputs), path := folder / f"{name}.onnx")
    peer = partial(onnxruntime_session(path, THREADS).run, None, given)
    ours, theirs = np.array(in_turns([partial(network, given), peer], rounds))
    low, middle, high = np.quantile(theirs / ours, [0.25, 0.5, 0.75])
    return {
        "layers": f"{len(graph.layers)}, {len(graph.tasks)} distinct",
        "ms": 1e3 * np.median(ours),
        "ONNX Runtime ms": 1e3 * np.median(theirs),
        "speed over it": middle,
        "its quartiles": f"{low:.2f} to {high:.2f}",
        "error": f"{max(errors):.0e}",
        "load s": load_seconds,
        "compile s": first_seconds,
        "again s": again_seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODULES))
    parser.add_argument("--rounds", type=int, default=20)
    options, rows = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CINNPY_CACHE"] = folder  # So that the first compilation finds nothing.
        for name in options.names:
            progress(name)
            rows[name] = row_for(name, Path(folder), options.rounds)
    markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("module"), 2)


if __name__ == "__main__":
    main()

"""Real networks on the CPU: beside ONNX Runtime, layer by layer beside PyTorch, and estimated."""

import argparse
import statistics
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import onnx
import pandas as pd
import torch
from torch.nn import functional

import cinnpy
from cinnpy.graphs import comparison
from cinnpy.graphs.comparison import in_turns, made_up_inputs, relative_error
from cinnpy.measure.timing import typical
from experiments.common import markdown
from experiments.real_networks import NETWORKS

THREADS, ROUNDS, LAYER_ROUNDS, ESTIMATE_TURNS = 2, 40, 15, 400
TARGET = f"cpu:{THREADS}"
COMPARED = ("Conv", "MaxPool", "MatMul", "Gemm", "Softmax", "GlobalAveragePool", "ReduceMean")


def tuned(graph, trials, database):
    start = time.perf_counter()
    results = cinnpy.tune_tasks(graph.tasks, TARGET, trials, database=database)
    spent = sum(result.trials for result in results)
    print(f"{len(results)} tasks, {spent} trials in {time.perf_counter() - start:.0f} s\n")
    return graph.network(results)


def whole(networks, path):
    """Each of the named networks beside ONNX Runtime, all of them in the same turns."""
    session = comparison.onnxruntime_session(path, THREADS)
    inputs = made_up_inputs(next(iter(networks.values())).inputs)
    right = session.run(None, inputs)
    calls = {name: partial(network, inputs) for name, network in networks.items()}
    calls["ONNX Runtime"] = partial(session.run, None, inputs)
    seconds = pd.DataFrame(dict(zip(calls, in_turns(list(calls.values()), ROUNDS), strict=True)))
    errors = {name: max(map(relative_error, call(), right)) for name, call in calls.items()}
    columns = {
        "ms": 1e3 * seconds.median(),
        "speed over ONNX Runtime": seconds.rdiv(seconds["ONNX Runtime"], axis="rows").median(),
        "error": {name: f"{error:.0e}" for name, error in errors.items()},
    }
    return pd.DataFrame(columns).rename_axis("network")


def estimated(graph, network):
    """The estimate beside the whole network's time, and beside the sum of its layers' alone.

    Both are lower quartiles over many turns, as the times that the model learned from are.
    """
    inputs, (_, runs) = made_up_inputs(graph.inputs), network._loaded

    def warm(function):
        function()
        return timeit.timeit(function, number=1)

    turns = [
        (warm(partial(network, inputs)), sum(warm(partial(run, 1)) for run in runs))
        for _ in range(ESTIMATE_TURNS)
    ]
    together, alone = map(typical, zip(*turns, strict=True))
    estimate = graph.estimate(TARGET)
    seconds = {"estimate": estimate.seconds, "measured": together, "layers alone": alone}
    seconds |= dict(zip(("low", "high"), estimate.interval, strict=True))
    row = {f"{name} ms": 1e3 * value for name, value in seconds.items()}
    return pd.DataFrame([row | {"error": estimate.seconds / together - 1}])


def shapes_in(path, graph):
    """Of every tensor of the file, from one run of ONNX Runtime."""
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        session = comparison.onnxruntime_session(file.name, 1)
        arrays = session.run(names, made_up_inputs(graph.inputs))
    shapes = {name: array.shape for name, array in zip(names, arrays, strict=True)}
    shapes |= {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    return model.graph.node, shapes | {port.name: port.shape for port in graph.inputs}


def in_pytorch(node, shapes):
    """A label, and the ways for PyTorch to do the node alone. It is spared every epilogue."""
    x, *rest = (torch.randn(shapes[name]) for name in node.input[:2])
    given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    label = f"{node.op_type} {' by '.join('x'.join(map(str, t.shape)) for t in (x, *rest))}"
    formats = (torch.contiguous_format, torch.channels_last)
    match node.op_type:
        case "Conv":
            options = {"stride": given["strides"], "padding": given["pads"][:2]}
            pairs = [[t.contiguous(memory_format=f) for t in (x, *rest)] for f in formats]
            ways = [partial(functional.conv2d, *pair, **options) for pair in pairs]
            return f"{label}, stride {given['strides'][0]}", ways
        case "MaxPool":
            window = given["kernel_shape"], given["strides"], given["pads"][:2]
            images = [x.contiguous(memory_format=f) for f in formats]
            return label, [partial(functional.max_pool2d, image, *window) for image in images]
        case "MatMul":
            return label, [partial(torch.matmul, x, *rest)]
        case "Gemm":
            return label, [partial(functional.linear, x, *rest)]
        case "Softmax":
            return label, [partial(torch.softmax, x, -1)]
        case "GlobalAveragePool":
            return label, [partial(functional.adaptive_avg_pool2d, x, 1)]
        case "ReduceMean":  # This export spells out its layer norms.
            scale = torch.randn(x.shape[-1])
            way = partial(functional.layer_norm, x, scale.shape, scale, scale)
            return label.replace("ReduceMean", "LayerNorm"), [way]
    return label, []


def by_layer(network, graph, path):
    """Our side is every kernel that has a part in the node, with all else that is fused into it."""
    nodes, shapes = shapes_in(path, graph)
    _, runs = network._loaded
    rows = {}
    for node in nodes:
        if node.op_type not in COMPARED:
            continue
        own = [run for run, x in zip(runs, graph.layers, strict=True) if node.name in x.nodes]
        if node.op_type == "Conv":  # A later convolution's kernel may add this one's bias.
            own = own[:1]
        label, ways = in_pytorch(node, shapes)
        if own and label not in rows:
            calls = [lambda own=own: [run(1) for run in own], *ways]
            ours, *theirs = in_turns(calls, LAYER_ROUNDS)
            best = min(theirs, key=statistics.median)
            rows[label] = {
                "us": 1e6 * statistics.median(ours),
                "PyTorch us": 1e6 * statistics.median(best),
                "speed over it": statistics.median(b / a for a, b in zip(ours, best, strict=True)),
            }
    return pd.DataFrame(rows).T.rename_axis("layer")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(NETWORKS))
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--folder", type=Path, default=Path("build"), help="for files and records")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    torch.set_num_threads(THREADS)
    for name in options.names:
        path, dims = NETWORKS[name](options.folder)
        graph = cinnpy.load_graph(path, dims)
        networks = {"no trials": graph.compile(TARGET)}
        markdown(estimated(graph, networks["no trials"]), 2)
        winograd = cinnpy.load_graph(path, dims, winograd=True)
        if len(winograd.layers) > len(graph.layers):
            networks["no trials, with Winograd"] = winograd.compile(TARGET)
        networks["tuned"] = tuned(graph, options.trials, options.folder / f"{name}.db")
        markdown(whole(networks, path), 2)
        markdown(by_layer(networks["tuned"], graph, path), 2)


if __name__ == "__main__":
    main()

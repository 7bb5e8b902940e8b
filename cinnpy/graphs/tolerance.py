"""How far a right network's outputs may lie from ONNX Runtime's.

That follows the arithmetic inside: float32 gets 1e-4 of an output's largest cell, and 16-bit floats
1e-2. Quantisation fits no such number. Two right sums may be 20.499999 and 20.500001, which round
to 20 and 21, and later layers spread that step. So we measure what a last bit can do: ONNX Runtime
runs the model again with every value scaled a little before it is rounded. A right network lies
no further from it than a few times what that moves, at the worst cell and on average.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cinnpy.graphs.onnx_file import load_proto, opsets_of
from cinnpy.graphs.onnx_tensors import data_file, import_onnx

TOLERANCE, HALF_TOLERANCE = 1e-4, 1e-2  # As shares of an output's largest cell.
ROUNDING_OPERATORS = ("QuantizeLinear", "Round")
NUDGE, HALF_NUDGE = 2e-5, 1e-3  # Somewhat more than rounding moves a sum, relative to its size.
NUDGES = (1, -1, 2, -2, 3, -3, 4, -4)  # Several, since an output of few cells may miss one.
MARGINS = np.array([[3.5], [2]])  # Times what the nudges move: the worst cell, and the mean.


class Verdict(NamedTuple):
    """An error and its limit, as shares of an output's largest cell."""

    error: float
    tolerance: float
    is_mean: bool = False


def judged(
    outputs: Sequence[np.ndarray],
    right: Sequence[np.ndarray],
    path: Path,
    inputs: Mapping[str, np.ndarray],
) -> Verdict:
    """Judge our outputs for the model at `path`, given ONNX Runtime's for the same inputs."""
    model = load_proto(path)
    has_halves = _computes_halves(model)
    floor = HALF_TOLERANCE if has_halves else TOLERANCE
    verdict = Verdict(max(map(relative_error, outputs, right)), floor)
    operators = {node.op_type for body in _bodies(model) for node in body.node}
    if verdict.error <= floor or operators.isdisjoint({*ROUNDING_OPERATORS, "DequantizeLinear"}):
        return verdict
    try:
        # Its optimiser changes a quantised model's arithmetic, and may quantise more tensors.
        right = _run_as_written(model, path, inputs)
        errors = _errors(outputs, right)
        verdict = _worst(errors, allowed := np.full_like(errors, floor))
        for nudge in NUDGES if _rounding_nodes(model) else ():
            if verdict.error <= verdict.tolerance:
                break
            nudged = _nudged(load_proto(path), 1 + nudge * (HALF_NUDGE if has_halves else NUDGE))
            moved = _errors(_run_as_written(nudged, path, inputs), right)
            allowed = np.maximum(allowed, MARGINS * np.where(np.isfinite(moved), moved, 0))
            verdict = _worst(errors, allowed)
    except Exception:  # ONNX Runtime's errors have no common base. The stricter verdict stands.
        pass
    return verdict


def relative_error(ours: np.ndarray, right: np.ndarray) -> float:
    """Return the largest difference, over the largest right cell."""
    return float(_differences(ours, right).max())


def _differences(ours: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return each cell's, over the largest right cell. Equal infinities and NaNs differ by 0."""
    if ours.shape != right.shape:
        return np.array(np.inf)
    a, b = ours.astype(float), right.astype(float)
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    largest = np.abs(b[np.isfinite(b)]).max(initial=0) or 1
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gaps) / largest


def _errors(outputs: Sequence[np.ndarray], right: Sequence[np.ndarray]) -> np.ndarray:
    """Return two rows: each output's largest difference, and its mean one."""
    return np.transpose([(x.max(), x.mean()) for x in map(_differences, outputs, right)])


def _worst(errors: np.ndarray, allowed: np.ndarray) -> Verdict:
    """Return the error that comes nearest to its limit. A mean is named only if it alone fails."""
    largest, mean = errors / allowed
    is_mean = bool(largest.max() <= 1 < mean.max())
    place = int(is_mean), np.argmax(mean if is_mean else largest)
    return Verdict(float(errors[place]), float(allowed[place]), is_mean)


def _bodies(model: Any) -> list[Any]:
    return [model.graph, *model.functions]


def _computes_halves(model: Any) -> bool:
    """Return whether a 16-bit float is computed anywhere. Weights that are only widened are not."""
    graph, types = model.graph, import_onnx().TensorProto
    nodes = [node for body in _bodies(model) for node in body.node]
    read = {name for node in nodes for name in node.input if node.op_type != "Cast"}
    stored = {tensor.name: tensor.data_type for tensor in graph.initializer}
    ports = [port for port in (*graph.input, *graph.output) if port.name not in stored]
    used = [port.type.tensor_type.elem_type for port in ports]
    for node in nodes:
        used += [each.i for each in node.attribute if each.name in ("to", "output_dtype")]
        if node.op_type in ("Constant", "ConstantOfShape") and node.attribute:
            stored[node.output[0]] = node.attribute[0].t.data_type
    used += [number for name, number in stored.items() if name in read]
    return types.FLOAT16 in used or types.BFLOAT16 in used


def _rounding_nodes(model: Any) -> list[tuple[Any, int]]:
    """Return the graph or function of each node that rounds computed values, and its place."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [
        (body, place)
        for body in _bodies(model)
        for place, node in enumerate(body.node)
        if node.op_type in ROUNDING_OPERATORS and node.input[0] not in weights
    ]


def _nudged(model: Any, factor: float) -> Any:
    """Change the model so that it multiplies each value by `factor` before it rounds it."""
    make_node = import_onnx().helper.make_node
    number = import_onnx().numpy_helper.from_array(np.array(factor, "float32"))
    has_cast_like = max(opsets_of(model)) >= 15  # Before that, only float32 could be quantised.
    for body, place in reversed(_rounding_nodes(model)):
        node = body.node[place]
        x, wide, like, nudged = node.input[0], *(f"{node.output[0]}/nudge{n}" for n in range(3))
        node.input[0] = nudged
        body.node.insert(place, make_node("Mul", [x, like if has_cast_like else wide], [nudged]))
        if has_cast_like:
            body.node.insert(place, make_node("CastLike", [wide, x], [like]))
        body.node.insert(place, make_node("Constant", [], [wide], value=number))
    return model


def _run_as_written(model: Any, path: Path, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Run a `ModelProto` that came from `path` in ONNX Runtime, with no optimisation."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    if files := [(entry, data_file(path, entry.value)) for entry in _locations(model)]:
        folder = os.path.commonpath([file.parent for _, file in files])
        for entry, file in files:  # For a model in memory, it follows no link.
            entry.value = str(file.relative_to(folder))
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", folder
        )
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)
    return session.run(None, inputs)


def _locations(model: Any) -> Iterator[Any]:
    """Yield the entries that name the files of the model's external data."""
    attributes = [each for body in _bodies(model) for node in body.node for each in node.attribute]
    for tensor in (*model.graph.initializer, *(each.t for each in attributes)):
        yield from (entry for entry in tensor.external_data if entry.key == "location")

"""A PyTorch module or an `ExportedProgram` as an ONNX model, made by PyTorch's own exporter."""

import inspect
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from cinnpy.errors import InputError, SetupError
from cinnpy.files import cause_of


def is_from_torch(source: object) -> bool:
    """Return whether this is a module or an `ExportedProgram`. PyTorch is not imported for it."""
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(source, torch.nn.Module | torch.export.ExportedProgram))


def call_arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the positional and the named arguments that a tuple, a dict or one tensor means."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}


def exported(source: Any, inputs: Any) -> Any:
    """Return the `ModelProto` of a module's inference on inputs of these shapes, or a program's."""
    import torch

    if not find_spec("onnxscript"):
        raise SetupError("PyTorch's exporter needs onnxscript: install cinnpy's extra torch")
    is_module = isinstance(source, torch.nn.Module)
    if is_module and inputs is None:
        raise InputError("a module needs example inputs, as in load_graph(module, inputs=(x,))")
    if not is_module and inputs is not None:
        raise InputError("an ExportedProgram has its shapes already, so give no inputs")
    if any(tensor.is_meta for tensor in (*source.parameters(), *source.buffers())):
        raise InputError("its weights are on the meta device, which suits only estimate_torch")
    try:
        with _quiet():
            program, names = _program_of(source, inputs) if is_module else (source, None)
            onnx = torch.onnx.export(program, output_names=names, dynamo=True, verbose=False)
    except Exception as error:  # It runs the user's code.
        # The exporter wraps the cause in a page of advice.
        cause = error.__cause__ if isinstance(error, torch.onnx.OnnxExporterError) else error
        said = cause_of(cause or error).strip().partition("\n")[0]
        raise InputError(f"PyTorch cannot export it: {said}") from error
    return onnx.model_proto  # type: ignore[union-attr]


def _program_of(module: Any, inputs: Any) -> tuple[Any, list[str]]:
    """Return the module's program in eval mode, and the names of its outputs."""
    import torch
    from torch.utils._pytree import keystr, tree_leaves_with_path

    names: list[str] = []

    def only_tensors(_module: Any, _inputs: Any, result: Any) -> tuple[Any, ...]:
        """The exporter would refuse anything else, such as a decoder's cache object."""
        leaves = [(p, x) for p, x in tree_leaves_with_path(result) if isinstance(x, torch.Tensor)]
        paths = [keystr(path).translate(str.maketrans("[.", "__", "]'")) for path, _ in leaves]
        names[:] = [x[1:] if x[1:2].isalpha() else f"output{x}" for x in paths]
        return tuple(tensor for _, tensor in leaves)

    args, kwargs = call_arguments(inputs)
    inspect.signature(module.forward).bind(*args, **kwargs)  # Its complaint is the plainest.
    with ExitStack() as stack:
        for layer in module.modules():
            stack.callback(setattr, layer, "training", layer.training)
        stack.enter_context(module.eval().register_forward_hook(only_tensors))
        return torch.export.export(module, args, kwargs, strict=False), names


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide what the exporter says of PyTorch's own internals, and of packages that it misses."""
    logger = logging.getLogger("torch.onnx")
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", FutureWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        yield

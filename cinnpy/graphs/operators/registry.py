"""The table of operators, and how a node's inputs and attributes become a function's arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from cinnpy.errors import InputError


@dataclass(frozen=True)
class Operator:
    """A function that defines an ONNX operator."""

    function: Callable[..., Any]

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def parameter_for(self, number: int) -> inspect.Parameter:
        """Return the parameter that takes a node's input of this number, counted from 0."""
        for place, parameter in enumerate(self.parameters.values()):
            if parameter.kind == parameter.VAR_POSITIONAL:
                return parameter
            if place == number and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                return parameter
        raise InputError(f"its input number {number + 1} is not supported")

    def keywords(self, attributes: Mapping[str, Any], offers: Mapping[str, Any]) -> dict[str, Any]:
        """Return all of a node's attributes, and those of `offers` that the function names."""
        takes_any = any(each.kind == each.VAR_KEYWORD for each in self.parameters.values())
        for name in attributes:
            if not (takes_any or name in self.parameters):
                raise InputError(f"its attribute {name} is not supported")
        return {**{name: x for name, x in offers.items() if name in self.parameters}, **attributes}


def takes_tensor(parameter: inspect.Parameter) -> bool:
    """Return whether a parameter gets a tensor, and not a constant's plain numbers."""
    # By its text, since `from __future__ import annotations` leaves nothing else of an annotation.
    return parameter.annotation is parameter.empty or "Tensor" in str(parameter.annotation)


OPERATORS: dict[str, Operator] = {}


def register_operator(name: str | Callable[..., Any], function: Any = None) -> Any:
    """Teach `load_graph` an ONNX operator, as a function in the compute language.

    Use it as a decorator. The name is ONNX's, such as "Mish" or "com.example.Mine", and by default
    the function's own. The function gets a node's inputs as tensors, and its attributes as
    keywords. It returns a tensor from `compute`, an array for a constant, or a list of those.

    An input whose parameter is annotated as anything but a `Tensor`, as in `shape: list[int]`,
    comes as plain numbers and must be constant. The parameters `opset` and `outputs` get the
    file's version and the node's count of outputs.
    """
    if callable(name):
        return register_operator(name.__name__, name)
    if not (isinstance(name, str) and name):
        raise InputError(f"an operator needs ONNX's name for it, not {name!r}")
    if function is None:
        return partial(register_operator, name)
    if not callable(function):
        raise InputError(f"the operator {name} needs a function, not {function!r}")
    OPERATORS[name] = Operator(function)
    return function

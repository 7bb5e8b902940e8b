"""Workloads by name: `workload("matmul", m=8, n=8, k=8)`, or `workload("matmul:m=8,n=8,k=8")`."""

import inspect
import re
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypeVar

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.workloads import library
from cinnpy.workloads.definition import Workload
from cinnpy.workloads.language import define
from cinnpy.workloads.values import Size, as_value

Builder = TypeVar("Builder", bound=Callable[..., Any])
OPERATORS: dict[str, Callable[..., Any]] = {f.__name__: f for f in library.OPERATORS}


def register_workload(builder: Builder) -> Builder:
    """Make a function that returns (inputs, outputs) available under its own name."""
    OPERATORS[builder.__name__] = builder
    return builder


def workload(name: str | Workload, /, **parameters: Any) -> Workload:
    """One of the library's or a registered operator, at one shape. A workload is returned as it is.

    In text, a shape is written 8x16x4 and a dynamic extent 1..4096.

    >>> workload("matmul:m=8,n=4,k=2") == workload("matmul", m=8, n=4, k=2)
    True
    """
    if isinstance(name, Workload):
        return name
    operator, _, text = (part.strip() for part in str(name).partition(":"))
    if operator not in OPERATORS:
        raise InputError(f"unknown workload {operator!r}; choose from {', '.join(OPERATORS)}")
    for item in filter(str.strip, text.split(",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not equals or key in parameters:
            raise InputError(f"{operator}: write each parameter once as name=value, not {item!r}")
        parameters[key] = _parse(key, value)
    signature = inspect.signature(OPERATORS[operator])
    try:
        given = signature.bind(**parameters).arguments
    except TypeError as error:
        known = ", ".join(signature.parameters)
        unknown = [key for key in parameters if key not in signature.parameters]
        cause = f"no parameter {unknown[0]!r}" if unknown else error
        raise InputError(f"{operator}: {cause}; it takes {known}") from None
    given = {key: _checked(operator, signature.parameters[key], v) for key, v in given.items()}
    shown = [
        f"{key}={_format(value)}"
        for key, value in given.items()
        if isinstance(value, Size) or value != signature.parameters[key].default
    ]
    label = f"{operator}:{','.join(shown)}".rstrip(":")
    try:
        return define(label, *OPERATORS[operator](**given))
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def _checked(operator: str, parameter: inspect.Parameter, value: Any) -> Any:
    """The value in the form that the parameter's annotation asks for."""
    kind = parameter.annotation
    if kind in (Sequence[int], Sequence[library.Extent]):
        items = value if isinstance(value, tuple | list) else [value]
        return tuple(
            _checked(operator, parameter.replace(annotation=library.Extent), v) for v in items
        )
    if isinstance(value, ir.Size):  # As a workload's `sizes` gives it.
        value = as_value(value)
    if isinstance(value, Integral) and kind is not bool:
        value = int(value)
    kinds = {
        int: "an integer",
        library.Extent: "an integer",
        float: "a number",
        bool: "true or false",
    }
    if kind in kinds and not isinstance(value, {float: int | float, bool: int}.get(kind, kind)):
        raise InputError(f"{operator}: {parameter.name} must be {kinds[kind]}, not {value!r}")
    return value


def _parse(key: str, text: str) -> Any:
    parts = text.split("x")
    if len(parts) > 1 and all(re.fullmatch(r"-?[0-9]+|[0-9]+\.\.[0-9]+", part) for part in parts):
        return tuple(_parse(f"{key}{number}", part) for number, part in enumerate(parts))
    if re.fullmatch(r"-?[0-9]+", text):
        return int(text)
    if span := re.fullmatch(r"([0-9]+)\.\.([0-9]+)", text):
        return Size(key, int(span[1]), int(span[2]))
    if re.fullmatch(r"-?[0-9]*\.?[0-9]+(e-?[0-9]+)?", text):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _format(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "x".join(map(_format, value))
    return f"{value.low}..{value.high}" if isinstance(value, Size) else str(value)

"""Sliding windows, as convolutions and pools have them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce as fold_left
from operator import and_

from cinnpy.errors import InputError
from cinnpy.workloads.language import Tensor, compute, where
from cinnpy.workloads.values import Value


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis. With size 3, stride 2, dilation 2 and 1 before:

    cells      . 0 1 2 3 4 5
    window 0   x   x   x
    window 1       x   x   x
    """

    size: int
    stride: int
    dilation: int = 1
    before: int = 0  # Cells of padding.
    after: int = 0

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1 or min(self.before, self.after) < 0:
            raise InputError(
                "a window's size, stride and dilation must be at least 1, and padding at least 0"
            )

    @property
    def span(self) -> int:
        """The cells from a window's first to its last."""
        return (self.size - 1) * self.dilation + 1

    def count(self, extent: Value) -> Value:
        """How many windows fit on an axis, once it is padded."""
        return (extent + (self.before + self.after) - self.span) // self.stride + 1

    def position(self, window: Value, step: Value) -> Value:
        """Where a window's cell lies on the padded axis."""
        return window * self.stride + step * self.dilation


def padded(x: Tensor, slides: Mapping[int, Slide], fill: float, axes: Sequence[str] = ()) -> Tensor:
    """`x` with the padding that each dimension's slide asks for; `x` itself if none does."""
    if not any(slide.before or slide.after for slide in slides.values()):
        return x
    shape = list(x.shape)
    for d, slide in slides.items():
        shape[d] += slide.before + slide.after

    def element(*index: Value) -> Value:
        source, tests = list(index), []
        for d, slide in slides.items():
            source[d] -= slide.before
            tests += [index[d] >= slide.before, index[d] < x.shape[d] + slide.before]
        return where(fold_left(and_, tests), x[tuple(source)], fill)

    return compute(shape, with_axes(axes, element), "padded", x.dtype)


def with_axes(names: Sequence[str], element: Callable[..., Value]) -> Callable[..., Value]:
    """A function of any number of axes, for which `compute` will give those these names, if any."""

    def named(*index: Value) -> Value:
        return element(*index)

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    named.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return named if names else element

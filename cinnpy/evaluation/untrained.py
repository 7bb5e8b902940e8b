"""Untrained copies of a model, so that one which arrives trained cannot leak what it has seen.

A class or a function is called. An instance is built again as scikit-learn's `clone` does it, from
the constructor's arguments that it keeps under their own names:

    class Nearest:
        def __init__(self, k=3):
            self.k = k          # An argument: the copy gets it.
            self.seen = {}      # Anything else starts anew.

An instance that cannot be built this way is copied as it is. The evaluation then tests that copy
for knowledge of the held-out records.
"""

import copy
import inspect
from collections.abc import Callable, Container
from types import FunctionType
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator, clone

SEED_NAMES = ("seed", "random_state")
VARIABLE_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Copy(NamedTuple):
    """A model to train, and whether it may still hold something that the original learned."""

    model: Any
    doubtful: bool


def is_model(value: object) -> bool:
    """Return whether it is a model itself, and not a class or a function that makes one."""
    return not isinstance(value, type) and callable(getattr(value, "predict", None))


def untrained(original: Any, seed: int) -> Copy:
    """Return a new model like this one, or from this class or function, with its seeds moved on."""
    if isinstance(original, BaseEstimator):
        return Copy(_reseeded(clone(original), seed), doubtful=False)
    if is_model(original):
        return _rebuilt(original, seed) or Copy(_reseeded(copy.deepcopy(original), seed), True)
    seeds = {name: p.default for name, p in _parameters(original).items() if name in SEED_NAMES}
    model = original(**{name: _moved(start, seed) for name, start in seeds.items()})
    return Copy(_reseeded(model, seed, seeds), doubtful=False)


def _rebuilt(model: Any, seed: int) -> Copy | None:
    """Call the model's class again. Returns None if that would not give the same settings."""
    held = getattr(model, "__dict__", {})
    try:
        given = {n: held[n] if n in held else held[f"_{n}"] for n in _parameters(type(model))}
        new = getattr(type(model)(**given), "__dict__", {})
    except (KeyError, TypeError):
        return None
    # A constant that a new model lacks may be a memory, or a setting that was made later.
    constants = {name: value for name, value in held.items() if _is_constant(value)}
    if any(not _is_constant(new.get(n)) or new.get(n) != x for n, x in constants.items()):
        return None
    arguments = {name: _argument(name, value, seed) for name, value in given.items()}
    fresh = type(model)(**{name: each.model for name, each in arguments.items()})
    return Copy(_reseeded(fresh, seed, given), any(each.doubtful for each in arguments.values()))


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, str | int | float | FunctionType | type | None)


def _argument(name: str, value: Any, seed: int) -> Copy:
    if name in SEED_NAMES:
        return Copy(_moved(value, seed), doubtful=False)
    if is_model(value):
        return untrained(value, seed)
    return Copy(copy.deepcopy(value), not _is_constant(value))  # A list may hold memories.


def _parameters(maker: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the named parameters of a function, or of a class and the bases that it calls."""
    found: dict[str, inspect.Parameter] = {}
    for each in maker.__mro__[:-1] if isinstance(maker, type) else [maker]:
        own = inspect.signature(each).parameters
        found = {name: p for name, p in own.items() if p.kind not in VARIABLE_KINDS} | found
        if all(p.kind not in VARIABLE_KINDS for p in own.values()):
            break
    return found


def _reseeded(model: Any, seed: int, done: Container[str] = ()) -> Any:
    """Move on the seeds of a model and of its estimators, except those named in `done`."""
    if isinstance(model, BaseEstimator):  # A pipeline's have names such as forest__random_state.
        settings = model.get_params()
        names = [n for n in settings if n.rpartition("__")[2] in SEED_NAMES and n not in done]
        return copy.deepcopy(model).set_params(**{n: _moved(settings[n], seed) for n in names})
    for name, value in dict(getattr(model, "__dict__", {})).items():
        if name.lstrip("_") in done:
            continue
        if isinstance(value, BaseEstimator):
            object.__setattr__(model, name, _reseeded(value, seed))
        elif name.lstrip("_") in SEED_NAMES and isinstance(value, int | None):
            object.__setattr__(model, name, _moved(value, seed))
    return model


def _moved(start: object, seed: int) -> int:
    return seed + (start if isinstance(start, int) else 0)

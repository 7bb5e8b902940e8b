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
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator, clone

SEED_NAMES = ("seed", "random_state")
PLAIN_TYPES = str | int | float | None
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
    return Copy(_reseeded(model, seed, own_too=not seeds), doubtful=False)


def _rebuilt(model: Any, seed: int) -> Copy | None:
    """Call the model's class again. Returns None if that would not give the same settings."""
    held = getattr(model, "__dict__", {})
    try:
        given = {n: held[n] if n in held else held[f"_{n}"] for n in _parameters(type(model))}
        new = getattr(type(model)(**given), "__dict__", {})
    except (KeyError, TypeError):
        return None
    # A number or a text that a new model lacks may be a memory, or a setting that was made later.
    plain = {name: value for name, value in held.items() if isinstance(value, PLAIN_TYPES)}
    if any(not isinstance(new.get(n), PLAIN_TYPES) or new.get(n) != x for n, x in plain.items()):
        return None
    arguments = {name: _argument(name, value, seed) for name, value in given.items()}
    fresh = type(model)(**{name: each.model for name, each in arguments.items()})
    return Copy(fresh, any(each.doubtful for each in arguments.values()))


def _argument(name: str, value: Any, seed: int) -> Copy:
    if name in SEED_NAMES:
        return Copy(_moved(value, seed), doubtful=False)
    if is_model(value):
        return untrained(value, seed)
    # A list or a dict may hold settings, or memories.
    return Copy(
        copy.deepcopy(value), not (isinstance(value, PLAIN_TYPES | tuple) or callable(value))
    )


def _parameters(maker: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the named parameters of a function, or of a class and the bases that it calls."""
    found: dict[str, inspect.Parameter] = {}
    for each in maker.__mro__[:-1] if isinstance(maker, type) else [maker]:
        own = inspect.signature(each).parameters
        found = {name: p for name, p in own.items() if p.kind not in VARIABLE_KINDS} | found
        if all(p.kind not in VARIABLE_KINDS for p in own.values()):
            break
    return found


def _reseeded(model: Any, seed: int, own_too: bool = True) -> Any:
    """Move on the seeds of a model and of the estimators that it holds."""
    if isinstance(model, BaseEstimator):  # A pipeline's have names such as forest__random_state.
        settings = model.get_params() if own_too else {}
        names = [name for name in settings if name.rpartition("__")[2] in SEED_NAMES]
        return copy.deepcopy(model).set_params(**{n: _moved(settings[n], seed) for n in names})
    for name, value in dict(getattr(model, "__dict__", {})).items():
        if isinstance(value, BaseEstimator):
            object.__setattr__(model, name, _reseeded(value, seed))
        elif own_too and name.lstrip("_") in SEED_NAMES and isinstance(value, int | None):
            object.__setattr__(model, name, _moved(value, seed))
    return model


def _moved(start: object, seed: int) -> int:
    return seed + (start if isinstance(start, int) else 0)

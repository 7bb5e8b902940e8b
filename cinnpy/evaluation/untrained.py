"""Untrained copies of a model, so that one which arrives trained cannot leak what it has seen.

Nothing tells us where a user's model keeps what it learns. So we do what scikit-learn's `clone`
does: call the class again, with the arguments that the model keeps under their own names.

    class Nearest:
        def __init__(self, k=3):
            self.k = k          # An argument: the copy gets it.
            self.seen = {}      # Anything else starts anew.

A model that cannot be built this way is copied as it is, and the evaluation then tests that copy
for knowledge of the held-out records.
"""

import copy
import dis
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from sklearn.base import BaseEstimator, clone

from cinnpy.models import FeatureModel

SEED_NAMES = ("seed", "random_state")
Parameter = inspect.Parameter


@dataclass(frozen=True)
class Copy:
    """A model to train, and whether it may still hold something that the original learned."""

    model: Any
    doubtful: bool = False


def is_model(value: object) -> bool:
    """Whether it is a model itself, and not a class or a function that makes one."""
    return not isinstance(value, type) and callable(getattr(value, "predict", None))


def untrained(original: Any, seed: int) -> Copy:
    """From a model, or from a class or function that makes one. `seed` is added to its seeds."""
    if is_model(original):
        made = _rebuilt(original, seed)
    else:
        made = Copy(original(**_seeds(_parameters(original), {}, seed)))
    for name, part in _attributes(made.model).items():
        if isinstance(part, BaseEstimator):
            object.__setattr__(made.model, name, _reseeded(part, seed))
    return made


def _rebuilt(model: Any, seed: int) -> Copy:
    held, parameters = _attributes(model), _parameters(type(model))
    if isinstance(model, FeatureModel):
        held["columns"] = model.offered_columns
    arguments, doubtful = {}, False
    for name in parameters:
        attribute = name if name in held else f"_{name}"
        if attribute in held:
            argument = _untrained_argument(held[attribute], seed)
            arguments[name], doubtful = argument.model, doubtful or argument.doubtful
    arguments |= _seeds(parameters, arguments, seed)
    if arguments.keys() != parameters.keys():
        return _copied(model, seed)
    try:
        fresh = type(model)(**arguments)
    except TypeError:
        return _copied(model, seed)
    # A constant that no method assigns is a setting, even if it was made after construction.
    learned = _assigned_by_methods(type(model))
    for name, value in held.items():
        if _is_constant(value) and name not in learned:
            object.__setattr__(fresh, name, value)
    _offset_seeds(fresh, held, seed)
    return Copy(fresh, doubtful)


def _untrained_argument(value: Any, seed: int) -> Copy:
    if _is_constant(value):
        return Copy(value)
    if isinstance(value, BaseEstimator):
        return Copy(clone(value))
    if is_model(value):
        return untrained(value, seed)
    return Copy(copy.deepcopy(value), doubtful=True)  # A list may hold settings, or memories.


def _copied(model: Any, seed: int) -> Copy:
    same = copy.deepcopy(model)
    _offset_seeds(same, _attributes(model), seed)
    return Copy(same, doubtful=True)


def _attributes(model: Any) -> dict[str, Any]:
    return dict(getattr(model, "__dict__", {}))


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, str | int | float | FunctionType | type | None)


def _parameters(maker: Callable[..., Any]) -> dict[str, Parameter]:
    """The named parameters of a function, or of a class and of the bases that it passes on to."""
    found: dict[str, Parameter] = {}
    for each in maker.__mro__[:-1] if isinstance(maker, type) else [maker]:
        own = inspect.signature(each).parameters
        variable = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        found = {name: p for name, p in own.items() if p.kind not in variable} | found
        if all(p.kind not in variable for p in own.values()):
            break
    return found


def _assigned_by_methods(kind: type) -> set[str]:
    """The attributes that the class's methods assign to, apart from its constructor."""
    return {
        instruction.argval
        for base in kind.__mro__
        for name, method in vars(base).items()
        if isinstance(method, FunctionType) and name not in ("__init__", "__post_init__")
        for instruction in dis.get_instructions(inspect.unwrap(method))
        if instruction.opname == "STORE_ATTR"
    }


def _seeds(
    parameters: Mapping[str, Parameter], arguments: Mapping[str, Any], seed: int
) -> dict[str, int]:
    """The arguments that are seeds, each moved on by `seed`."""
    names = [name for name in SEED_NAMES if name in parameters]
    return {name: _moved(arguments.get(name, parameters[name].default), seed) for name in names}


def _offset_seeds(model: Any, held: Mapping[str, Any], seed: int) -> None:
    for name, start in held.items():
        if name.lstrip("_") in SEED_NAMES and isinstance(start, int | None):
            object.__setattr__(model, name, _moved(start, seed))


def _reseeded(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """The steps of a pipeline have their seeds under names such as forest__random_state."""
    settings = estimator.get_params()
    names = [name for name in settings if name.rpartition("__")[2] in SEED_NAMES]
    moved = {name: _moved(settings[name], seed) for name in names}
    return copy.deepcopy(estimator).set_params(**moved)


def _moved(start: object, seed: int) -> int:
    return seed + (start if isinstance(start, int) else 0)

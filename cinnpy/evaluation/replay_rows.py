"""The rows of a replay: each model with each strategy, under a name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cinnpy.errors import InputError
from cinnpy.evaluation.entrants import named_models
from cinnpy.evaluation.scorecard import RANDOM
from cinnpy.evaluation.scoring import settings_of
from cinnpy.evaluation.untrained import is_model
from cinnpy.features.sets import BUILT_IN, feature_names
from cinnpy.ir.serial import unique_name
from cinnpy.models import FeatureModel
from cinnpy.models.registry import is_built_in, is_estimator
from cinnpy.search.registry import EVOLUTION, WITHOUT_A_MODEL, get_strategy, name_of
from cinnpy.search.strategies import Strategy

Strategies = str | Strategy | Sequence[str | Strategy] | Mapping[str, str | Strategy]


@dataclass(frozen=True, eq=False)
class Row:
    """One line of a replay's table. `model` is as the user gave it, and None for the default."""

    name: str
    model: Any
    strategy: str | Strategy

    @property
    def uses_a_model(self) -> bool:
        return _uses_a_model(self.strategy)

    @property
    def names(self) -> str:
        """What the row, its model and its strategy are called."""
        return repr([self.name, *named_models([self.model]), name_of(self.strategy)])

    @property
    def recipe(self) -> str | None:
        """All that decides the row's searches; None if some of that is a user's code."""
        is_ours = isinstance(self.strategy, str) and self.strategy in (EVOLUTION, *WITHOUT_A_MODEL)
        model = recipe_of(self.model)
        return f"{self.strategy} with {model}" if is_ours and model else None


def _uses_a_model(strategy: str | Strategy) -> bool:
    return not (isinstance(strategy, str) and strategy in WITHOUT_A_MODEL)


def recipe_of(model: Any) -> str | None:
    """Describe a model that is all our own code, and has learned nothing that its name omits."""
    if model is None or (isinstance(model, str) and is_built_in(model)):
        return str(model)
    if is_estimator(model):
        model = FeatureModel(estimator=model)
    if type(model) is not FeatureModel or model.fitted or model.histories:
        return None
    settings = settings_of(model)
    has_our_features = set(model.columns) <= set(feature_names("+".join(BUILT_IN)))
    return f"{model.features} {model.columns} {settings}" if settings and has_our_features else None


def rows_of(model: Any, strategy: Strategies, is_trained: bool) -> list[Row]:
    """Return the rows. One is called after its model, its strategy, or both where both vary.

    A strategy that needs no model has one row, whatever the models are.
    """
    default = "xgboost" if is_trained else None
    given = {default or "": None} if model is None else named_models(model)
    models = {str(name): default if each is None else each for name, each in given.items()}
    for name, each in models.items():
        if not (each is None or isinstance(each, str | Path) or is_model(each) or callable(each)):
            raise InputError(f"{name} is not a model: it has no predict(candidates)")
    strategies = _named_strategies(strategy)
    if not models or not strategies:
        raise InputError("a replay needs a model and a strategy, and one of the lists is empty")
    unguided = [label for label, each in strategies.items() if not _uses_a_model(each)]
    guided = strategies.keys() - unguided
    is_by_model = is_trained or isinstance(model, Mapping | list | tuple)
    rows: dict[str, Row] = {}
    for label, each in strategies.items():
        if label in unguided:
            rows[label] = Row(label, None, each)
            continue
        for model_name, chosen in models.items():
            name = label
            if is_by_model:
                name = model_name if len(guided) == 1 else f"{model_name}, {label}"
            name = unique_name(f"{name} model" if name == RANDOM else name, [*rows, *unguided])
            rows[name] = Row(name, chosen, each)
    return list(rows.values())


def _named_strategies(given: Strategies) -> dict[str, str | Strategy]:
    if isinstance(given, Mapping):
        named = {str(name): each for name, each in given.items()}
    else:
        listed: Any = given if isinstance(given, list | tuple) else [given]
        named = {}
        for each in listed:
            named[unique_name(name_of(each), named)] = each
    for name, each in named.items():
        get_strategy(each)
        if name == RANDOM and each != RANDOM:
            raise InputError(f"{RANDOM} is the baseline's row; give your strategy another name")
    return named

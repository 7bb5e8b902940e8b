"""Feature sets by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict

import pandas as pd

from cinnpy.errors import InputError
from cinnpy.features import catalog, cinn, library
from cinnpy.features.feature import Feature, FeatureSet
from cinnpy.features.hardware import hardware_features
from cinnpy.features.walk import Column, Walk
from cinnpy.space.routines import LIBRARY

Compute = Callable[[Walk], Mapping[str, Column]]

KNOBS = "knobs"  # The set whose columns are the candidates' own knobs.
ALIASES = {"full": "cinn+hardware"}


def _hardware(walk: Walk) -> dict[str, Column]:
    return {feature.name: 0.0 for feature in catalog.FEATURES} | hardware_features(walk)


SETS = {
    "cinn": FeatureSet("cinn", 1, cinn.FEATURES, cinn.cinn_features),
    "hardware": FeatureSet("hardware", 3, catalog.FEATURES, _hardware),
    LIBRARY: FeatureSet(LIBRARY, 1, library.FEATURES, library.library_features),
}
BUILT_IN = tuple(SETS)


def register_features(
    name: str, definitions: Mapping[str, str], version: int = 1
) -> Callable[[Compute], Compute]:
    """Add a feature set.

    Decorates `function(walk)`, which returns a column for each name in `definitions`.
    """
    if name in (*BUILT_IN, KNOBS, *ALIASES) or "+" in name:
        raise InputError(f"a feature set cannot be called {name!r}")
    taken = {f.name for other in SETS.values() if other.name != name for f in other.features}
    if clashes := taken & set(definitions):
        raise InputError(f"there already is a feature called {min(clashes)!r}")

    def register(function: Compute) -> Compute:
        features = tuple(Feature(column, "", text, name) for column, text in definitions.items())
        SETS[name] = FeatureSet(name, version, features, function)
        return function

    return register


def feature_sets(features: str) -> list[FeatureSet]:
    """The sets in a name such as "full" or "full+mine"."""
    names = [name for part in features.split("+") for name in ALIASES.get(part, part).split("+")]
    if unknown := [name for name in names if name not in SETS]:
        known = ", ".join([*ALIASES, *SETS, KNOBS])
        raise InputError(
            f"unknown feature set {unknown[0]!r}; choose from {known}, or load its plugin"
        )
    return [SETS[name] for name in dict.fromkeys(names)]


def describe_features(features: str = "full") -> pd.DataFrame:
    """Each feature's unit, definition and group, by name."""
    return pd.DataFrame(
        [asdict(f) for each in feature_sets(features) for f in each.features]
    ).set_index("name")


def feature_names(features: str) -> list[str]:
    """The names of the features in a set such as "full" or "full+mine"."""
    return [name for each in feature_sets(features) for name in each.names]


def sets_with(names: Sequence[str]) -> list[FeatureSet]:
    """The sets that compute these features."""
    if unknown := unknown_features(names):
        raise InputError(f"unknown features: {', '.join(unknown)}")
    return [each for each in SETS.values() if not set(names).isdisjoint(each.names)]


def unknown_features(names: Iterable[str]) -> list[str]:
    """Those of the names that no set computes."""
    known = {name for each in SETS.values() for name in each.names}
    return [name for name in names if name not in known]

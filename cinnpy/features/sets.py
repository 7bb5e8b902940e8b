"""Feature sets by name, and features of populations as data frames."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.errors import InputError
from cinnpy.features import catalog, cinn
from cinnpy.features.feature import Feature, FeatureSet
from cinnpy.features.hardware import hardware_features
from cinnpy.features.walk import Column, Walk
from cinnpy.space import Candidate, Candidates, Sketch, Table

Compute = Callable[[Walk], Mapping[str, Column]]

KNOBS = "knobs"  # The set whose columns are the candidates' own knobs.
ALIASES = {"full": "cinn+hardware"}
CHUNK = 1 << 14  # Rows walked at once, which bounds memory.


def _hardware(walk: Walk) -> dict[str, Column]:
    return {feature.name: 0.0 for feature in catalog.FEATURES} | hardware_features(walk)


SETS = {
    "cinn": FeatureSet("cinn", 1, cinn.FEATURES, cinn.cinn_features),
    "hardware": FeatureSet("hardware", 1, catalog.FEATURES, _hardware),
}


def register_features(
    name: str, definitions: Mapping[str, str], version: int = 1
) -> Callable[[Compute], Compute]:
    """Decorates `function(walk)`, which returns a column for each name in `definitions`."""
    if name in ("cinn", "hardware", KNOBS, *ALIASES) or "+" in name:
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


def extract_features(candidates: Iterable[Candidate] | Any, features: str = "full") -> pd.DataFrame:
    """A row for each candidate or record, and a named column for each feature."""
    population = Candidates.of(candidates)
    if features == KNOBS:
        return _knob_features(population)
    return extract_columns(
        population, [f.name for each in feature_sets(features) for f in each.features]
    )


def extract_columns(population: Candidates, names: Sequence[str]) -> pd.DataFrame:
    """Just these features, from whichever sets have them."""
    place = {name: number for number, name in enumerate(names)}
    sets = [each for each in SETS.values() if any(f.name in place for f in each.features)]
    if unknown := unknown_features(names):
        raise InputError(f"unknown features: {', '.join(unknown)}")
    matrix = np.zeros((len(names), len(population)))
    for sketch, rows, values in population.groups():
        if not isinstance(sketch, Sketch):
            raise InputError(
                f"{sketch.name} is a table with no program; its feature set is {KNOBS}"
            )
        for start in range(0, len(rows), CHUNK):
            walk, part = Walk(sketch, values[start : start + CHUNK]), rows[start : start + CHUNK]
            where = slice(part[0], part[-1] + 1) if part[-1] - part[0] + 1 == len(part) else part
            for each in sets:
                columns = each.compute(walk)
                for name in (f.name for f in each.features if f.name in place):
                    if name not in columns or np.shape(columns[name]) not in (
                        (),
                        (1,),
                        (walk.size,),
                    ):
                        raise InputError(
                            f"the set {each.name} must give {name!r} as one "
                            "number for each candidate"
                        )
                    matrix[place[name], where] = columns[name]
    return pd.DataFrame(matrix.T, columns=list(names), copy=False)


def unknown_features(names: Iterable[str]) -> list[str]:
    known = {feature.name for each in SETS.values() for feature in each.features}
    return [name for name in names if name not in known]


def _knob_features(population: Candidates) -> pd.DataFrame:
    """A knob that is text gets a column of 0 and 1 for each of its values."""
    parts = []
    for template, rows, values in population.groups():
        columns: dict[str, np.ndarray] = {}
        for number, (knob, column) in enumerate(zip(template.knobs, values.T, strict=True)):
            levels = template.levels[number] if isinstance(template, Table) else None
            if levels and any(isinstance(level, str) for level in levels):
                columns |= {f"{knob}={level}": column == code for code, level in enumerate(levels)}
            else:
                columns[knob] = np.array(levels)[column] if levels else column
        parts.append(pd.DataFrame(columns, index=rows, dtype=float))
    return pd.concat(parts).sort_index().fillna(0.0) if parts else pd.DataFrame()

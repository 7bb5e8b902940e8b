"""Features have names, units and definitions. A released name never changes its meaning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cinnpy.features.walk import Column


@dataclass(frozen=True)
class Feature:
    name: str
    unit: str
    definition: str
    group: str


@dataclass(frozen=True)
class FeatureSet:
    name: str
    version: int  # Raised when the set gains features.
    features: tuple[Feature, ...]
    compute: Callable[[Any], Mapping[str, Column]]  # Of a `Walk`, or of a library's `Calls`.

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]


def catalog(text: str) -> tuple[Feature, ...]:
    """From lines of `name | unit | definition`, under lines that name their group."""
    features, group = [], ""
    for line in text.strip().splitlines():
        if "|" in line:
            name, unit, definition = (part.strip() for part in line.split("|"))
            features.append(Feature(name, unit, definition, group))
        else:
            group = line.strip() or group
    return tuple(features)

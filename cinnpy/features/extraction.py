"""The features of a population, as a data frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.cache import code_digest, key_of, remembered
from cinnpy.errors import InputError
from cinnpy.features.feature import FeatureSet
from cinnpy.features.library import Calls
from cinnpy.features.sets import BUILT_IN, KNOBS, feature_names, sets_with
from cinnpy.features.walk import Walk
from cinnpy.space import Candidate, Candidates, Sketch
from cinnpy.space.kernels import Kernels
from cinnpy.space.routines import LIBRARY, are_calls, routines_of
from cinnpy.space.template import Subject

CHUNK = 1 << 14  # Rows walked at once, which bounds memory.
FEATURE_CODE: tuple[str, ...] = ("ir", "workloads", "targets", "schedule", "space", "features")


def extract_features(
    candidates: Iterable[Candidate] | Any, features: str = "full", per_kernel: bool = False
) -> pd.DataFrame:
    """A data frame with a row for each candidate or record, and a column for each feature.

    With `per_kernel`, each kernel of a program has a row, as if it ran alone, and the index is the
    candidate's position and the kernel's. A vendor's library has no program of ours, so its row is
    NaN.

    >>> from cinnpy import search_space
    >>> frame = extract_features(search_space("matmul:m=64,n=64,k=64", "h100").sample(5, seed=0))
    >>> len(frame), "threads_per_block" in frame
    (5, True)
    """
    if per_kernel:
        kernels = kernels_of(candidates)
        places = {"candidate": kernels.owners, "kernel": kernels.numbers}
        frame = extract_features(kernels.each, features)
        return frame.set_axis(pd.MultiIndex.from_frame(pd.DataFrame(places)))
    population = Candidates.of(candidates)
    if features == KNOBS:
        frame = _knob_features(population)
    else:
        frame = extract_columns(candidates, feature_names(features))
    is_vendor = np.array([t.subject == Subject.VENDOR for t in population.templates], bool)
    if is_vendor.any():
        frame.loc[is_vendor[population.which]] = np.nan
    return frame


def extract_columns(candidates: Iterable[Candidate] | Any, names: Sequence[str]) -> pd.DataFrame:
    """Just these features, from whichever sets have them.

    A dataset's built-in features are cached on disk. A search's candidates never come back, so
    theirs are not.
    """
    population = Candidates.of(candidates)
    if isinstance(population, WithFeatures):
        matrix = population.store.take(names, population.rows)
    else:
        matrix = _extract(population, names, on_disk=_is_dataset(candidates))
    return pd.DataFrame(matrix.T, columns=_header(tuple(names)).copy(), copy=False)


@lru_cache(maxsize=64)
def _header(names: tuple[str, ...]) -> pd.Index:
    """Keep the column labels, since pandas takes longer to make them than the frame."""
    return pd.Index(names)


def kernels_of(candidates: Iterable[Candidate] | Any) -> Kernels:
    """Return the candidates' kernels. Each set of their features is extracted only once."""
    population = Candidates.of(candidates)
    if isinstance(population, WithFeatures):
        return population.store.kernels.of_owners(population.rows)
    return FeatureStore(population, on_disk=_is_dataset(candidates)).kernels


def _is_dataset(candidates: object) -> bool:
    return hasattr(candidates, "candidates")


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """One population's features. Each set is extracted when first asked for, and then kept."""

    population: Candidates
    on_disk: bool = True  # Whether the features are cached there too.
    _columns: dict[str, np.ndarray] = field(default_factory=dict)

    def take(self, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
        """These features x these candidates, as a new array."""
        missing = [name for name in names if name not in self._columns]
        if new := [name for each in sets_with(missing) for name in each.names]:
            self._columns.update(
                zip(new, _extract(self.population, new, self.on_disk), strict=True)
            )
        matrix = np.empty((len(names), len(rows)))
        for row, name in zip(matrix, names, strict=True):
            row[:] = self._columns[name][rows]
        return matrix

    @cached_property
    def kernels(self) -> Kernels:
        """The population's kernels, with a store for their features."""
        kernels = Kernels.of(self.population)
        is_same = kernels.each is self.population
        store = self if is_same else FeatureStore(kernels.each, self.on_disk)
        return replace(kernels, each=WithFeatures.whole(kernels.each, store))


@dataclass(frozen=True, eq=False, repr=False)
class WithFeatures(Candidates):
    """Candidates that share a store of features with every part that is cut from them.

    So an evaluation can hand each fold to any model's own `fit` and `predict`, and still walk
    each sketch only once.
    """

    store: FeatureStore
    rows: np.ndarray  # Each candidate's place in the store.

    @staticmethod
    def whole(population: Candidates, store: FeatureStore | None = None) -> WithFeatures:
        """The same candidates with their store, which by default is an empty one."""
        parts = (population.templates, population.which, population.values)
        store = store or FeatureStore(Candidates(*parts))
        return WithFeatures(*parts, store, np.arange(len(population)))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return super().__getitem__(int(index))
        return WithFeatures(
            self.templates, self.which[index], self.values[index], self.store, self.rows[index]
        )


def _extract(population: Candidates, names: Sequence[str], on_disk: bool) -> np.ndarray:
    """Features x candidates."""
    if are_calls(population):
        return _extract_of_calls(population, names)
    sets, place = sets_with(names), {name: number for number, name in enumerate(names)}
    if len(population) and any(each.name == LIBRARY for each in sets):
        raise InputError(f"the {LIBRARY} features are of a library's calls, and not of kernels")
    code = code_digest(*FEATURE_CODE) if on_disk else ""
    matrix = np.zeros((len(names), len(population)))
    for sketch, rows, values in chunks(population):
        walk = cache(partial(Walk, sketch, values))  # Made once, and only if a set needs it.
        for each in sets:
            compute = partial(_compute, each, walk)
            if on_disk and each.name in BUILT_IN:
                columns = remembered(key_of(code, *each.names, *sketch.texts, values), compute)
            else:
                columns = compute()
            for name, column in zip(each.names, columns, strict=True):
                if name in place:
                    matrix[place[name], rows] = column
    return matrix


def _extract_of_calls(calls: Candidates, names: Sequence[str]) -> np.ndarray:
    """Features x calls. They are a few sums each, so none is cached."""
    sets = sets_with(names)
    if any(each.name in BUILT_IN and each.name != LIBRARY for each in sets):
        raise InputError(f"a library's call has no program of ours: its feature set is {LIBRARY}")
    every_name = [name for each in sets for name in each.names]
    matrix = np.zeros((len(every_name), len(calls)))
    for routine, rows, values in routines_of(calls):
        some = cache(partial(Calls, routine, values))
        matrix[:, rows] = np.concatenate([_compute(each, some) for each in sets])
    return matrix[[every_name.index(name) for name in names]]


def chunks(population: Candidates) -> Iterator[tuple[Sketch, slice | np.ndarray, np.ndarray]]:
    """A sketch, the positions of some of its candidates, and their knobs."""
    for sketch, rows, values in population.descriptions.groups():
        if not isinstance(sketch, Sketch):
            raise InputError(
                f"{sketch.name} is a table with no program: its feature set is {KNOBS}, "
                "unless you describe it"
            )
        for start in range(0, len(rows), CHUNK):
            part = rows[start : start + CHUNK]
            adjacent = part[-1] - part[0] + 1 == len(part)  # A slice is much quicker to fill.
            where = slice(part[0], part[-1] + 1) if adjacent else part
            yield sketch, where, values[start : start + CHUNK]


def _compute(features: FeatureSet, make_walk: Callable[[], Walk | Calls]) -> np.ndarray:
    """One set's features x one walk's candidates."""
    walk = make_walk()
    columns = features.compute(walk)
    matrix = np.empty((len(features.features), walk.size))
    for row, name in zip(matrix, features.names, strict=True):
        if name not in columns or np.shape(columns[name]) not in ((), (1,), (walk.size,)):
            raise InputError(
                f"the set {features.name} must give {name!r} as one number for each candidate"
            )
        row[:] = columns[name]
    return matrix


def _knob_features(population: Candidates) -> pd.DataFrame:
    parts = [
        pd.DataFrame(template.knob_columns(values), index=rows, dtype=float)
        for template, rows, values in population.groups()
    ]
    return pd.concat(parts).sort_index().fillna(0.0) if parts else pd.DataFrame()

"""The space of any kernel with named knobs."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.space.candidates import Candidate, Candidates
from cinnpy.space.choices import any_of
from cinnpy.space.describing import Describe, Describer, Description
from cinnpy.space.family import Family, Part, Test, listed_family
from cinnpy.space.space import SearchSpace, Seed
from cinnpy.space.table import Level, Table, are_numbers, tabulate

Config = Mapping[str, Any]
Constraint = Callable[[dict[str, Any]], object]
REMEMBERED_VERDICTS = 1 << 17
EXAMPLES = 64  # A description that fails on this many random configs is refused at once.


class KnobSpace(SearchSpace):
    """The configs of one kernel, as `knob_space` makes it. They are never listed."""

    def __init__(self, table: Table, family: Family, describer: Describer | None = None) -> None:
        super().__init__([family])
        self.table = table
        self._family = family
        self._describer = describer

    @property
    def is_described(self) -> bool:
        """Whether its configs come with candidates of ours, and so have features."""
        return self._describer is not None

    def sample(self, count: int, seed: Seed = None) -> Candidates:
        """Valid configs in random order. They repeat only if the space has too few."""
        return self._described(super().sample(count, seed))

    def mutate(self, parents: Candidates, seed: Seed = None) -> Candidates:
        """Each parent with one knob moved; only the valid children."""
        return self._described(super().mutate(Candidates.of(parents).configs, seed))

    def crossover(self, parents: Candidates, seed: Seed = None) -> Candidates:
        """Each parent with about half of its knobs from another."""
        return self._described(super().crossover(Candidates.of(parents).configs, seed))

    def _described(self, configs: Candidates) -> Candidates:
        return self._describer(configs) if self._describer and configs else configs

    @property
    def knobs(self) -> dict[str, tuple[Level, ...]]:
        """Each knob's values. Numbers are in rising order."""
        return dict(zip(self.table.knobs, self.table.levels, strict=True))

    def candidate(self, config: Config) -> Candidate:
        """The candidate with these values of the knobs."""
        (candidate,) = self.find([config])
        if candidate is None:
            raise InputError(f"{dict(config)} is not in the space {self.table.name}")
        return candidate

    def find(self, configs: Iterable[Config]) -> list[Candidate | None]:
        """Each config's candidate; None for one that is not in the space."""
        rows = [self.table.values_of(config) for config in configs]
        known = np.array([row for row in rows if row], int).reshape(-1, len(self.table.knobs))
        allowed = self._family.allows(known, Counter())
        found = iter(self._described(Candidates.from_matrix(self.table, known[allowed])))
        is_allowed = iter(allowed)
        return [next(found) if row and next(is_allowed) else None for row in rows]

    def __contains__(self, config: Config) -> bool:
        return self.find([config])[0] is not None

    def __repr__(self) -> str:
        size = math.prod(map(len, self.table.levels))
        return f"<space {self.table.name}: up to {size:,} configs of {', '.join(self.table.knobs)}>"


def knob_space(
    name: str,
    knobs: Mapping[str, Iterable[Any]],
    constraints: Sequence[Constraint] = (),
    *,
    device: str | None = None,
    describe: Describe | None = None,
) -> KnobSpace:
    """The space of a kernel of your own, for `tune_function` or a `Tuner`.

    `knobs` lists each knob's values: numbers, text, bools, None, or tuples of those. A constraint
    gets a config as a dict, and says whether it is valid. Records belong together if the name, the
    knobs' names and the `device` are equal, so put the shape in the name.

    `describe` takes a config, and returns the `Candidate` of ours that is most like it. The configs
    then have features, and a search starts from the pretrained model. `device` is then by default
    the candidates' target, and otherwise "unnamed".

    >>> space = knob_space("gemm", {"block": [32, 64], "order": ["row", "col"]},
    ...                    constraints=[lambda config: config["block"] > 32])
    >>> sorted(candidate.knobs["order"] for candidate in space.sample(2, seed=0))
    ['col', 'row']
    """
    if not isinstance(name, str) or not isinstance(device, str | None):
        raise InputError("a space's name and device must be text")
    if not isinstance(knobs, Mapping) or not knobs or not all(isinstance(k, str) for k in knobs):
        raise InputError("knobs must be a dict from each knob's name to its values")
    if not isinstance(constraints, Sequence) or not all(map(callable, constraints)):
        raise InputError("constraints must be a list of functions, each of which takes a config")
    levels = tuple(map(_levels, knobs, knobs.values()))
    table = Table(name, "unnamed" if device is None else device, tuple(knobs), levels)
    space = KnobSpace(table, _family(table, constraints))
    if describe is None:
        return space
    description = Description(describe, (each.knobs for each in space.sample(EXAMPLES, seed=0)))
    if device is None:
        table = replace(table, device=description.target.key)
    return KnobSpace(table, _family(table, constraints), description)


def _family(table: Table, constraints: Sequence[Constraint]) -> Family:
    choices = tuple(
        any_of(knob, np.arange(len(levels)))
        for knob, levels in zip(table.knobs, table.levels, strict=True)
    )
    tests = [_as_test(table, each, number) for number, each in enumerate(constraints, 1)]
    return Family(table, choices, (Part(range(len(table.knobs)), tests),))


def space_of_configs(name: str, device: str, configs: Sequence[Config]) -> KnobSpace:
    """The space of exactly these configs."""
    table, rows = tabulate(name, device, configs)
    return KnobSpace(table, listed_family(table, np.unique(rows, axis=0)))


def _levels(knob: str, given: Iterable[Any]) -> tuple[Level, ...]:
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise InputError(f"the knob {knob} needs a list of values, not {given!r}")
    levels: list[Any] = list(dict.fromkeys(_level(knob, value) for value in given))
    if not levels:
        raise InputError(f"the knob {knob} has no value")
    return tuple(sorted(levels) if are_numbers(levels) else levels)


def _level(knob: str, value: Any) -> Level:
    """A value that can be stored, and read back equal."""
    match value:
        case np.generic():
            return _level(knob, value.item())
        case tuple():
            return tuple(_level(knob, item) for item in value)
        case int() | float() if math.isfinite(value):
            return value
        case str() | None:
            return value
    raise InputError(
        f"the knob {knob} cannot store the value {value!r}; give it a name, and look that up"
    )


def _as_test(table: Table, constraint: Constraint, number: int) -> Test:
    @lru_cache(REMEMBERED_VERDICTS)
    def holds(values: tuple[int, ...]) -> bool:
        try:
            return bool(constraint(table.settings(values)))
        except Exception as error:
            config = table.settings(values)
            raise InputError(f"constraint {number} raised {error!r} on {config}") from error

    def test(values: np.ndarray) -> list[tuple[str, np.ndarray]]:
        verdicts = map(holds, map(tuple, values.tolist()))
        return [(f"constraint {number}", np.fromiter(verdicts, bool, len(values)))]

    return test

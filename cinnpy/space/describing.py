"""Calls a user's `describe`, checks what it gives, and joins that to the configs."""

import warnings
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from cinnpy.codegen.limits import check_limits
from cinnpy.errors import CinnpyError, InputError, ScheduleError
from cinnpy.schedule import Schedule
from cinnpy.space.candidates import Candidate, Candidates
from cinnpy.space.described import DescribedTable
from cinnpy.space.sketch import Sketch

Describe = Callable[[dict[str, Any]], Candidate]
Describer = Callable[[Candidates], Candidates]  # From plain configs to described ones.

NO_ITERATIONS = "the description of {} has a loop of no iterations"
REMEMBERED = 1 << 17
MANY_SKETCHES = 64  # Each sketch is walked on its own, so a search with more of them crawls.


def joined(configs: Candidates, descriptions: Candidates) -> Candidates:
    """Return each config together with the candidate of ours in the same position."""
    pairs = configs.which * len(descriptions.templates) + descriptions.which
    _, firsts, which = np.unique(pairs, return_index=True, return_inverse=True)
    values = np.zeros((len(configs), configs.values.shape[1] + descriptions.values.shape[1]), int)
    templates = []
    for number, first in enumerate(firsts.tolist()):
        template = DescribedTable(configs[first].table, descriptions[first].sketch)
        rows, end = which == number, len(template.knobs)
        values[rows, : template.width] = configs.values[rows, : template.width]
        values[rows, template.width : end] = descriptions.values[rows, : end - template.width]
        templates.append(template)
    return Candidates(tuple(templates), which, values)


class Description:
    """A user's function from a config to a candidate, made safe for a search to call.

    A search must not end, and lose its results, over one config that the function gets wrong. So
    such a config gets the workload's plain loops, which say nothing of it, and there is a warning.
    `examples` are tried at once, since a function that fails on them all is simply broken.
    """

    def __init__(self, describe: Describe, examples: Iterable[dict[str, Any]]) -> None:
        if not callable(describe):
            raise InputError("describe must be a function from a config to a Candidate")
        self._describe = describe
        self._warned: set[str] = set()
        self._sketches: set[Sketch] = set()
        self._of_values = lru_cache(REMEMBERED)(self._or_plain_loops)
        first = self._first_that_works(examples).sketch
        self.target = first.target
        self._plain_loops = Candidate(Sketch(Schedule.of(first.workload), first.target))

    def __call__(self, configs: Candidates) -> Candidates:
        """Return these configs, each with its description."""
        found = [self._of_values(config) for config in configs]
        for _, rows, values in Candidates.of(found).groups():
            sketch = found[rows[0]].sketch
            has_loops = sketch.has_loops(values)
            for row in rows[~has_loops].tolist():
                found[row] = self._given_up(NO_ITERATIONS.format(configs[row].knobs))
            self._check(configs[rows[has_loops]], sketch, values[has_loops])
        return joined(configs, Candidates.of(found))

    def _first_that_works(self, examples: Iterable[dict[str, Any]]) -> Candidate:
        errors = []
        for config in examples:
            try:
                found = self._candidate(config)
                if not found.sketch.has_loops(np.array([found.values], int))[0]:
                    raise InputError(NO_ITERATIONS.format(config))
                return found
            except InputError as error:
                errors.append(error)
        raise errors[0] if errors else InputError("there is no config to describe")

    def _candidate(self, config: dict[str, Any]) -> Candidate:
        try:
            found = self._describe(dict(config))
        except Exception as error:  # It is the user's code.
            cause = str(error) if isinstance(error, CinnpyError) else repr(error)
            raise InputError(f"describe failed on {config}: {cause}") from error
        if not isinstance(found, Candidate) or not isinstance(found.template, Sketch):
            raise InputError(
                f"describe must return Candidate(sketch, values), and gave {found!r} for {config}"
            )
        try:
            _ = found.sketch.program
        except ScheduleError as error:
            raise InputError(f"the description of {config} is no program: {error}") from None
        return found

    def _or_plain_loops(self, config: Candidate) -> Candidate:
        try:
            found = self._candidate(config.knobs)
            if found.sketch.device != self.target.key:
                raise InputError(
                    f"{config.knobs} is described on {found.sketch.device}, "
                    f"and other configs on {self.target.key}"
                )
            return found
        except InputError as error:
            return self._given_up(str(error))

    def _given_up(self, cause: str) -> Candidate:
        self._warn("failed", f"{cause}. Such configs are searched by their knobs alone")
        return self._plain_loops

    def _check(self, configs: Candidates, sketch: Sketch, values: np.ndarray) -> None:
        """Warn of a broken limit. The kernel that runs is the user's, so the config stays in."""
        self._sketches.add(sketch)
        if len(self._sketches) > MANY_SKETCHES:
            self._warn(
                "sketches",
                f"describe has made over {MANY_SKETCHES} sketches, which slows the search. "
                "Build a few with cinnpy.Knob in place of numbers, and use them again",
            )
        if "limit" in self._warned or (fits := sketch.fits(values, sketch.target)).all():
            return
        row = int(fits.argmin())
        try:
            check_limits(Candidate(sketch, values[row]).program, sketch.target)
        except ScheduleError as error:
            self._warn(
                "limit",
                f"the description of {configs[row].knobs} breaks a limit: {error}. Such configs "
                "are still tried; add a constraint if your kernel cannot run them either",
            )

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(message, stacklevel=2)

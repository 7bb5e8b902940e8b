"""What a kernel is run on: the shapes that are timed, and the probes that are only checked."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cinnpy.errors import InputError
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.nodes import Size
from cinnpy.measure.check import FINAL_BUDGET, SMALL_BUDGET, USUAL_BUDGET, Expected
from cinnpy.measure.inputs import FOR_PROBING
from cinnpy.workloads import Workload

Sizes = Mapping[str, int]
Shapes = Sequence[tuple[Sizes, float]]  # Values of the dynamic sizes, with weights.

QUICK_PROBE_TERMS = 1 << 20  # A probe this small costs a kernel a millisecond, so all get it.
LARGEST_PROBE_TERMS = 1 << 24  # Or four times the timed shape's, if that is more.
SMALL_PRIME_SIZE = 130  # Past two of the widest vectors, and past the usual tile.
KEPT_CASES, KEPT_CELLS = 1024, 1 << 26


@dataclass(frozen=True)
class Case:
    """One shape and one pattern of inputs."""

    workload: Workload  # With the sizes filled in.
    sizes: Sizes
    weight: float | None  # In the mean of the times. None for a probe, which is not timed.
    expected: Expected

    @property
    def key(self) -> tuple:
        """Equal for cases with the same inputs."""
        return self.workload.key, self.workload.domains, self.expected.pattern

    def describe(self, fault: str) -> str:
        """The fault, and what showed it."""
        where = "".join(f", {name}={size}" for name, size in self.sizes.items())
        return f"{fault} (on {self.expected.pattern} inputs{where})"


class Cases:
    """Makes cases, and keeps the recent ones: their right answers take a while to work out."""

    def __init__(self) -> None:
        self._kept: dict[tuple, Case] = {}
        self._lock = threading.Lock()  # A GPU's batches come from several threads.

    def timed(self, work: Workload, shapes: Shapes | None) -> list[Case]:
        """One for each shape. With none given, the dynamic sizes take their typical values."""
        cases = [
            replace(self._case(work, sizes, "", USUAL_BUDGET), weight=weight)
            for sizes, weight in _filled_in(work, shapes)
        ]
        if not any(case.expected.decided for case in cases):
            raise InputError(
                f"{work.name} overflows or is NaN on all the inputs that were tried, so no kernel "
                "can be checked; give placeholder() a range= or an example= that suits it"
            )
        return cases

    def untimed(self, work: Workload) -> list[Case]:
        """Return the cases that every candidate is checked on, however few cells they decide."""
        ((sizes, _),) = _filled_in(work, None)
        return [self._case(work, sizes, "", USUAL_BUDGET), *self.quick_probes(work, None)]

    def quick_probes(self, work: Workload, shapes: Shapes | None) -> list[Case]:
        """Those that every candidate gets."""
        return self.probes(work, shapes, QUICK_PROBE_TERMS)

    def final_probes(self, work: Workload, shapes: Shapes | None) -> list[Case]:
        """Those that a finalist gets: all of them, and the timed shape at more of its cells."""
        sizes, _ = _filled_in(work, shapes)[0]
        timed = self._case(work, sizes, "", USUAL_BUDGET)
        if timed.expected.is_sampled:
            timed = self._case(work, sizes, timed.expected.pattern, FINAL_BUDGET)
        most_terms = max(LARGEST_PROBE_TERMS, 4 * _terms(work, sizes))
        return [timed, *self.probes(work, shapes, most_terms)]

    def probes(self, work: Workload, shapes: Shapes | None, most_terms: int) -> list[Case]:
        """Each of the edge sizes, and each of the other patterns at a shape that is awkward."""
        timed, _ = _filled_in(work, shapes)[0]
        edges = list(edge_sizes(work, most_terms))
        probes = [self._case(work, sizes, "", SMALL_BUDGET) for sizes in edges if sizes != timed]
        awkward = edges[0] if edges else timed
        if _terms(work, awkward) <= most_terms:
            probes += [self._case(work, awkward, each, SMALL_BUDGET) for each in FOR_PROBING]
        return probes

    def _case(self, work: Workload, sizes: Sizes, pattern: str, budget: int) -> Case:
        key = (work.key, work.domains, *sizes.values(), pattern, budget)
        case = self._kept.get(key)
        if case is None:
            try:
                static = work.at(sizes)
                case = Case(static, sizes, None, Expected.of(static, pattern, budget))
            except InputError as error:
                where = ", ".join(f"{name}={size}" for name, size in sizes.items())
                raise InputError(f"{work.name} at {where}: {error}") if sizes else error from None
        with self._lock:
            self._kept.pop(key, None)  # It goes back in as the most recent.
            while self._kept and (len(self._kept) >= KEPT_CASES or self._cells() > KEPT_CELLS):
                del self._kept[next(iter(self._kept))]
            self._kept[key] = case
        return replace(case, sizes=sizes)

    def _cells(self) -> int:
        return sum(len(a.values) for case in self._kept.values() for a in case.expected.answers)


def _filled_in(work: Workload, shapes: Shapes | None) -> Shapes:
    if not shapes:
        return [({size.name: size.typical for size in work.sizes}, 1.0)]
    return [({s.name: given[s.name] for s in work.sizes}, weight) for given, weight in shapes]


def edge_sizes(work: Workload, most_terms: int) -> Iterator[dict[str, int]]:
    """The values of a workload's dynamic sizes at which kernels go wrong, the most telling first.

    They are primes, which no tile divides; the low ends; and the high ends, together and each
    alone. A shape with more than `most_terms` terms is shrunk, or else left out.
    """
    lows = {size.name: size.low for size in work.sizes}
    primes: dict[str, int] = {}
    for size in work.sizes:
        primes[size.name] = _prime_near(SMALL_PRIME_SIZE, size, taken=list(primes.values()))
    wanted = [
        primes,
        lows,
        {size.name: min(size.low + 1, size.high) for size in work.sizes},
        {size.name: _prime_near(size.high, size) for size in work.sizes},
        {size.name: size.high for size in work.sizes},
        *({**lows, size.name: size.high} for size in work.sizes),
    ]
    seen = []
    for sizes in wanted if work.sizes else ():
        while _terms(work, sizes) > most_terms and (smaller := _shrunk(work, sizes)) != sizes:
            sizes = smaller
        if _terms(work, sizes) <= most_terms and sizes not in seen:
            seen.append(sizes)
            yield sizes


def _terms(work: Workload, sizes: Sizes) -> int:
    """With the inputs' cells, which have to be made too."""
    number = Evaluator(sizes)
    shapes = [[extent for _, extent in stage.all_axes] for stage in work.stages]
    terms = sum(math.prod(map(number, shape)) for shape in shapes)
    return max(terms, sum(math.prod(map(number, buffer.shape)) for buffer in work.inputs))


def _shrunk(work: Workload, sizes: Sizes) -> dict[str, int]:
    """With the size that is farthest above its low end about halved."""
    size = max(work.sizes, key=lambda size: sizes[size.name] / size.low)
    half = _prime_near(sizes[size.name] // 2, size)
    return {**sizes, size.name: half if half < sizes[size.name] else size.low}


def _prime_near(wanted: int, size: Size, taken: Sequence[int] = ()) -> int:
    """A prime in the size's range, close to `wanted`; with none, just the nearest value."""
    nearest = min(max(wanted, size.low), size.high)
    for step in range(1000):
        for number in (nearest + step, nearest - step):
            if max(size.low, 2) <= number <= size.high and number not in taken:
                if all(number % d for d in range(2, math.isqrt(min(number, 1 << 32)) + 1)):
                    return number
    return nearest

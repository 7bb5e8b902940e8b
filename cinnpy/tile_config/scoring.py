"""A bucket's runner: a config's score is a weighted sum of its kernels' times."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace

from cinnpy.ir.serial import digest
from cinnpy.measure import Measurement, Measurer
from cinnpy.measure.cases import Shapes
from cinnpy.measure.runner import Runner
from cinnpy.space import Candidate, Candidates
from cinnpy.tile_config.buckets import Bucket
from cinnpy.tile_config.configs import Config
from cinnpy.tile_config.objective import Objective
from cinnpy.tile_config.sketches import candidate_for, instantiate
from cinnpy.workloads import Workload


@dataclass(frozen=True)
class Term:
    """One kernel of a score, and the shapes at which it is timed."""

    workload: Workload
    shapes: Shapes
    weight: float


def terms_of(objectives: Sequence[Objective], where: Bucket) -> list[Term]:
    """Return a term for each objective, or for each of its sizes where a dimension is static."""
    terms = []
    for objective in objectives:
        shapes, groups = objective.shapes(where), defaultdict(list)
        for (rows, cols), weight in shapes.items():
            work = instantiate(objective.program, where, rows, cols)
            groups[work].append(({"rows": rows, "cols": cols}, weight))
        for work, own in groups.items():
            terms.append(Term(work, own, sum(weight for _, weight in own) / sum(shapes.values())))
    return terms


class BucketRunner(Runner):
    """Measures configs, each by the weighted sum of its kernels' times."""

    def __init__(self, measurer: Measurer, terms: Sequence[Term]) -> None:
        self.measurer = measurer
        self.terms = terms
        self.cache = measurer.cache
        self.compiler = measurer.compiler
        self.devices = measurer.devices
        # Equal for searches whose scores mean the same.
        self.key = digest(repr([measurer.target.key, [(t.workload.key, t.shapes) for t in terms]]))

    def kernels(self, configs: Iterable[Config], term: Term) -> Candidates:
        """Return the term's program under each config."""
        target = self.measurer.target
        return Candidates.of(candidate_for(term.workload, target, config) for config in configs)

    def measure(self, candidates: Sequence[Candidate]) -> Generator[Measurement]:
        configs = [candidate.knobs for candidate in candidates]
        by_term = [
            list(self.measurer.measure(self.kernels(configs, t), t.shapes)) for t in self.terms
        ]
        yield from map(self._summed, zip(*by_term, strict=True))

    def compare(self, subjects: Sequence[Candidate], *, rounds: int) -> list[Measurement]:
        configs = [candidate.knobs for candidate in subjects]
        by_term = [
            self.measurer.compare(list(self.kernels(configs, term)), term.shapes, rounds)
            for term in self.terms
        ]
        heat = by_term[0][0].heat
        return [replace(self._summed(each), heat=heat) for each in zip(*by_term, strict=True)]

    def source_hash(self, candidate: Candidate) -> str:
        return self.measurer.source_hash(self.kernels([candidate.knobs], self.terms[0])[0])

    def _summed(self, results: Sequence[Measurement]) -> Measurement:
        if failures := [result for result in results if not result.ok]:
            return failures[0]
        seconds = sum(t.weight * r.seconds for t, r in zip(self.terms, results, strict=True))
        method = f"{results[0].method}, weighted over a bucket's shapes"
        return replace(results[0], seconds=seconds, timings=(seconds,), method=method)

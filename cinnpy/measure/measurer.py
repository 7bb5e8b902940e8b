"""Builds, checks and times candidates, in workers that may crash or hang."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from itertools import groupby, zip_longest
from typing import Self, TypeGuard
from weakref import WeakValueDictionary

from cinnpy.codegen.limits import check_limits
from cinnpy.errors import InputError, ScheduleError, SetupError
from cinnpy.ir.serial import digest
from cinnpy.measure import trial
from cinnpy.measure.build import BUILD_SECONDS, Binary, BuildError, compiler_of
from cinnpy.measure.cases import Case, Cases, Shapes
from cinnpy.measure.control import build_control, control_flops
from cinnpy.measure.crew import Crew, open_pool
from cinnpy.measure.kernel import Kernel
from cinnpy.measure.outcome import Measurement
from cinnpy.measure.runner import Runner, pooled
from cinnpy.measure.timer import SETUP_TRIES, Timer
from cinnpy.measure.timing import Timing
from cinnpy.measure.trial import Built, Subject
from cinnpy.measure.vendors import VENDORS
from cinnpy.measure.workers import LocalPool, Worker, WorkerLost, call_surely
from cinnpy.space import Candidate, Candidates
from cinnpy.targets import Target
from cinnpy.workloads import Workload

LARGEST_HEAT = 64  # CPU kernels timed in turns. They are what a killed run can lose.
BATCHES_AHEAD = 7  # Being built while a GPU times, so that one slow build holds nothing up.
KEPT_BINARIES = 512


class Measurer(Runner):
    """Builds, checks and times candidates on a device. Use it in a `with` block.

    With `ray`, the work goes to the Ray cluster at that address.

    >>> from cinnpy import search_space
    >>> with Measurer("cpu") as measurer:
    ...     results = measurer.measure(search_space("relu:shape=4096").sample(2, seed=0))
    ...     [result.outcome for result in results]
    ['ok', 'ok']
    """

    def __init__(
        self, target: Target | str = "cpu", timing: Timing | None = None, ray: str | None = None
    ) -> None:
        self.timing = timing or Timing()
        self._pool = open_pool(target, ray)
        self.target = self._pool.target
        self.builders = len(self._pool.builders)
        self._builders = Crew(self._pool.builders)
        self._timers = Crew(self._pool.timers)
        self.cache = self.timing.cache
        self.devices = len(self._pool.timers)
        # Choosing and building the next candidates would disturb a CPU's timings, but not a GPU's.
        self.batches_at_once = self.devices + BATCHES_AHEAD if self.target.is_gpu else 1
        # Writing each source here, and not only in the builders, would keep a GPU waiting.
        self.skips_twins = not self.target.is_gpu
        self._built: dict[int, Built] = {}
        # A build is remembered, whatever came of it, for as long as someone holds its future.
        self._builds: WeakValueDictionary[int, Future] = WeakValueDictionary()
        self._cases = Cases()
        try:
            # Processes take a while to start, so the timers do that while the set-up is proved.
            for _ in self._pool.timers:
                self._timers.submit(
                    lambda worker: worker.call(trial.prepare, self.target, [], self.timing)
                )
            control = self._prove_setup()
            self._timer_of = {w: Timer(w, self.target, control) for w in self._pool.timers}
            self.compiler = self._builders.submit(
                lambda w: w.call(compiler_of, self.target)
            ).result()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the worker processes."""
        self._builders.close()
        self._timers.close()
        self._pool.close()

    def start_build(self, candidate: Candidate) -> Future:
        """Build in the background. `measure` takes the result, if the future is still held."""
        future = self._builds.get(candidate.key)
        if future is None or future.cancelled():
            future = self._builders.submit(lambda worker: self._build(worker, candidate))
            self._builds[candidate.key] = future
        return future

    def measure(
        self, candidates: Sequence[Candidate], shapes: Shapes | None = None
    ) -> Generator[Measurement]:
        """One result for each candidate, in order, as soon as it is known."""
        items = list(Candidates.of(candidates))
        if strangers := [c for c in items if c.sketch.target.key != self.target.key]:
            raise InputError(
                f"a candidate for {strangers[0].sketch.device} cannot run on {self.target.key}"
            )
        builds = [self.start_build(candidate) for candidate in items]

        def run(numbers: list[int], cases: list[Case], worker: Worker) -> list[Measurement]:
            entries = [builds[number].result() for number in numbers]
            return self._timer_of[worker].heat(entries, cases, self.timing)

        heats: list[Future] = []
        try:
            for numbers in self._heats(items):
                work = items[numbers[0]].sketch.workload
                cases = self._cases.timed(work, shapes) + self._cases.quick_probes(work, shapes)
                # A compiler would take cores from a CPU's kernel. A GPU waits for no build.
                wait([builds[number] for number in numbers] if self.target.is_gpu else builds)
                heats.append(self._timers.submit(partial(run, numbers, cases)))
                # Each device has one heat under way, so little is lost if the run is killed.
                if len(heats) == len(self._pool.timers):
                    yield from heats.pop(0).result()
            while heats:
                yield from heats.pop(0).result()
        finally:
            for future in (*builds, *heats):
                future.cancel()

    def measure_vendor(self, work: Workload) -> Measurement:
        """Check and time the vendor's library as `measure` does a candidate."""
        cases = self._cases.timed(work, None) + self._cases.quick_probes(work, None)
        vendor = VENDORS[work.operator]
        timed = self._timers.submit(lambda w: self._timer_of[w].alone(vendor, cases, self.timing))
        return timed.result()

    def compare(
        self,
        subjects: Sequence[Candidate | Workload],
        shapes: Shapes | None = None,
        rounds: int = 5,
    ) -> list[Measurement]:
        """Check them with every probe, then time them in turns on one device.

        A workload stands for the vendor's library.
        """
        works = [s if isinstance(s, Workload) else s.sketch.workload for s in subjects]
        builds = {s: self.start_build(s) for s in subjects if _is_ours(s)}
        timed = [self._cases.timed(work, shapes) for work in works]
        probes = [self._cases.final_probes(work, shapes) for work in works]
        built = [
            builds[subject].result() if subject in builds else VENDORS[work.operator]
            for subject, work in zip(subjects, works, strict=True)
        ]

        def probed(timer: Timer) -> list[Subject | Measurement]:
            entries = list(built)
            # Probe by probe, so that the subjects of one workload share its arrays.
            for cases in zip_longest(*probes):
                for number, case in enumerate(cases):
                    if case is not None:
                        entries[number] = timer.probe(entries[number], case, self.timing)
            return entries

        # A library's threads spin on after a call, so here a turn is a whole short timing.
        def in_turns(worker: Worker) -> list[Measurement]:
            timer = self._timer_of[worker]
            entries = list(zip(probed(timer), timed, strict=True))
            timing = replace(self.timing, budget=self.timing.budget / 2)
            results: list[list[Measurement]] = [[] for _ in entries]
            for _ in range(rounds):
                for earlier, (subject, cases) in zip(results, entries, strict=True):
                    if all(m.ok for m in earlier):
                        earlier.append(timer.alone(subject, cases, timing))
            return pooled(results)

        return self._timers.submit(in_turns).result()

    def source_hash(self, candidate: Candidate) -> str:
        """The digest of the source that it would now be built from."""
        return digest(candidate.source())

    def kernel(self, candidate: Candidate) -> Kernel:
        """The candidate as a function: the very binary that was checked, if that is still held."""
        built = self._built.get(candidate.key)
        return Kernel(
            candidate, built.binary if built and isinstance(self._pool, LocalPool) else None
        )

    def peak_gflops(self) -> float:
        """The float32 rate that the control kernel reaches on this device."""
        timed = self._timers.submit(lambda w: self._timer_of[w].calm_control(self.timing.budget))
        return control_flops(self.target) / timed.result() / 1e9

    def _heats(self, items: list[Candidate]) -> Iterator[list[int]]:
        """A GPU is ours alone, and starts on each kernel as soon as that is built."""
        most = 1 if self.target.is_gpu else LARGEST_HEAT
        for _, same in groupby(range(len(items)), lambda n: items[n].sketch.workload.key):
            numbers = list(same)
            size = min(math.ceil(len(numbers) / len(self._pool.timers)), most)
            yield from (numbers[start : start + size] for start in range(0, len(numbers), size))

    def _prove_setup(self) -> Binary:
        for _ in range(SETUP_TRIES):
            try:
                return self._builders.submit(lambda w: w.call(build_control, self.target)).result()
            except (BuildError, WorkerLost) as error:
                cause = error
        raise SetupError(
            f"the compiler cannot build even a trivial kernel ($CC needs OpenMP): {cause}"
        )

    def _build(self, worker: Worker, candidate: Candidate) -> Built | Measurement:
        if built := self._built.get(candidate.key):
            return built
        if candidate.sketch.target != self.target:  # The same device, as it was described before.
            try:
                check_limits(candidate.program, self.target)
            except ScheduleError as error:
                return Measurement("invalid", message=str(error))
        # A C compiler is stopped by its worker, so there this limit is only a backstop. NVRTC
        # runs inside the worker, and can only be stopped from here.
        limit = BUILD_SECONDS if self.target.is_gpu else 2 * BUILD_SECONDS
        try:
            result = call_surely(
                worker,
                trial.build_candidate,
                candidate.sketch.texts,
                candidate.description.values,
                timeout=limit,
            )
        except WorkerLost as lost:
            result = Measurement("build_error", message=str(lost))
        if isinstance(result, Built):
            self._built[candidate.key] = result
            for key in list(self._built)[:-KEPT_BINARIES]:
                self._built.pop(key, None)
            return result
        if result.outcome == "invalid":
            return result
        dtypes = {buffer.dtype for buffer in candidate.sketch.program.buffers}
        for _ in range(SETUP_TRIES):  # It is the candidate's fault only if a trivial kernel builds.
            try:
                worker.call(build_control, self.target, dtypes)
                return replace(result, compiler=self.compiler)
            except (BuildError, WorkerLost):
                continue
        named = ", ".join(sorted(dtypes))
        raise SetupError(f"the compiler cannot build a trivial kernel in {named}: {result.message}")


def _is_ours(subject: Candidate | Workload) -> TypeGuard[Candidate]:
    return isinstance(subject, Candidate) and subject.template.subject != "vendor"

"""The one worker of one device: who is to blame when it dies, and whether the machine is calm."""

import math
from collections.abc import Sequence
from dataclasses import replace

from cinnpy.errors import SetupError
from cinnpy.ir.serial import digest
from cinnpy.measure import trial
from cinnpy.measure.build import Binary
from cinnpy.measure.cases import Case
from cinnpy.measure.outcome import Measurement
from cinnpy.measure.runner import new_heat
from cinnpy.measure.timing import Timing, typical
from cinnpy.measure.trial import Built, Subject
from cinnpy.measure.workers import Worker, WorkerLost, call_surely
from cinnpy.targets import Target
from cinnpy.workloads.reference import all_terms

DRIFT = 1.15  # A control this much slower than usual means that the machine is busy.
DISTURBED = 1.5  # Beside a control this much slower, a heat is timed once more.
SETUP_TRIES = 3  # One failure may be chance; this many in a row are the set-up's fault.
LIBRARY_START_SECONDS = 120  # At a vendor's first call, CuPy compiles its kernels and loads cuBLAS.
# A CPU's libraries stay mapped, so its worker is replaced in time. CuPy unloads a GPU's modules.
TRIALS_PER_WORKER = 1000


class Timer:
    """Checks and times kernels in one device's worker, and replaces it after a failure.

    With no `control` kernel, it is only for checks.
    """

    def __init__(self, worker: Worker, target: Target, control: Binary | None = None) -> None:
        self.worker, self.target, self.control = worker, target, control
        self._held: set[tuple] = set()  # The keys of the cases that the worker has set up.
        self._best_seconds: dict[tuple, float] = {}
        self._controls: list[float] = []
        self._trials = 0

    def heat(
        self, entries: Sequence[Built | Measurement], cases: list[Case], timing: Timing
    ) -> list[Measurement]:
        """Time kernels of one workload in turns. Those that did not build keep their outcome."""
        built, problem = [entry for entry in entries if isinstance(entry, Built)], _problem(cases)
        best = self._best_seconds.get(problem, math.inf)
        results = self._run(built, cases, timing, best) if built else []
        if len(built) > 1 and not results[0].ok:  # Only alone does each show whose fault it was.
            return [self.heat([entry], cases, timing)[0] for entry in entries]
        self._best_seconds[problem] = min([best, *(r.seconds for r in results if r.ok)])
        remaining = iter(results)
        return [next(remaining) if isinstance(entry, Built) else entry for entry in entries]

    def alone(self, entry: Subject | Measurement, cases: list[Case], timing: Timing) -> Measurement:
        """Time one in full, however slow it is."""
        if isinstance(entry, Measurement):
            return entry
        return self._run([entry], cases, timing, math.inf)[0]

    def probe(
        self, entry: Subject | Measurement, case: Case, timing: Timing
    ) -> Subject | Measurement:
        """The subject if it passes this case, and otherwise its failure."""
        if isinstance(entry, Measurement):
            return entry
        self._prepare([case], timing)
        limit = self._time_limit([entry], [case], timing)
        try:
            failure = call_surely(self.worker, trial.probe, self.target, entry, case, timeout=limit)
        except WorkerLost as lost:
            failure = Measurement(lost.outcome, message=str(lost), machine=self._machine)
        self._retire_if_needed(failed=failure is not None, trials=1)
        return entry if failure is None else _with_build(failure, entry)

    def calm_control(self, patience: float) -> float:
        """Times are never scaled by the control: kernels suffer differently from a busy machine."""
        calm = DRIFT * typical(self._controls) if self._controls else 0.0
        seconds = self.worker.call(
            trial.time_control, self.target, self.control, calm, patience, timeout=60
        )
        self._controls = [*self._controls[-63:], seconds]
        return seconds

    def _run(
        self, subjects: Sequence[Subject], cases: list[Case], timing: Timing, best: float
    ) -> list[Measurement]:
        results = self._attempt(subjects, cases, timing, best)
        if results[0].ok and results[0].control_seconds > DISTURBED * typical(self._controls):
            results = self._attempt(subjects, cases, timing, best)
        return [_with_build(r, s) for r, s in zip(results, subjects, strict=True)]

    def _attempt(
        self, subjects: Sequence[Subject], cases: list[Case], timing: Timing, best: float
    ) -> list[Measurement]:
        control = self._prepare(cases, timing)
        limit = self._time_limit(subjects, cases, timing)
        arguments = (self.target, subjects, cases, timing, best)
        try:
            results = call_surely(self.worker, trial.try_subjects, *arguments, timeout=limit)
        except WorkerLost as lost:
            failure = Measurement(lost.outcome, message=str(lost), machine=self._machine)
            results = [failure] * len(subjects)
        self._retire_if_needed(failed=not results[0].ok, trials=len(subjects))
        heat = new_heat()
        return [replace(r, control_seconds=control, heat=heat, cache=timing.cache) for r in results]

    def _time_limit(self, subjects: Sequence[Subject], cases: list[Case], timing: Timing) -> float:
        limit = timing.timeout or _default_timeout(cases, self.target)
        limit += 4 * timing.budget * (len(subjects) - 1)
        if self.target.is_gpu and not all(isinstance(subject, Built) for subject in subjects):
            limit += LIBRARY_START_SECONDS
        return limit

    def _retire_if_needed(self, failed: bool, trials: int) -> None:
        """Whatever failed may have damaged the worker's inputs, its memory or its CUDA context."""
        self._trials += trials
        if failed or (self._trials >= TRIALS_PER_WORKER and not self.target.is_gpu):
            self.worker.stop()
            self._held, self._trials = set(), 0

    def _prepare(self, cases: list[Case], timing: Timing) -> float:
        """A failure here is no candidate's fault: try another worker, then blame the set-up."""
        for _ in range(SETUP_TRIES):
            try:
                if not self._held.issuperset(_problem(cases)):
                    self._machine, self._held = self.worker.call(
                        trial.prepare, self.target, cases, timing
                    )
                return self.calm_control(timing.budget) if self.control else math.nan
            except SetupError:
                raise
            except Exception as error:
                self.worker.stop()  # After most CUDA errors, every later call fails too.
                self._held = set()
                cause = f"{type(error).__name__}: {error}"
        raise SetupError(f"cannot set up {cases[0].workload.name} on {self.target.key}: {cause}")


def _with_build(result: Measurement, subject: Subject) -> Measurement:
    if not isinstance(subject, Built):
        return result
    binary = subject.binary
    return replace(
        result,
        compiler=binary.compiler,
        source_hash=digest(binary.generated.source),
        registers=binary.registers,
        spilled_bytes=binary.spilled_bytes,
    )


def _problem(cases: Sequence[Case]) -> tuple:
    return tuple(case.key for case in cases)


def _default_timeout(cases: Sequence[Case], target: Target) -> float:
    """Ten seconds, and room for a few runs at a five-hundredth of the device's peak."""
    terms = sum(all_terms(case.workload) for case in cases)
    return 10 + 2000 * terms / (target.gflops * 1e9)

"""The check without the timing, for kernels that no trial of this run has checked."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property

import psutil

from cinnpy.errors import NoKernelError, SetupError
from cinnpy.ir.dtypes import BYTES
from cinnpy.measure.build import Binary, BuildError, build
from cinnpy.measure.cases import Cases
from cinnpy.measure.control import build_control
from cinnpy.measure.devices import Bind
from cinnpy.measure.kernel import Kernel, VendorKernel
from cinnpy.measure.outcome import Measurement
from cinnpy.measure.timer import Timer
from cinnpy.measure.timing import Timing
from cinnpy.measure.trial import Built, Subject
from cinnpy.measure.vendors import VENDORS
from cinnpy.measure.workers import LocalPool
from cinnpy.targets import Target, get_target
from cinnpy.targets.host import usable_cores
from cinnpy.workloads import Workload, static_shape


class Checker:
    """Compiles kernels here, and checks them in a worker process, since one may crash or hang."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._pool = LocalPool(target)  # Its processes start at their first call.
        self._timer = Timer(self._pool.timers[0], target)

    def close(self) -> None:
        """End the worker."""
        self._pool.close()

    def check(self, kernels: Sequence[Kernel | VendorKernel]) -> list[Measurement | None]:
        """Return each kernel's failure, or None. One that passes keeps its binary.

        A kernel that cannot be compiled or run on this machine has no failure, and no binary.
        """
        if not kernels or not self._has_device:
            return [None] * len(kernels)
        threads = ThreadPoolExecutor(usable_cores())  # They wait for the compiler.
        try:
            builds = threads.map(self._build, kernels)
            return [self._verdict(k, built) for k, built in zip(kernels, builds, strict=True)]
        finally:
            threads.shutdown(cancel_futures=True)

    @cached_property
    def _has_device(self) -> bool:
        """Any CPU target's source compiles and runs here. A GPU's needs its architecture."""
        if self.target.kind != "cuda":
            return self.target.kind == "cpu"
        try:
            return get_target("cuda").arch.rstrip("af") == self.target.arch.rstrip("af")
        except SetupError:
            return False

    def _build(self, kernel: Kernel | VendorKernel) -> Binary | Measurement | None:
        if isinstance(kernel, VendorKernel):
            return None
        program = kernel.candidate.program
        if _bytes_of(kernel.candidate.sketch.workload) > psutil.virtual_memory().total:
            return None
        try:
            return build(program, self.target)
        except (BuildError, SetupError) as error:
            try:  # It is the kernel's fault only if a trivial one builds.
                build_control(self.target, {buffer.dtype for buffer in program.buffers})
            except (BuildError, SetupError):
                return None
            return Measurement("build_error", message=str(error))

    def _verdict(
        self, kernel: Kernel | VendorKernel, built: Binary | Measurement | None
    ) -> Measurement | None:
        if isinstance(kernel, VendorKernel):
            return self._run(VENDORS[kernel.workload.operator], kernel.workload)
        if not isinstance(built, Binary):
            return built
        subject = Built(built, kernel.candidate.program.temporaries)
        failure = self._run(subject, kernel.candidate.sketch.workload)
        kernel.binary = None if failure else built
        return failure

    def _run(self, subject: Subject, work: Workload) -> Measurement | None:
        for case in Cases().untimed(work):
            if isinstance(failure := self._timer.probe(subject, case, Timing()), Measurement):
                return failure
        return None


class UncheckedKernel(Kernel):
    """A kernel that a search offers beside its best. It is checked before its first call."""

    @property
    def _bind(self) -> Bind:
        if self.binary is None:
            with closing(Checker(self.candidate.sketch.target)) as checker:
                (failure,) = checker.check([self])
            if failure:
                raise NoKernelError(
                    f"{self} failed the check: {failure.outcome}: {failure.message}"
                )
        return super()._bind


def _bytes_of(work: Workload) -> int:
    """Return the bytes of a workload's inputs and outputs, at its typical sizes."""
    sizes = {size.name: size.typical for size in work.sizes}
    buffers = (*work.inputs, *work.outputs)
    return sum(math.prod(static_shape(b, sizes)) * BYTES[b.dtype] for b in buffers)

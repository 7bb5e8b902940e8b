"""A candidate as a function of arrays."""

import platform
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from cinnpy.codegen import Generated, generate
from cinnpy.errors import InputError
from cinnpy.ir.nodes import Buffer
from cinnpy.ir.printer import show
from cinnpy.measure.build import Binary, build
from cinnpy.measure.calling import call
from cinnpy.measure.devices import Bind, Library, Run, device_for
from cinnpy.measure.openmp import within_thread_limits
from cinnpy.measure.saved import candidate_as_data, candidate_from, read_saved, write_saved
from cinnpy.measure.shortcut import Shortcut, shortcut_after
from cinnpy.measure.vendors import VENDORS, call_vendor
from cinnpy.space import Candidate, search_space
from cinnpy.targets import Target
from cinnpy.targets.host import host_cpu
from cinnpy.workloads import Workload
from cinnpy.workloads.strays import stray_flags


class Kernel:
    """A candidate, compiled at its first call and then called like a function.

    It takes the workload's inputs in any memory order and returns its output, or a tuple of them.
    They may be NumPy's, PyTorch's, or anything with DLPack; PyTorch's tensors give tensors. `out`
    is an array to write the output to, or a tuple of them. On a GPU, arrays that are on it give
    arrays on it, and others are copied there and back.

    An index that is data, as in `table[ids[i]]`, is an InputError if it lies beyond its axis.

    It can be copied and pickled at any time. A copy on another machine is compiled again there.
    """

    _shortcut: Shortcut | None = None  # For the shapes of the last call.
    _loaded: Bind | None = None
    _stray_finder: "Kernel | None" = None

    def __init__(self, candidate: Candidate, binary: Binary | None = None) -> None:
        self.candidate = candidate
        self.binary = binary  # None until it has been compiled.
        self._program = candidate.program
        self._strays = stray_flags(candidate.sketch.workload)

    def __getstate__(self) -> dict[str, Any]:
        """Loaded code belongs to one process, so a copy gets the binary and loads it itself."""
        return {"candidate": self.candidate, "binary": self.binary, "machine": _this_machine()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A binary uses every instruction of the processor that built it, and may crash another.
        built_here = state.get("machine") == _this_machine()
        Kernel.__init__(self, state["candidate"], state["binary"] if built_here else None)

    @cached_property
    def generated(self) -> Generated:
        """Its source and header, and on a GPU its launches."""
        return (
            self.binary.generated
            if self.binary
            else generate(self._program, self.candidate.sketch.target)
        )

    @property
    def source(self) -> str:
        """A complete C, CUDA or HIP file."""
        return self.generated.source

    def export(self, path: str | Path, name: str | None = None) -> None:
        """Write the source, and a header with the same name and the suffix .h.

        `name` is the function's, in place of one such as `matmul_kernel`: two exports link together
        if their names differ. On a GPU, the host function `NAME_launch` launches it on a stream.
        """
        generate(self._program, self.candidate.sketch.target, name).write(path)

    def save(self, path: str | Path) -> None:
        """Write a file that `load_kernel` opens with no search and no model."""
        write_saved(path, "kernel", {"candidate": candidate_as_data(self.candidate)})

    def _target_here(self) -> Target:
        """Return the target that it is compiled for in this process."""
        return self.candidate.sketch.target

    @property
    def _bind(self) -> Bind:
        # Python 3.11's cached_property holds a lock, which a child forked meanwhile never gets.
        if self._loaded is None:
            target = self._target_here()
            device = device_for(target)
            self.binary = self.binary or build(self._program, target)
            self._loaded = device.load(self.binary)
        return self._loaded

    def _refuse_strays(self, flags: Workload, tables: Sequence[Buffer], inputs: Any) -> None:
        if self._stray_finder is None:
            self._stray_finder = Kernel(search_space(flags, self._target_here()).sample(1, 0)[0])
        found = self._stray_finder(*inputs)
        for table, flag in zip(tables, found if len(tables) > 1 else [found], strict=True):
            if flag:
                raise InputError(f"an index of {show(table)} lies beyond its axis")

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        if self._strays:
            self._refuse_strays(*self._strays, inputs)
        if self._shortcut and (result := self._shortcut(inputs, out)) is not None:
            return result
        work, device = self.candidate.sketch.workload, device_for(self.candidate.sketch.target)
        written = (*self._program.outputs, *self._program.temporaries)
        result = call(work, device, written, lambda *given: self._bind(*given), inputs, out)
        if isinstance(self._bind, Library):
            self._shortcut = shortcut_after(self._bind, work, written, inputs, result)
        return result

    def __repr__(self) -> str:
        return f"<kernel of {self.candidate.template.name} on {self.candidate.template.device}>"


class _SavedKernel(Kernel):
    """A kernel from a file. Its number of threads was chosen for some other process."""

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "binary": None}

    def _target_here(self) -> Target:
        return within_thread_limits(self.candidate.sketch.target)


class VendorKernel:
    """The vendor's library, called like a kernel of ours."""

    def __init__(self, work: Workload, target: Target) -> None:
        self.workload, self.target = work, target

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        work, device = self.workload, device_for(self.target)

        def bind(arrays: Sequence[Any], sizes: Mapping[str, int]) -> Run:
            vendor = VENDORS[work.operator]
            return partial(call_vendor, device.arrays, vendor, work.at(sizes), list(arrays))

        return call(work, device, work.outputs, bind, inputs, out)


def load_kernel(path: str | Path) -> Kernel:
    """The kernel that `Kernel.save` wrote. It is compiled at its first call.

    It starts no more threads than this process has cores, or than OMP_NUM_THREADS allows.
    """
    return read_saved(
        path, "kernel", lambda about, _: _SavedKernel(candidate_from(about["candidate"]))
    )


def _this_machine() -> tuple[str, str, str]:
    """The host's name does not settle it: containers on different processors may share one."""
    processor = host_cpu(1)
    return platform.node(), processor.name, processor.arch

"""A compiled network: its kernels, called in order over planned buffers."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.graphs.export import write_network
from cinnpy.graphs.index_checks import IndexCheck
from cinnpy.graphs.onnx_file import Port
from cinnpy.graphs.plan import Call, Plan, bytes_of
from cinnpy.ir.dtypes import check_dtype, numpy_dtype
from cinnpy.measure.build import Binary, build
from cinnpy.measure.calling import as_array, like_given
from cinnpy.measure.devices import Cpu, Run, device_for
from cinnpy.measure.emulator import ORDERS, Emulator
from cinnpy.measure.openmp import lock_that_forks_wait_for, within_thread_limits
from cinnpy.measure.saved import candidate_as_data, candidate_from, read_saved, write_saved
from cinnpy.space import Candidate
from cinnpy.targets.host import usable_cores


class Network:
    """A graph's kernels for one target, compiled at the first call.

    It takes a dict of arrays by the inputs' names, and returns a list in the order of the outputs.
    The arrays may be of any kind that a `Kernel` takes. Calls from several threads take turns.
    A Gather's index that lies beyond its table raises an `InputError`.
    """

    def __init__(
        self, plan: Plan, binaries: Mapping[Candidate, Binary] | None = None, is_saved: bool = False
    ) -> None:
        self._plan = plan
        self._binaries = dict(binaries or {})  # Of the kernels that have been compiled already.
        self._is_saved = is_saved  # Its thread count was then chosen for some other process.
        self._lock = lock_that_forks_wait_for()  # There is one workspace.
        self._on_device: tuple[dict[str, Any], list[Run]] | None = None

    def __reduce__(self) -> tuple[type[Network], tuple[Plan, None, bool]]:
        return Network, (self._plan, None, self._is_saved)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each has a `name`, a `shape` and a `dtype`."""
        return tuple(port for port, _ in self._plan.inputs)

    @property
    def outputs(self) -> tuple[Port, ...]:
        """As for `inputs`."""
        return tuple(port for port, _ in self._plan.outputs)

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        device = device_for(self._plan.target)
        arrays = self._checked(inputs, device)
        with self._lock:
            tensors, runs = self._loaded
            for name, array in arrays.items():
                tensors[name][...] = device.dense(array)
            for run in runs:
                run(1)
            for check in self._plan.checks:
                check.verify(tensors[check.tensor].view(check.dtype))
            outputs = [tensors[name].copy() for _, name in self._plan.outputs]
        return [like_given(output, list(inputs.values())) for output in outputs]

    def emulate(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        """Run a GPU network's source in the emulator. It is slow, so keep the shapes small."""
        plan = self._plan
        tensors = {**plan.constants, **self._checked(inputs, Cpu(plan.target))}
        with tempfile.TemporaryDirectory(prefix="cinnpy-") as folder:
            emulators = {
                candidate: Emulator(candidate, [{}], Path(tempfile.mkdtemp(dir=folder)))
                for candidate in plan.programs
            }
            for call in plan.calls:
                given = [tensors[name] for name in call.reads]
                (tensors[call.writes],) = emulators[call.candidate].run(given, {}, ORDERS[0])
        for check in plan.checks:
            check.verify(tensors[check.tensor].view(check.dtype))
        return [tensors[x].view(numpy_dtype(p.dtype)).reshape(p.shape) for p, x in plan.outputs]

    def export(self, folder: str | Path, name: str | None = None) -> None:
        """Write source, weights and a Makefile that need no cinnpy. `name` is its function's."""
        write_network(self._plan, Path(folder), name)

    def save(self, path: str | Path) -> None:
        """Write one file, weights included, that `load_network` opens with no search or model."""
        plan = self._plan
        kernels = {candidate: number for number, candidate in enumerate(plan.programs)}
        about = {
            "inputs": [(*astuple(port), tensor) for port, tensor in plan.inputs],
            "outputs": [(*astuple(port), tensor) for port, tensor in plan.outputs],
            "kernels": [candidate_as_data(candidate) for candidate in kernels],
            "calls": [(kernels[x.candidate], x.reads, x.writes) for x in plan.calls],
            "constants": {name: array.dtype.name for name, array in plan.constants.items()},
            "checks": [astuple(check) for check in plan.checks],
        }
        bits = {name: np.ravel(array).view(np.uint8) for name, array in plan.constants.items()}
        write_saved(path, "network", about, bits)

    def _checked(self, inputs: Mapping[str, Any], device: Cpu) -> dict[str, Any]:
        """The arrays by their tensors' names."""
        if not isinstance(inputs, Mapping) or set(inputs) != {port.name for port in self.inputs}:
            got = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise InputError(f"the network takes a dict of {list(self.inputs)}, not {got}")
        arrays = {}
        for port, tensor in self._plan.inputs:
            arrays[tensor] = array = as_array(inputs[port.name], device)
            if not hasattr(array, "dtype"):
                raise InputError(f"the input {port} must be an array, not a {type(array).__name__}")
            if (array.shape, array.dtype) != (port.shape, numpy_dtype(port.dtype)):
                raise InputError(f"the input {port} cannot take {array.dtype}{list(array.shape)}")
        return arrays

    @property
    def _loaded(self) -> tuple[dict[str, Any], list[Run]]:
        # In Python 3.11, a cached_property would make all networks wait for one that compiles.
        self._on_device = self._on_device or self._load()
        return self._on_device

    def _load(self) -> tuple[dict[str, Any], list[Run]]:
        """Return every tensor on the device, and each layer's code tied to its tensors."""
        plan, device = self._plan, device_for(self._plan.target)
        tensors = {}
        for port, name in (*plan.inputs, *plan.outputs):
            cells = device.empty(math.prod(port.shape), numpy_dtype(port.dtype))
            tensors[name] = cells.reshape(port.shape)
        for name, array in plan.constants.items():
            tensors[name] = device.empty(array.size, array.dtype)
            tensors[name][...] = device.dense(np.ravel(array))
        offsets, total = plan.workspace
        workspace = device.empty(total, np.dtype(np.uint8))
        target = within_thread_limits(plan.target) if self._is_saved else plan.target

        def binary_of(candidate: Candidate) -> Binary:
            return self._binaries.get(candidate) or build(plan.programs[candidate], target)

        with ThreadPoolExecutor(usable_cores()) as threads:  # They wait for the compiler.
            binaries = threads.map(binary_of, plan.programs)
            binds = dict(zip(plan.programs, map(device.load, binaries), strict=True))
        runs = []
        for call in plan.calls:
            arguments = plan.arguments(call)
            for name, buffer in arguments:
                if name in offsets:
                    tensors[name] = workspace[offsets[name] :][: bytes_of(buffer)]
            runs.append(binds[call.candidate]([tensors[name] for name, _ in arguments], {}))
        return tensors, runs

    def __repr__(self) -> str:
        plan = self._plan
        ports = f"{', '.join(map(repr, self.inputs))} -> {', '.join(map(repr, self.outputs))}"
        return f"<network of {len(plan.calls)} layers on {plan.target.key}: {ports}>"


def load_network(path: str | Path) -> Network:
    """The network that `Network.save` wrote. It needs neither `onnx` nor the ONNX file.

    It starts no more threads than this process has cores, or than OMP_NUM_THREADS allows.
    """
    return Network(read_saved(path, "network", _plan_from), is_saved=True)


def _plan_from(about: Any, arrays: Mapping[str, np.ndarray]) -> Plan:
    def ports(rows: Any) -> tuple[tuple[Port, str], ...]:
        return tuple(
            (Port(str(name), tuple(map(int, shape)), check_dtype(dtype)), str(tensor))
            for name, shape, dtype, tensor in rows
        )

    kernels = [candidate_from(data) for data in about["kernels"]]
    calls = [
        Call(kernels[number], tuple(reads), writes) for number, reads, writes in about["calls"]
    ]
    constants = {
        name: arrays[name].view(numpy_dtype(check_dtype(dtype)))
        for name, dtype in about["constants"].items()
    }
    checks = tuple(
        IndexCheck(str(node), tensor, int(cells), dtype, tuple(map(int, extents)))
        for node, tensor, cells, dtype, extents in about.get("checks", ())  # A file may have none.
    )
    return Plan(ports(about["inputs"]), ports(about["outputs"]), tuple(calls), constants, checks)

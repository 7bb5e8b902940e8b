"""A network that has been read, as the workloads that there are to tune."""

from __future__ import annotations

import warnings
from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cinnpy.data import Database
from cinnpy.errors import InputError
from cinnpy.graphs.budget import Budget
from cinnpy.graphs.dataflow import Dataflow, buffer_of
from cinnpy.graphs.estimate import Estimate, estimate_of
from cinnpy.graphs.fusion import groups_of, with_chains_merged
from cinnpy.graphs.index_checks import IndexCheck
from cinnpy.graphs.kernel_cache import Kernels, remembered_kernels
from cinnpy.graphs.layer import Layer, layer_of
from cinnpy.graphs.layouts import with_layouts
from cinnpy.graphs.network import Network
from cinnpy.graphs.onnx_file import Port, read_onnx
from cinnpy.graphs.operators import OPERATORS
from cinnpy.graphs.packing import packed, with_whole_blocks
from cinnpy.graphs.plan import Call, Plan
from cinnpy.graphs.precision import with_wide_intermediates
from cinnpy.graphs.splitting import with_row_axis, without_quotients
from cinnpy.graphs.torch_export import exported, is_from_torch
from cinnpy.graphs.tracing import trace
from cinnpy.graphs.views import with_late_scales, without_views
from cinnpy.models import CostModel
from cinnpy.targets import Target, get_target
from cinnpy.tuning.result import TuneResult
from cinnpy.tuning.tasks import Task, model_picks, tune_tasks
from cinnpy.workloads import Workload

REWRITES = (without_views, with_late_scales, with_layouts, with_whole_blocks, with_chains_merged)


@dataclass(frozen=True, repr=False, eq=False)
class Graph:
    """A network as layers that run in order, each of them a fused workload. It has no target yet.

    `inputs` and `outputs` have the `name`, `shape` and `dtype` that the file gives each.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    layers: tuple[Layer, ...]
    constants: Mapping[str, np.ndarray]  # Folded and packed, by the layers' names for them.
    input_tensors: tuple[str, ...]  # The layers' names for the inputs.
    output_tensors: tuple[str, ...]
    checks: tuple[IndexCheck, ...]

    @property
    def tasks(self) -> list[Task]:
        """Each distinct workload once, weighted by how many layers it is. For `tune_tasks`."""
        counts = Counter(layer.workload for layer in self.layers)
        return [Task(work, count) for work, count in counts.items()]

    def compile(
        self,
        target: Target | str = "cpu",
        database: Database | str | Path | None = None,
        *,
        model: CostModel | str | Path | None = None,
    ) -> Network:
        """The network with each workload's best kernel in `database`, or else the model's pick.

        A CPU's kernels are cached, unless you give a model.
        """
        if isinstance(database, str | Path) and not Path(database).exists():
            warnings.warn(f"there is no {database} yet, so no kernel is tuned", stacklevel=2)
            database = None
        tasks, target = self.tasks, get_target(target)
        opened = nullcontext(database) if isinstance(database, Database) else Database(database)
        with opened as records:

            def kernels() -> Kernels:
                return _kernels_of(tune_tasks(tasks, target, 0, database=records, model=model))

            if target.is_gpu or model is not None:
                return self._network(kernels())
            works = list(dict.fromkeys(layer.workload for layer in self.layers))
            return self._network(remembered_kernels(works, target, records, kernels))

    def network(self, results: Sequence[TuneResult]) -> Network:
        """The network with the kernels that `tune_tasks` returned for `tasks`."""
        return self._network(_kernels_of(results))

    def _network(self, kernels: Kernels) -> Network:
        best = {candidate.sketch.workload_key: candidate for candidate in kernels}
        if missing := [each.workload for each in self.layers if each.workload.key not in best]:
            raise InputError(f"there is no result for {missing[0].name}")
        calls = [Call(best[x.workload.key], x.reads, x.writes) for x in self.layers]
        inputs = tuple(zip(self.inputs, self.input_tensors, strict=True))
        outputs = tuple(zip(self.outputs, self.output_tensors, strict=True))
        binaries = {candidate: binary for candidate, binary in kernels.items() if binary}
        return Network(Plan(inputs, outputs, tuple(calls), self.constants, self.checks), binaries)

    def estimate(
        self, target: Target | str, *, model: CostModel | str | Path | None = None
    ) -> Estimate:
        """What the model expects of the kernels that it would pick. It needs no device."""
        return estimate_of(self.tasks, model_picks(self.tasks, target, model))

    def __repr__(self) -> str:
        lines = [f"graph of {len(self.layers)} layers, {len(self.tasks)} of them distinct"]
        lines += [f"  in   {port}" for port in self.inputs]
        lines += [f"  out  {port}" for port in self.outputs]
        lines += [
            f"  {n:3} x {work.name}" for work, n in Counter(x.workload for x in self.layers).items()
        ]
        return "\n".join(lines)


def _kernels_of(results: Sequence[TuneResult]) -> Kernels:
    return {result.candidate: result.kernel.binary for result in results}


def load_graph(
    path: str | Path | Any,
    dims: Mapping[str, int] | None = None,
    *,
    inputs: Any = None,
    winograd: bool = False,
) -> Graph:
    """Read a network, and fuse its operators into workloads.

    It is an ONNX file, a `ModelProto`, an `ExportedProgram`, or a PyTorch module with example
    `inputs`: the arguments of a call, as a tuple, or as a dict by name.

    `dims` gives each dynamic dimension of the inputs its value, by name. With `winograd`, large
    3 x 3 convolutions take fewer multiplications. That algorithm mixes neighbouring cells, so
    ask for it only if they are all finite and of like size.
    """
    if not isinstance(dims, Mapping | None):
        raise InputError("dims is a dict of sizes by name; give a module's example as inputs=(x,)")
    if inputs is not None and not is_from_torch(path):
        raise InputError("only a PyTorch module takes example inputs; an ONNX model takes dims")
    try:
        source = exported(path, inputs) if is_from_torch(path) else path
        model = read_onnx(source, dims or {}, supported=OPERATORS)
        flow, outputs, checks = trace(model, winograd)
        for rewrite in REWRITES:
            flow = rewrite(flow)
        layers, constants = _layers(with_wide_intermediates(flow), model.budget)
    except InputError as error:
        name = path if isinstance(path, str | Path) else "the model"
        raise InputError(f"{name}: {error}") from None
    input_tensors = tuple(buffer.name for buffer in flow.inputs)
    output_tensors = flow.outputs[: len(outputs)]
    return Graph(model.inputs, outputs, layers, constants, input_tensors, output_tensors, checks)


def _layers(flow: Dataflow, budget: Budget) -> tuple[tuple[Layer, ...], dict[str, np.ndarray]]:
    """The layers, of which equal ones share one workload, and the constants that they read."""
    layers, constants = [], dict(flow.constants)
    workloads: dict[str, Workload] = {}
    for unpacked in groups_of(flow):
        group, panels = packed(with_row_axis(without_quotients(unpacked)), flow.constants)
        budget.spend(sum(array.nbytes for array in panels.values()))
        constants |= panels
        panel_buffers = {name: buffer_of(name, array) for name, array in panels.items()}
        layer = layer_of(group, ChainMap(panel_buffers, flow.buffers))
        shared = workloads.setdefault(layer.workload.key, layer.workload)
        layers.append(replace(layer, workload=shared))
    read = {name for layer in layers for name in layer.reads}
    return tuple(layers), {name: array for name, array in constants.items() if name in read}

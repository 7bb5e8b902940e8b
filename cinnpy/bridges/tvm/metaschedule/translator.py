"""Translates the traces of one of TVM's workloads into our candidates."""

import json
from typing import Any

from cinnpy.bridges.tvm.metaschedule import tensor_cores
from cinnpy.bridges.tvm.metaschedule.graph import refusing_damage
from cinnpy.bridges.tvm.metaschedule.replay import Replay, replay
from cinnpy.bridges.tvm.metaschedule.tir import read_function
from cinnpy.bridges.tvm.metaschedule.traces import Trace, read_trace
from cinnpy.errors import InputError
from cinnpy.space import Candidate, Sketch
from cinnpy.space.tile_configs import tile_candidates
from cinnpy.targets import Target


class Translator:
    """Translates one workload's traces, replaying each sketch once. `module` is TVM's JSON."""

    def __init__(self, module: str | bytes, target: Target) -> None:
        self.function = read_function(module)
        self.target = target.with_all_local_memory()
        # By a trace's instructions; or why they give no sketch.
        self._replays: dict[str, tuple[Sketch, Replay] | str] = {}
        self._sketches: dict[str, Sketch] = {}  # By our own steps, which more traces share.

    def candidate(self, data: Any) -> Candidate:
        """Return the candidate for a trace's JSON, which is `[instructions, decisions]`."""
        with refusing_damage("trace"):
            trace = read_trace(data)
            if tensor_cores.uses_intrinsics(trace):
                config = tensor_cores.tile_config(trace, self.function.workload)
                return tile_candidates(self.function.workload, self.target, [config])[0]
            if (key := json.dumps(trace.instructions)) not in self._replays:
                self._replays[key] = self._replay(trace)
            if isinstance(found := self._replays[key], str):
                raise InputError(found)
            sketch, replayed = found
            return Candidate(sketch, replayed.values(trace.knobs))

    def _replay(self, trace: Trace) -> tuple[Sketch, Replay] | str:
        try:
            replayed = replay(self.function, trace.instructions)
            schedule = replayed.schedule
            sketch = self._sketches.setdefault(schedule.json, Sketch(schedule, self.target))
            sketch.program  # noqa: B018  Lowering now makes a fault this trace's, not a reader's.
        except InputError as error:
            return str(error)
        return sketch, replayed

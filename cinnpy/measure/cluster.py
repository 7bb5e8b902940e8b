"""The worker pool on a Ray cluster. Every node needs cinnpy and a compiler."""

import logging
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from cinnpy.errors import SetupError
from cinnpy.files import cause_of
from cinnpy.measure.workers import DeviceLost, WorkerLost
from cinnpy.targets import Target, get_target
from cinnpy.targets.host import cpu_flags, host_cpu, host_gpu, openmp_limits, usable_cores

START_SECONDS = 120


@dataclass(frozen=True)
class Device:
    """A node's CPU, or one of its GPUs."""

    node: str
    host: str
    target: Target
    cpu_flags: frozenset[str]

    def is_like(self, other: "Device") -> bool:
        """A binary uses every instruction of the CPU that built it, and may run on any other."""
        ours, theirs = self.target, other.target
        same_model = (ours.name, ours.arch) == (theirs.name, theirs.arch)
        same_instructions = ours.is_gpu or self.cpu_flags == other.cpu_flags
        return same_model and same_instructions and ours.cores >= theirs.cores


class _Actor:
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


def _describe(node: str, on_gpu: bool) -> Device:
    """OMP_NUM_THREADS is left out, since Ray sets it in actors."""
    target = host_gpu() if on_gpu else host_cpu(usable_cores())
    return Device(node, platform.node(), target, frozenset(cpu_flags()))


def _cpu_within(limits: list[int]) -> Target:
    """The node's CPU, with no more threads than the user's own environment allows."""
    return host_cpu(min([usable_cores(), *limits]))


class RayWorker:
    """An actor, started at the first call. If its node is lost, `move` may find it another."""

    def __init__(
        self, ray: Any, node: str, resources: dict[str, int], move: Callable[[str], str]
    ) -> None:
        self.node = node
        self._ray = ray
        self._resources = resources
        self._move = move
        self._actor: Any = None

    def call(
        self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None
    ) -> Any:
        """A call that is lost with its node is made again, since that was not its fault."""
        errors = self._ray.exceptions
        while True:
            node = self._started()
            try:
                return self._ray.get(self._actor.call.remote(function, *arguments), timeout=timeout)
            except errors.RayTaskError as error:
                raise error.cause from None
            except errors.GetTimeoutError:
                lost = WorkerLost("timeout", f"still running after {timeout:.3g} s")
            except errors.RayError as error:
                # Ray does not say which signal it was, so the candidate may be innocent.
                lost = WorkerLost("crash", f"the worker died: {cause_of(error)}", certain=False)
            self.stop()
            if self._started() == node:
                raise lost

    def stop(self) -> None:
        actor, self._actor = self._actor, None
        if actor is not None:
            self._ray.kill(actor)

    def _started(self) -> str:
        """Start the actor unless it runs. Returns its node."""
        ray = self._ray
        while self._actor is None:
            place = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(self.node, False)
            kind = ray.remote(_Actor).options(scheduling_strategy=place, **self._resources)
            self._actor = kind.remote()
            try:
                ray.get(self._actor.call.remote(platform.node), timeout=START_SECONDS)
            except ray.exceptions.GetTimeoutError:
                raise SetupError(
                    f"no Ray worker started in {START_SECONDS} s; does another job hold its device?"
                ) from None
            except ray.exceptions.RayError:
                self.stop()
                self.node = self._move(self.node)
        return self.node


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Give the module `ray`, connected to a cluster. A connection of the user's own is kept."""
    ray = _import_ray()
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise SetupError(f"cannot reach a Ray cluster at {address}: {cause_of(error)}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


class RayPool:
    """Uses the devices that are the target, or are like the first node's.

    A timing worker reserves its whole GPU, or all of its node's cores, so that Ray places
    nothing else there. Builders reserve nothing: on a CPU they never run while it times.
    """

    def __init__(self, target: Target | str, address: str) -> None:
        self._connection = ExitStack()
        self._ray = self._connection.enter_context(connected(address))
        self.builders: list[RayWorker] = []
        self.timers: list[RayWorker] = []
        self._idle: list[RayWorker] = []  # They hold unlike GPUs, which no timer may then be given.
        self._lock = threading.Lock()
        self._hosts: dict[str, str] = {}  # Of each node that has the device, and is not lost.
        try:
            self._enlist(target)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._hosts.clear()  # So that no job under way starts another actor.
        for worker in (*self.builders, *self.timers, *self._idle):
            worker.stop()
        self._connection.close()

    def _enlist(self, target: Target | str) -> None:
        named = None if target in ("cpu", "cuda") else get_target(target)
        on_gpu = target == "cuda" or bool(named and named.is_gpu)
        nodes = {n["NodeID"]: n["Resources"] for n in self._ray.nodes() if n["Alive"]}
        self._idle = [w for node in nodes for w in self._timers_on(node, nodes[node], on_gpu)]
        devices = {worker: worker.call(_describe, worker.node, on_gpu) for worker in self._idle}
        if devices and named is None:
            worker, device = next(iter(devices.items()))
            named = device.target if on_gpu else worker.call(_cpu_within, openmp_limits())
        chosen = _choose(devices, named) if named else {}
        if not chosen or named is None:
            wanted = named.key if named else target
            raise SetupError(f"no node of the Ray cluster has the device {wanted}")
        self.target = named
        for worker, device in chosen.items():
            # Two Ray nodes on one host would share its cores, so the second is only a spare.
            if on_gpu or device.host not in self._hosts.values():
                self.timers.append(worker)
                self._idle.remove(worker)
            self._hosts[device.node] = device.host
        for node in dict.fromkeys(worker.node for worker in self.timers):
            for _ in range(max(int(nodes[node].get("CPU", 0)), 1)):
                self.builders.append(RayWorker(self._ray, node, {"num_cpus": 0}, self._any_node))
        for worker in self._idle:
            if not on_gpu or worker.node not in self._hosts:
                worker.stop()

    def _timers_on(self, node: str, resources: dict[str, float], on_gpu: bool) -> list[RayWorker]:
        cores, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        if on_gpu:
            share, count = {"num_cpus": 0, "num_gpus": 1}, gpus
        else:
            share, count = {"num_cpus": cores}, min(cores, 1)
        return [RayWorker(self._ray, node, share, self._spare_node) for _ in range(count)]

    def _any_node(self, lost: str) -> str:
        with self._lock:
            self._hosts.pop(lost, None)
            if not self._hosts:
                raise DeviceLost("every node of the Ray cluster that had the device is lost")
            return next(iter(self._hosts))

    def _spare_node(self, lost: str) -> str:
        """One whose host no other timer is on."""
        with self._lock:
            self._hosts.pop(lost, None)
            busy = {self._hosts.get(timer.node) for timer in self.timers}
            spares = [node for node, host in self._hosts.items() if host not in busy]
            if not spares or self.target.is_gpu:
                raise DeviceLost("the Ray node is lost, and no other has a device to spare")
            return spares[0]


def _choose(devices: dict[RayWorker, Device], target: Target) -> dict[RayWorker, Device]:
    """Those that are like the first one which is the target."""
    for first in devices.values():
        model = replace(first, target=target)
        if first.is_like(model):
            return {worker: device for worker, device in devices.items() if device.is_like(model)}
    return {}


def _import_ray() -> Any:
    try:
        import ray
        import ray.util.scheduling_strategies
    except ImportError:
        raise SetupError("--ray needs Ray: install cinnpy's extra ray") from None
    return ray

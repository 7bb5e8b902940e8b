"""The worker pool on a Ray cluster. Every node needs cinnpy and a compiler."""

import logging
import platform
from collections.abc import Callable
from typing import Any

from cinnpy.errors import SetupError
from cinnpy.files import cause_of
from cinnpy.measure.workers import WorkerLost
from cinnpy.targets import Target, get_target
from cinnpy.targets.host import host_cpu, host_gpu, openmp_limits, usable_cores

START_SECONDS = 120


class _Actor:
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


def _describe(on_gpu: bool) -> tuple[str, Target]:
    """The host's name and its device. OMP_NUM_THREADS is left out, since Ray sets it in actors."""
    return platform.node(), host_gpu() if on_gpu else host_cpu(usable_cores())


def _cpu_within(limits: list[int]) -> Target:
    """The node's CPU, with no more threads than the user's own environment allows."""
    return host_cpu(min([usable_cores(), *limits]))


class RayWorker:
    """An actor on one node, started at the first call."""

    def __init__(self, ray: Any, node: str, **resources: float) -> None:
        place = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        self._ray, self._kind = (
            ray,
            ray.remote(_Actor).options(scheduling_strategy=place, **resources),
        )
        self._actor: Any = None

    def call(
        self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None
    ) -> Any:
        ray, errors = self._ray, self._ray.exceptions
        try:
            if self._actor is None:
                self._actor = self._kind.remote()
                greeting = self._actor.call.remote(platform.node)
                answered, _ = ray.wait([greeting], timeout=START_SECONDS)
                if not answered:
                    raise SetupError(
                        f"no Ray worker started in {START_SECONDS} s; "
                        "is another job holding its device?"
                    )
            return ray.get(self._actor.call.remote(function, *arguments), timeout=timeout)
        except errors.GetTimeoutError:
            self.stop()
            raise WorkerLost("timeout", f"still running after {timeout:.3g} s") from None
        except errors.RayTaskError as error:
            raise error.cause from None
        except errors.RayError as error:
            self.stop()
            # Ray does not say which signal it was, so the candidate may be innocent.
            raise WorkerLost(
                "crash", f"the worker died: {cause_of(error)}", certain=False
            ) from None

    def stop(self) -> None:
        actor, self._actor = self._actor, None
        if actor is not None:
            self._ray.kill(actor)


class RayPool:
    """Uses the nodes whose device is the target, or is like the first node's.

    A timing worker reserves its whole GPU, or all of its node's cores, so that Ray places
    nothing else there. Builders reserve nothing: on a CPU they never run while it times.
    """

    def __init__(self, target: Target | str, address: str) -> None:
        self._ray = ray = _import_ray()
        self._connected = not ray.is_initialized()
        self.builders: list[RayWorker] = []
        self.timers: list[RayWorker] = []
        try:
            if self._connected:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError) as error:
            raise SetupError(
                f"cannot reach a Ray cluster at {address}: {cause_of(error)}"
            ) from None
        try:
            self._enlist(target)
        except BaseException:
            self.close()
            raise

    def _enlist(self, target: Target | str) -> None:
        wanted = None if target in ("cpu", "cuda") else get_target(target)
        on_gpu = target == "cuda" or bool(wanted and wanted.is_gpu)
        hosts = set()
        for node in (node for node in self._ray.nodes() if node["Alive"]):
            cores, gpus = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
            if not (gpus if on_gpu else cores):
                continue
            share = {"num_cpus": 0, "num_gpus": 1} if on_gpu else {"num_cpus": cores}
            timers = [
                RayWorker(self._ray, node["NodeID"], **share) for _ in range(gpus if on_gpu else 1)
            ]
            host, device = timers[0].call(_describe, on_gpu)
            if wanted is None:
                wanted = device if on_gpu else timers[0].call(_cpu_within, openmp_limits())
            same_model = (device.name, device.arch) == (wanted.name, wanted.arch)
            alike = same_model and device.cores >= wanted.cores
            # Two Ray nodes on one host would share its cores.
            if alike and (on_gpu or host not in hosts):
                hosts.add(host)
                self.timers += timers
                self.builders += [
                    RayWorker(self._ray, node["NodeID"], num_cpus=0) for _ in range(max(cores, 1))
                ]
            else:
                timers[0].stop()
        if not self.timers or wanted is None:
            raise SetupError(
                f"no node of the Ray cluster has the device {wanted.key if wanted else target}"
            )
        self.target = wanted

    def close(self) -> None:
        for worker in (*self.builders, *self.timers):
            worker.stop()
        if self._connected:
            self._ray.shutdown()


def _import_ray() -> Any:
    try:
        import ray
        import ray.util.scheduling_strategies
    except ImportError:
        raise SetupError("--ray needs Ray: install cinnpy's extra ray") from None
    return ray

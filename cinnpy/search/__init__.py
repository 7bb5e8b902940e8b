"""Finding fast kernels: evolution, the task optimizer, task schedulers and campaigns."""

from cinnpy.search.campaign import collect
from cinnpy.search.evolution import Search, SearchSettings
from cinnpy.search.networks import network
from cinnpy.search.result import TuneResult
from cinnpy.search.tasks import Task, tune, tune_tasks
from cinnpy.search.tuner import Tuner

__all__ = [
    "Search",
    "SearchSettings",
    "Task",
    "TuneResult",
    "Tuner",
    "collect",
    "network",
    "tune",
    "tune_tasks",
]

"""Finding fast kernels: one loop over problems, strategies, runners and studies.

Start with `study.py`, and then `loop.py` and `final.py`. `tasks.py` puts them together.
"""

from cinnpy.search.campaign import collect
from cinnpy.search.functions import tune_function
from cinnpy.search.history import History
from cinnpy.search.networks import network
from cinnpy.search.progress import Progress
from cinnpy.search.result import TuneResult
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import Strategy, register_strategy
from cinnpy.search.tasks import Task, tune, tune_tasks
from cinnpy.search.tuner import Tuner

__all__ = [
    "History",
    "Progress",
    "SearchSettings",
    "Strategy",
    "Task",
    "TuneResult",
    "Tuner",
    "collect",
    "network",
    "register_strategy",
    "tune",
    "tune_function",
    "tune_tasks",
]

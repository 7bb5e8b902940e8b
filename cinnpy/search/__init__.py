"""Finding fast kernels: one loop over problems, strategies, runners and studies.

Start with `evolution.py`, and then `study.py`, `loop.py` and `final.py`.
`tasks.py` puts them together.
"""

from cinnpy.search.campaign import collect
from cinnpy.search.evolution import Evolution
from cinnpy.search.functions import tune_function
from cinnpy.search.history import History
from cinnpy.search.progress import Progress
from cinnpy.search.registry import register_strategy
from cinnpy.search.result import TuneResult
from cinnpy.search.settings import SearchSettings
from cinnpy.search.strategies import Strategy
from cinnpy.search.tasks import Task, tune, tune_tasks
from cinnpy.search.tuner import Tuner

__all__ = [
    "Evolution",
    "History",
    "Progress",
    "SearchSettings",
    "Strategy",
    "Task",
    "TuneResult",
    "Tuner",
    "collect",
    "register_strategy",
    "tune",
    "tune_function",
    "tune_tasks",
]

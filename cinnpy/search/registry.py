"""Strategies by name."""

from collections.abc import Callable
from typing import Any, TypeVar

from cinnpy.errors import InputError
from cinnpy.search.evolution import Evolution
from cinnpy.search.strategies import Annealing, HillClimbing, RandomSearch, Strategy

Factory = TypeVar("Factory", bound=Callable[[], Any])
EVOLUTION = "evolution"  # The default.
WITHOUT_A_MODEL = {"random": RandomSearch, "climb": HillClimbing, "anneal": Annealing}
STRATEGIES: dict[str, Callable[[], Any]] = {EVOLUTION: Evolution, **WITHOUT_A_MODEL}


def register_strategy(factory: Factory) -> Factory:
    """Make a strategy's class available by its name, as for `--strategy`."""
    STRATEGIES[factory.__name__] = factory
    return factory


def get_strategy(strategy: str | Strategy) -> Strategy:
    """Return a new strategy of that name, or the one that is given."""
    if isinstance(strategy, str):
        if strategy not in STRATEGIES:
            names = ", ".join(STRATEGIES)
            raise InputError(f"there is no strategy {strategy!r}; choose from {names}")
        return get_strategy(STRATEGIES[strategy]())
    if isinstance(strategy, type) or not isinstance(strategy, Strategy):
        raise InputError("a strategy is an object with propose(space, history, count, rng)")
    return strategy


def name_of(strategy: str | Strategy) -> str:
    """Return the name that records and plots give a strategy."""
    return strategy if isinstance(strategy, str) else type(strategy).__name__

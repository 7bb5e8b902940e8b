"""The numbers that steer a search."""

import math
from dataclasses import dataclass, replace
from numbers import Integral

from cinnpy.errors import InputError
from cinnpy.measure.outcome import is_number


@dataclass(frozen=True)
class SearchSettings:
    """The settings of a search. All but `batch` are for the strategy "evolution".

    batch: the candidates that are measured between two proposals. Unless it is 1, it doubles
        after four batches, since early results teach the most.
    population, generations: how many candidates are bred at once, and how often, for one proposal.
    top_k: how many of the best measured candidates join the first generation.
    eps: the share of trials that are random.
    optimism: standard deviations added to a score, where the model has them.
    """

    batch: int = 8
    population: int = 1024
    generations: int = 2
    top_k: int = 8
    eps: float = 0.1
    optimism: float = 1.0

    def __post_init__(self) -> None:
        for name in ("batch", "population", "generations", "top_k"):
            if not isinstance(value := getattr(self, name), Integral):
                raise InputError(f"{name} must be an integer, not {value!r}")
        for name in ("eps", "optimism"):
            if not (is_number(value := getattr(self, name)) and math.isfinite(value)):
                raise InputError(f"{name} must be a finite number, not {value!r}")
        if min(self.batch, self.population) < 1 or min(self.generations, self.top_k) < 0:
            raise InputError(
                "batch and population must be at least 1, generations and top_k at least 0"
            )
        if not 0 <= self.eps <= 1:
            raise InputError(f"eps must be from 0 to 1, not {self.eps}")


# A function is called for one config at a time, so small batches cost it nothing. And its model
# knows only the knobs, so it has more to gain by trying what it is unsure of.
FOR_KNOBS = SearchSettings(batch=1, population=512, generations=1, eps=0.05, optimism=3)
# A first guess has sharp peaks, which take another generation to climb.
FOR_DESCRIBED = replace(FOR_KNOBS, generations=2)

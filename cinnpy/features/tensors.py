"""Programs as padded tensors, for neural models: a row for each loop, access or step."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.features.extraction import chunks
from cinnpy.features.tensor_rows import KINDS, Row
from cinnpy.features.walk import Column, Walk
from cinnpy.space import Candidate, Candidates

AddedColumns = Mapping[str, Callable[[Any, Walk], Column]]


@dataclass(frozen=True, repr=False)
class Padded:
    """Rows of numbers for each candidate. Those that it has come first, and zeros follow."""

    values: np.ndarray  # Candidates x rows x columns.
    mask: np.ndarray  # Candidates x rows: whether the row exists.
    columns: tuple[str, ...]

    def __getitem__(self, column: str) -> np.ndarray:
        """One column, as candidates x rows."""
        if column not in self.columns:
            raise InputError(f"there is no column {column!r}; choose from {self.columns}")
        return self.values[:, :, self.columns.index(column)]

    def __repr__(self) -> str:
        return "<{} candidates x {} rows x {} columns>".format(*self.values.shape)


def extract_tensors(
    candidates: Iterable[Candidate] | Any, kind: str, columns: AddedColumns | None = None
) -> Padded:
    """The "loops", "accesses", "trace" or "target" of each candidate or record, as a tensor.

    A loop that runs once has no row. `columns` adds your own: each is a function of the row's loop,
    access, step or target, and of the walk, and gives a number for each of the walk's candidates.

    >>> from cinnpy import search_space
    >>> some = search_space("matmul:m=64,n=64,k=64", "h100").sample(5, seed=0)
    >>> loops = extract_tensors(some, "loops", {"is_even": lambda loop, _: loop.length % 2 == 0})
    >>> bool(loops["length"][loops.mask].min() > 1), loops.columns[-1]
    (True, 'is_even')
    """
    if kind not in KINDS:
        raise InputError(f"a tensor's kind is one of {', '.join(KINDS)}, and not {kind!r}")
    (own, rows_of), added = KINDS[kind], columns or {}
    if clashes := set(own) & set(added):
        raise InputError(f"there already is a column called {min(clashes)!r}")

    def with_added(walk: Walk) -> Iterator[Row]:
        for row in rows_of(walk):
            more = {name: column(row.subject, walk) for name, column in added.items()}
            yield row._replace(numbers=row.numbers | more)

    return padded_rows(candidates, with_added, (*own, *added), np.float32)


def padded_rows(
    candidates: Iterable[Candidate] | Any,
    rows_of: Callable[[Walk], Iterable[Row]],
    names: tuple[str, ...],
    dtype: type,
) -> Padded:
    """Walk each sketch, and put the rows that `rows_of` finds for it into one tensor."""
    population, parts = Candidates.of(candidates), []
    for sketch, places, values in chunks(population):
        walk = Walk(sketch, values)
        parts.append((places, *_packed(list(rows_of(walk)), names, walk.size, dtype)))
    most = max((mask.shape[1] for _, _, mask in parts), default=0)
    tensor: np.ndarray = np.zeros((len(population), most, len(names)), dtype)
    exists = np.zeros((len(population), most), bool)
    for places, values, mask in parts:
        tensor[places, : mask.shape[1]] = values
        exists[places, : mask.shape[1]] = mask
    return Padded(tensor, exists, names)


def _packed(
    rows: list[Row], names: tuple[str, ...], size: int, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """One walk's tensor and mask. Each candidate's live rows move up into the dead ones' places."""
    values: np.ndarray = np.zeros((size, len(rows), len(names)), dtype)
    filled = np.zeros(size, int)
    for row in rows:
        matrix: np.ndarray = np.zeros((len(names), size), dtype)
        for name, number in row.numbers.items():
            if np.shape(number) not in ((), (1,), (size,)):
                raise InputError(f"the column {name!r} must give one number for each candidate")
            matrix[names.index(name)] = number
        live = np.broadcast_to(row.is_live, size)
        values[live, filled[live]] = matrix.T[live]
        filled += live
    return values[:, : filled.max()], np.arange(filled.max()) < filled[:, None]

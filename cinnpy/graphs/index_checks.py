"""The check that a Gather's indices lie within its table.

A kernel cannot fail: it reads the nearest cell instead, which keeps it inside its memory. So the
network keeps each tensor of indices until its kernels have run, and then looks at it.
"""

from dataclasses import dataclass
from typing import Any

from cinnpy.errors import InputError


@dataclass(frozen=True)
class IndexCheck:
    """One node's indices, and the extents of the axes that they index."""

    node: str  # As in "the Gather 'embed'".
    tensor: str
    cells: int
    dtype: str
    extents: tuple[int, ...]  # A GatherND has several, and its indices go through them in turn.

    def verify(self, indices: Any) -> None:
        """Raise an InputError if an index is outside its axis. The array is NumPy's or CuPy's."""
        rows = indices.reshape(-1, len(self.extents))
        for axis, extent in enumerate(self.extents):
            for index in (int(rows[:, axis].max()), int(rows[:, axis].min())):
                if not -extent <= index < extent:
                    raise InputError(
                        f"{self.node}: the index {index} is beyond an axis of {extent} cells"
                    )

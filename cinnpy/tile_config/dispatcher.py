"""From a shape to its config, and from an array to its result."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cinnpy.errors import InputError
from cinnpy.measure import Kernel
from cinnpy.targets import Target, get_target
from cinnpy.tile_config.buckets import AXES, UNBOUNDED, bucket
from cinnpy.tile_config.configs import Config, heuristic
from cinnpy.tile_config.paddle import load_configs
from cinnpy.tile_config.sketches import Program, candidate_for, instantiate
from cinnpy.tile_config.store import Entry, Store

POLICIES = ("default", "search", "optimal", "hybrid")


def choose(
    store: Store,
    rows: int,
    cols: int,
    target: Target,
    dynamic: Sequence[str] = AXES,
    policy: str = "hybrid",
    config: Config | None = None,
) -> Entry:
    """The policy "default" is the heuristic, and "search" the one `config` that is being tried.

    "hybrid" is the stored config, or the heuristic where there is none. So is "optimal", which
    expects the store to cover every shape and warns where it does not.
    """
    if policy not in POLICIES or (policy == "search") != (config is not None):
        raise InputError(
            f"the policy must be one of {', '.join(POLICIES)}; search, and only it, takes a config"
        )
    if min(rows, cols) < 1:
        raise InputError(f"a shape needs at least one row and column, not {rows} x {cols}")
    if policy in ("optimal", "hybrid") and (stored := store.lookup(rows, cols)):
        return stored
    if policy == "optimal":
        warnings.warn(
            f"no stored bucket holds {rows} x {cols}, so it gets the heuristic", stacklevel=2
        )
    everything = bucket((1, UNBOUNDED), (1, UNBOUNDED), dynamic)
    return Entry(
        "search" if config else "heuristic",
        everything,
        config or heuristic(rows, cols, dynamic, target),
    )


class Dispatcher:
    """A program for any shape, with each bucket's stored config.

    Call it like the kernel. Each bucket is compiled once, at its first call.
    """

    def __init__(
        self,
        program: Program,
        store: Store | str | Path | None = None,
        target: Target | str = "cpu",
        *,
        dynamic: Sequence[str] = AXES,
        policy: str = "hybrid",
        config: Config | None = None,
    ) -> None:
        self.program, self.target, self.policy, self.config = (
            program,
            get_target(target),
            policy,
            config,
        )
        self.dynamic = tuple(
            name for name, d in zip(AXES, bucket((1, 1), (1, 1), dynamic), strict=True) if d.dynamic
        )
        given = (
            store if isinstance(store, Store) else Store() if store is None else load_configs(store)
        )
        fitting = [
            e
            for e in given.entries
            if [d.kind for d in e.bucket] == ["S", "R"] and e.dynamic == self.dynamic
        ]
        self.store = Store([entry for entry in fitting if entry.is_for(self.target)])
        if given.entries and not self.store.entries:
            warnings.warn(
                f"the store has nothing for {self.target.key} with dynamic {self.dynamic}",
                stacklevel=2,
            )
        self.kernels: dict[tuple, Kernel] = {}

    def kernel_for(self, rows: int, cols: int) -> Kernel:
        """The kernel that serves this shape."""
        entry = choose(self.store, rows, cols, self.target, self.dynamic, self.policy, self.config)
        static = [size for size, d in zip((rows, cols), entry.bucket, strict=True) if not d.dynamic]
        if (key := (entry.bucket, *entry.config.items(), *static)) not in self.kernels:
            work = instantiate(self.program, entry.bucket, rows, cols)
            self.kernels[key] = Kernel(candidate_for(work, self.target, entry.config))
        return self.kernels[key]

    def __call__(self, x: Any, *others: Any) -> Any:
        if len(getattr(x, "shape", ())) != 2:
            raise InputError(
                "the first argument must be an array of rows x cols, "
                f"not of shape {getattr(x, 'shape', None)}"
            )
        return self.kernel_for(*x.shape)(x, *others)

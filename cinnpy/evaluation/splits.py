"""Folds. A workload's records always stay together, on every device."""

import re
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.files import OPENERS, read_document

TRAINING_ONLY = -1


def assign_folds(data: Dataset, folds: int | str | Path = 5) -> np.ndarray:
    """Each record's fold: dealt out by workload key, or as a file of logs and folds says."""
    if isinstance(folds, int):
        keys, numbers = np.unique(data.workloads, return_inverse=True)
        if min(folds, len(keys)) < 2:
            raise InputError(
                "holding workloads out needs 2 folds and 2 workloads; "
                f"there are {folds} and {len(keys)}"
            )
        return numbers % folds
    listed, sources = _read_folds(folds), data.column("source")
    fold_of_source = {source: _fold_of(source, listed, folds) for source in set(sources)}
    given = pd.Series([fold_of_source[source] for source in sources]).replace(TRAINING_ONLY, np.nan)
    by_workload = given.groupby(data.workloads)
    if (torn := by_workload.transform("nunique") > 1).any():
        raise InputError(
            f"{folds} puts {data.candidates[int(torn.argmax())].template.name} in two folds"
        )
    if given.isna().all():
        raise InputError(
            f"{folds} names none of the files that the records came from, such as {sources[0]!r}"
        )
    return by_workload.transform("max").fillna(TRAINING_ONLY).to_numpy(int)


def _read_folds(path: str | Path) -> dict[tuple[str, ...], int]:
    """Lines of a log's path and its fold, parted by a tab or a comma, under a header."""
    try:
        lines = read_document(path).decode("utf-8-sig").splitlines()
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    listed: dict[tuple[str, ...], int] = {}
    for number, line in enumerate(lines, 1):
        if found := re.fullmatch(
            r'\s*"?([^\t]+?)"?\s*[\t,; ]\s*"?([0-9]{1,6})(?:\.0+)?"?[\s,;]*', line
        ):
            if listed.setdefault(_parts(found[1]), int(found[2])) != int(found[2]):
                raise InputError(f"{path}:{number}: {found[1]} is in two folds")
        elif line.strip(" \t,;") and (listed or re.search(r"\.(log|json)", line)):
            raise InputError(
                f"{path}:{number}: expected a file's path and then its fold, a number from 0 up"
            )
    return listed


def _parts(path: str) -> tuple[str, ...]:
    pure = PurePosixPath(path.replace("\\", "/"))
    return (pure.with_suffix("") if pure.suffix in OPENERS else pure).parts[::-1]


def _fold_of(source: str, listed: dict[tuple[str, ...], int], path: str | Path) -> int:
    """One path must end with the other, since they may start from different folders."""
    own = _parts(source)
    folds = {
        fold for parts, fold in listed.items() if own and parts[: len(own)] == own[: len(parts)]
    }
    if len(folds) > 1:
        raise InputError(f"{source} matches files in different folds of {path}")
    return folds.pop() if folds else TRAINING_ONLY

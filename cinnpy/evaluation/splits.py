"""Which records are held out together, and in what order records were measured."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from cinnpy.data import Dataset
from cinnpy.data.named import shipped_folder
from cinnpy.errors import InputError
from cinnpy.evaluation.metrics import COLD_RECORDS
from cinnpy.files import COMPRESSORS
from cinnpy.models.novelty import device_of, operator_kind
from cinnpy.space import Sketch
from cinnpy.space.template import Template, row_keys
from cinnpy.tabular.reader import Row, UserTable, read_table

Folds = int | str | Path | Sequence[int] | np.ndarray

TRAINING_ONLY = -1
HOLD_OUTS = ("workload", "family", "kernel", "operator", "device")
LOG_COLUMNS = ("file", "path", "log", "source")  # What a folds file may call its logs.
LOG_NAME = re.compile(r"\.(log|json)")
NUMBER = re.compile(r"(?<![a-wyzA-Z_0-9])[0-9]+")  # In m=8 and 8x16, and not in conv2d or float16.


def rows_by_task(data: Dataset) -> dict[str, np.ndarray]:
    """Return the positions of each task's records, with the tasks in the order of their keys."""
    return dict(sorted(pd.Series(data.tasks).groupby(data.tasks).indices.items()))


def measuring_order(data: Dataset) -> np.ndarray:
    """Return the records' positions in the order of their measuring, however they are shuffled."""
    keys = {"task": data.tasks}
    keys |= {name: data.column(name) for name in ("source", "line", "trial", "run")}
    keys["knobs"] = row_keys(data.candidates.values)  # For records that say nothing of that.
    return pd.DataFrame(keys).sort_values(list(keys), kind="stable").index.to_numpy()


def cold_records(data: Dataset) -> np.ndarray:
    """Return a mask of each task's first 64 records that no model chose.

    Our own records say whether they were drawn at random. A log does not, but begins so.
    """
    order = measuring_order(data)
    tasks = data.tasks[order]
    drawn = pd.Series(data.column("origin")[order] == "random")
    eligible = drawn | ~drawn.groupby(tasks).transform("any")
    cold = np.zeros(len(data), bool)
    cold[order] = eligible & (eligible.groupby(tasks).cumsum() <= COLD_RECORDS)
    return cold


def groups_of(data: Dataset, kind: str) -> np.ndarray:
    """Return each record's workload, family of shapes, kernel, operator or device, as text."""
    if kind not in HOLD_OUTS:
        raise InputError(f"hold out by {', '.join(HOLD_OUTS)}, and not by {kind!r}")
    if kind == "workload":
        return data.workloads
    if kind in ("kernel", "device"):
        label = _kernel_of if kind == "kernel" else device_of
        return np.array(list(map(label, data.candidates.templates)), object)[data.candidates.which]
    if kind == "family":
        # One workload may go by two names, and must still be in one family.
        names = data.to_frame()["workload"].astype(str).groupby(data.workloads).transform("min")
        return names.map(families(sorted(set(names)))).to_numpy(object)
    return data.to_frame()[kind].to_numpy(object)


def _kernel_of(template: Template) -> str:
    """Return a program's kind of operator, or a table's name up to its first colon."""
    # A program's name would not do, since "matmul", "linear" and "Gemm" are one kernel.
    if isinstance(template, Sketch):
        return operator_kind(template.workload)
    return template.name.partition(":")[0]


def families(names: list[str]) -> dict[str, str]:
    """Map each workload's name to that of the first in its family.

    Two workloads are siblings if they are written alike but for one number, or for their type.
    The number may stand in several places, as a square image's side does. A family is all that
    siblings link: m=512,n=64 is a sibling of m=1024,n=64, which is one of m=1024,n=32.
    """
    plain = [re.sub(r",?dtype=\w+", "", name) for name in names]
    forms = [NUMBER.sub("#", name) for name in plain]
    numbers = [NUMBER.findall(name) for name in plain]
    siblings = np.zeros((len(names), len(names)), bool)
    for a, b in zip(*np.triu_indices(len(names)), strict=True):
        if forms[a] == forms[b]:
            changes = {(x, y) for x, y in zip(numbers[a], numbers[b], strict=True) if x != y}
            siblings[a, b] = len(changes) <= 1
    family = connected_components(siblings, directed=False)[1]
    return dict(pd.Series(names, names).groupby(family).transform("first"))


def assign_folds(data: Dataset, folds: Folds = 5, hold_out: str = "workload") -> np.ndarray:
    """Return each record's fold, or TRAINING_ONLY.

    `folds` is their number, a file of logs and folds, "roller" for the file that ships, or each
    record's fold. Each operator or device is a fold of its own.
    """
    groups = groups_of(data, hold_out)
    if isinstance(folds, str) and folds.isdigit() and not Path(folds).exists():
        folds = int(folds)
    if isinstance(folds, int | np.integer):
        return _dealt(data, groups, int(folds), hold_out)
    if hold_out not in ("workload", "family"):
        raise InputError(f"each {hold_out} is a fold of its own, so give no folds with it")
    fold = _listed(data, folds) if isinstance(folds, str | Path) else _checked(data, folds)
    if hold_out == "family":  # Siblings move to the highest of their folds.
        return pd.Series(fold).groupby(groups).transform("max").to_numpy()
    return fold


def _dealt(data: Dataset, groups: np.ndarray, folds: int, hold_out: str) -> np.ndarray:
    names, numbers = np.unique(groups, return_inverse=True)
    if folds < 2:
        raise InputError(f"holding workloads out needs 2 folds, and not {folds}")
    if len(names) < 2:
        raise InputError(
            f"holding out by {hold_out} needs 2 of them, and this data has {len(names)}"
        )
    if hold_out == "workload":
        return numbers % folds
    if hold_out != "family":
        return numbers
    # Families differ in size, so the largest goes first, each into the emptiest fold.
    sizes = pd.Series(data.workloads).groupby(numbers).nunique()
    fold_of_family, filled = np.zeros(len(names), int), np.zeros(folds, int)
    for family, size in sizes.sort_values(ascending=False, kind="stable").items():
        fold_of_family[family] = emptiest = filled.argmin()
        filled[emptiest] += size
    return fold_of_family[numbers]


def _checked(data: Dataset, folds: Sequence[int] | np.ndarray) -> np.ndarray:
    fold = np.asarray(folds)
    if fold.shape != (len(data),):
        raise InputError(f"folds must give one fold for each of the {len(data)} records")
    if pd.isna(fold).any():
        raise InputError(f"a record has no fold; write {TRAINING_ONLY} for training only")
    return fold


def _listed(data: Dataset, folds: str | Path) -> np.ndarray:
    shipped = shipped_folder() / f"{folds}-folds.tsv"
    if not Path(folds).exists() and shipped.exists():
        folds = shipped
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
    """Return each log's fold, by the parts of its path."""
    table = read_table(path, lambda name: name == "fold")
    listed: dict[tuple[str, ...], int] = {}
    for row, log, cell in _by_name(table) if table.header else _by_position(table):
        fold = table.whole_number(row, cell)
        if not log or fold is None or not 0 <= fold < 2**31:
            raise table.error(row, "expected a file's path and its fold, a number from 0 up")
        if listed.setdefault(_parts(str(log)), fold) != fold:
            raise table.error(row, f"{log} is in two folds")
    table.warn_of_skipped()
    return listed


def _by_name(table: UserTable) -> Iterator[tuple[Row, str, object]]:
    """Yield each row with its log and its fold, from the columns that the header names."""
    folds = table.places(lambda name: name == "fold")
    logs = table.places(lambda name: name in LOG_COLUMNS)
    logs = logs or table.places(lambda name: name not in ("fold", ""))
    if (len(logs), len(folds)) != (1, 1):
        raise InputError(f"{table.path} needs one column called file, and one called fold")
    for row in table.rows:
        yield row, table.cell(row, logs[0]), table.cell(row, folds[0])


def _by_position(table: UserTable) -> Iterator[tuple[Row, str, object]]:
    """Yield each row with its log and its fold, which is last. Titles may stand above the rows."""
    has_begun = False
    for row in table.rows:
        *pieces, fold = row.filled
        has_begun = has_begun or fold.isdigit() or bool(LOG_NAME.search(" ".join(row.cells)))
        if not has_begun:
            continue
        # A path may hold spaces or commas, but it does not go on after its suffix.
        if any(LOG_NAME.search(piece) for piece in pieces[:-1]):
            raise table.error(row, "with more than two columns, call one file and one fold")
        yield row, table.delimiter.join(pieces), fold


def _parts(path: str) -> tuple[str, ...]:
    pure = PurePosixPath(unicodedata.normalize("NFKC", path).replace("\\", "/"))  # As cells are.
    return (pure.with_suffix("") if pure.suffix in COMPRESSORS else pure).parts[::-1]


def _fold_of(source: str, listed: dict[tuple[str, ...], int], path: str | Path) -> int:
    """Return a source's fold. One path must end with the other, as their roots may differ."""
    own = _parts(source)
    folds = {
        fold for parts, fold in listed.items() if own and parts[: len(own)] == own[: len(parts)]
    }
    if len(folds) > 1:
        raise InputError(f"{source} matches files in different folds of {path}")
    return folds.pop() if folds else TRAINING_ONLY

"""Opens saved results, and sets the rows of several side by side."""

from collections import Counter
from pathlib import Path
from typing import Any

from cinnpy.errors import InputError
from cinnpy.evaluation.replay_result import Replay
from cinnpy.evaluation.result_files import read_result
from cinnpy.evaluation.scorecard import RANDOM, Scorecard
from cinnpy.files import cause_of
from cinnpy.ir.serial import unique_name

KINDS: dict[str, Any] = {"replay": Replay, "evaluation": Scorecard}


def load_result(*paths: str | Path) -> Replay | Scorecard:
    """Open what a `Replay` or an `Evaluation` saved. Several files become one result.

    They must be of the same measurements and tasks. Rows that share a name get their file's too,
    and if the files held different things out, the rows say what.
    """
    if not paths or not all(isinstance(path, str | Path) for path in paths):
        raise InputError("load_result takes one or more files, each as an argument of its own")
    results = [_load(path) for path in paths]
    first = results[0]
    for path, other in zip(paths, results, strict=True):
        if type(other) is not type(first):
            raise InputError(f"of {paths[0]} and {path}, one is a replay and one an evaluation")
        if _identity(other) != _identity(first):
            raise InputError(
                f"{paths[0]} and {path} are of different data, so their rows do not compare: "
                f"{_data_of(first)}, and {_data_of(other)}"
            )
    if len(results) == 1:
        return first
    methods = {each.about["hold_out"] for each in results}
    counts = Counter(row for each in results for row in each.rows)
    parts, taken = [], [RANDOM]
    for path, each in zip(paths, results, strict=True):
        names = {}
        for row in (row for row in each.rows if row != RANDOM):
            notes = [Path(path).name.partition(".")[0]] if counts[row] > 1 else []
            if len(methods) > 1 and each.about["hold_out"]:
                notes.append(f"{each.about['hold_out']} unseen")
            names[row] = unique_name(f"{row} ({', '.join(notes)})" if notes else row, taken)
            taken.append(names[row])
        parts.append((each, names))
    if len(taken) == 1:
        return first
    # What the files differ in is not said of the whole.
    about = {
        name: value if all(each.about.get(name) == value for each in results) else None
        for name, value in first.about.items()
    }
    files = [{"file": Path(p).name, **each.about} for p, each in zip(paths, results, strict=True)]
    caveats = dict.fromkeys(each.about.get("caveat") for each in results)
    about |= {
        "data": first.about["data"],
        "files": files,
        "caveat": "; ".join(filter(None, caveats)),
    }
    return type(first).joined(parts, about)


def _load(path: str | Path) -> Any:
    content = read_result(path)
    try:
        result = KINDS[content["kind"]].from_saved(content)
        _ = repr(result), _identity(result), _data_of(result), dict(result.about["versions"])
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        StopIteration,
        TypeError,
        ValueError,
    ) as e:
        raise InputError(f"{path} is a damaged result: {cause_of(e)}") from None
    return result


def _identity(result: Any) -> tuple[str, list[str]]:
    tasks = result.tasks if isinstance(result, Replay) else result.tasks.index
    return result.about["data"]["digest"], sorted(tasks)


def _data_of(result: Any) -> str:
    data = result.about["data"]
    name = data["suite"] or f"{data['records']} records"
    return f"{len(result.tasks)} tasks of {name} with the digest {data['digest']}"

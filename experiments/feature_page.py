"""Write docs/features.md from the features' own definitions."""

from pathlib import Path

import pandas as pd

import cinnpy

PAGE = Path(__file__).parents[1] / "docs" / "features.md"
OPENING = """\
# Features

| Set | Features |
|---|---|
| `cinn` | CINN's 42, in its order. They count unit loops and dead guards too |
| `hardware` | What the program asks of the target, with what the compiler removes masked out |
| `full` | Both |
| `knobs` | A table's own columns |
| `library` | Of [a library's calls](pytorch.md#the-librarys-times): the last four groups |

Each comes from the IR and the target's data alone, and a name never changes its meaning. One that a
kind of target lacks is 0 there. A program with several kernels is described by the one that is
estimated to be slowest; `kernels`, the three totals of traffic and the estimated time cover all.
A dynamic extent counts as the geometric mean of its range.

"Work" is arithmetic instructions on data, with a multiply-add as one: those of one thread on a GPU,
and of the whole kernel, in vectors, on a CPU. A mean is weighted by work or by traffic.
On a CPU, a mean also counts each store as one unit of work.

`python -m experiments.feature_page` writes this page.
"""


def page():
    lines = [OPENING]
    of_calls = cinnpy.describe_features("library")
    of_calls["group"] = "library: " + of_calls["group"]
    every = pd.concat([cinnpy.describe_features("full"), of_calls])
    for group, rows in every.groupby("group", sort=False):
        lines += [f"## {group}\n", "| Name | Unit | Definition |", "|---|---|---|"]
        lines += [
            f"| `{name}` | {row.unit} | {row.definition} |" for name, row in rows.iterrows()
        ] + [""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())

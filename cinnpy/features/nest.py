"""A candidate's loop nest as the visitor sees it, with each loop's record beside it."""

import html
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cinnpy.errors import InputError
from cinnpy.features.walk import LoopRecord, Walk
from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import find
from cinnpy.space import Candidate, Candidates

# CINN's counts, gathered by the start of their names. The empty start takes what is left.
COLUMNS = {
    "float": "float_",
    "int": "int_",
    "reads": "mem_read",
    "writes": "mem_write",
    "other": "",
}
MONOSPACE = "font:12px/1.4 monospace;white-space:pre;text-align:left"


@dataclass
class Line:
    """A kernel, a loop or a statement. Only a loop has a binding, a length and counts."""

    depth: int
    text: str
    binding: str = ""
    length: int | None = None
    counts: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, repr=False)
class LoopNest:
    """A loop nest to look at, in a terminal or in a notebook.

    A loop's counts are of the operations in one run of its body, without its inner loops'.
    """

    title: str
    lines: list[Line]

    def to_frame(self) -> pd.DataFrame:
        """Return a row of text for each line."""
        rows = [
            {"loop": "  " * line.depth + line.text, "binding": line.binding}
            | {"length": "" if line.length is None else str(line.length)}
            | {name: f"{line.counts[name]:.0f}" if line.counts[name] else "" for name in COLUMNS}
            for line in self.lines
        ]
        return pd.DataFrame(rows)

    def compact(self) -> str:
        """Return narrow text with no columns, in which a line changes only if its loop does."""
        return "\n".join(map(_compact, self.lines))

    def __repr__(self) -> str:
        frame = self.to_frame()
        rows = [list(frame), *frame.to_numpy()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligns = [str.ljust, str.ljust, *[str.rjust] * (len(widths) - 2)]
        cells = (zip(aligns, row, widths, strict=True) for row in rows)
        lines = ("  ".join(align(cell, width) for align, cell, width in row) for row in cells)
        return "\n".join([self.title, *map(str.rstrip, lines)])

    def _repr_html_(self) -> str:
        frame, rows = self.to_frame(), []
        for line, cells in zip(self.lines, frame.to_numpy(), strict=True):
            look = "opacity:.65" if line.length is None else ""
            if line.binding in (*ir.GPU_AXES, "parallel"):
                look = "font-weight:bold;color:#1f77b4"
            rows.append(f'<tr style="{look}">{_cells("td", cells)}</tr>')
        caption = f"<caption>{html.escape(self.title)}</caption>"
        return f"<table>{caption}<tr>{_cells('th', list(frame))}</tr>{''.join(rows)}</table>"


def _compact(line: Line) -> str:
    text = " " * line.depth + line.text
    if line.length is None:
        return text
    counts = ", ".join(f"{line.counts[name]:.0f} {name}" for name in COLUMNS if line.counts[name])
    return f"{text} in {line.binding or 'range'}({line.length})" + (f"  # {counts}" * bool(counts))


def _cells(tag: str, texts: list[str]) -> str:
    style = f"{MONOSPACE};padding:1px 8px"
    sides = ["left", "left", *["right"] * len(texts)]
    return "".join(
        f'<{tag} style="{style};text-align:{side}">{html.escape(text)}</{tag}>'
        for text, side in zip(texts, sides, strict=False)
    )


def loop_nest(candidate: Candidate) -> LoopNest:
    """Return the candidate's loops, each with its length, its binding and its counts of operations.

    A loop of one iteration is left out, and its counts go to the loop around it.

    >>> from cinnpy import search_space
    >>> nest = loop_nest(search_space("relu:shape=65536", "h100").sample(1, seed=0)[0])
    >>> "threadIdx.x" in repr(nest)
    True
    """
    if not isinstance(candidate, Candidate):
        raise InputError(f"loop_nest takes a Candidate, and not a {type(candidate).__name__}")
    walk = Walk(candidate.sketch, Candidates.of(candidate.description).values)
    lines = []
    for kernel in walk.kernels:
        head = Line(0, f"kernel {kernel.kernel.name}")
        lines += [head, *_lines(kernel.kernel.body, iter(kernel.loops), head)]
    return LoopNest(repr(candidate)[1:-1].partition(": ")[0], lines)


def _lines(stmt: ir.Stmt, records: Iterator[LoopRecord], outer: Line) -> Iterator[Line]:
    """Yield a statement's lines. The walk met the loops in this same order."""
    depth, inner = outer.depth + 1, list[ir.Stmt]()
    match stmt:
        case ir.For():
            record, inner = next(records), [stmt.body]
            if (length := int(_number(record.length))) != 1:
                outer = Line(depth, f"for {record.name}", _binding(record), length)
                yield outer
            for name, count in record.counts.items():
                column = next(each for each, start in COLUMNS.items() if name.startswith(start))
                outer.counts[column] += round(_number(count))
        case ir.Store(target, value):
            read = dict.fromkeys(load.buffer for load in find(value, ir.Load))
            yield Line(depth, f"{target.buffer} <- {', '.join(read) or 'a constant'}")
        case ir.Barrier():
            yield Line(depth, "barrier")
        case ir.AllReduce(op, target):
            yield Line(depth, f"{target.buffer} <- the {op} across threads")
        case ir.Intrinsic(name, body):
            outer, inner = Line(depth, f"as one {name}"), [body]
            yield outer
        case ir.If(_, then, otherwise):
            inner = [then, otherwise]
        case ir.Pipeline(_, fill, use):
            inner = [fill, use]
        case ir.Seq(statements):
            inner = list(statements)
        case ir.Let() | ir.Allocate():
            inner = [stmt.body]
    for each in inner:
        yield from _lines(each, records, outer)


def _binding(record: LoopRecord) -> str:
    if record.kind == "serial":
        return "unroll" if _number(record.unrolled) else ""
    return record.kind


def _number(column: object) -> float:
    return float(np.ravel(np.asarray(column))[0])

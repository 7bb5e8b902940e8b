"""Writes docs/api.md from the public names' docstrings."""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import cinnpy

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
OPENING = """\
# API reference

`python -m experiments.api_page` writes this page from the docstrings. The tests run its examples.
"""
TOPICS = {
    "Workloads": ("workloads", "ir"),
    "Targets, schedules and spaces": ("targets", "schedule", "space"),
    "Features and models": ("features", "models", "neural"),
    "Measuring": ("measure",),
    "Data": ("data",),
    "Other tools": ("bridges",),
    "Tuning": ("search", "tuning"),
    "Networks": ("graphs",),
    "Evaluation and reports": ("evaluation", "report"),
    "Errors": ("errors",),
    "cinnpy.plots": ("plots",),
    "cinnpy.tile_config": ("tile_config",),
}


def public():
    """Each public class and function, by name."""
    modules = (cinnpy, cinnpy.plots, cinnpy.tile_config)
    things = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    return {name: thing for name, thing in things.items() if callable(thing)}


def members(kind):
    """A class's public methods and properties that have a docstring."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("cinnpy") and base.__name__ not in ("Expr", "Value"):
            for name, member in vars(base).items():
                is_code = isinstance(
                    member, property | cached_property | staticmethod | classmethod
                )
                if name[0] != "_" and (is_code or inspect.isfunction(member)):
                    found[name] = getattr(kind, name)
    return found


def signature(thing):
    """Without the annotations, which an editor shows."""
    if not callable(thing) or getattr(thing, "_is_protocol", False) or _is_error(thing):
        return ""
    parameters = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(thing).parameters.values()
        if p.name != "self"
    ]
    text = str(inspect.Signature(parameters))
    return re.sub(r"<function [^=]*?>(?=[,)])|<factory>", "...", text)


def _is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, Exception)


def prose(thing):
    """A docstring as Markdown: `name: meaning` lines become a list, and examples a block."""
    paragraphs = []
    for paragraph in inspect.getdoc(thing).split("\n\n"):
        if paragraph.startswith(">>>"):
            paragraph = f"```text\n{paragraph}\n```"
        elif re.match(r"[\w, ]+: ", paragraph) and paragraphs:
            paragraph = re.sub(r"(?m)^(\w[\w, ]*): ", r"- `\1`: ", paragraph)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def entry(name, thing):
    call = textwrap.fill(name + signature(thing), 96, subsequent_indent="    ")
    parts = [f"### {name.rpartition('.')[2]}", f"```text\n{call}\n```", prose(thing)]
    rows = [
        f"| `{member}{signature(each)}` | {inspect.getdoc(each).splitlines()[0]} |"
        for member, each in (members(thing) if inspect.isclass(thing) else {}).items()
    ]
    if rows:
        parts.append("\n".join(["| Member | What it is |", "|---|---|", *rows]))
    return "\n\n".join(parts)


def page():
    sections = [OPENING.rstrip()]
    topic_of = {package: title for title, packages in TOPICS.items() for package in packages}
    for title in TOPICS:
        own = {n: t for n, t in public().items() if topic_of[t.__module__.split(".")[1]] == title}
        sections += [f"## {title}", *(entry(n, own[n]) for n in sorted(own, key=str.lower))]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())

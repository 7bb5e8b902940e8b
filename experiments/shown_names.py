"""Print the public names that the manual, its examples and the notebooks show.

At a release, the output goes to tests/fixtures/shown/COMMIT.txt, to which a test holds later code.
The generated API page does not count, since it lists every name.
"""

import inspect
import json
import re
from pathlib import Path

import typer

from cinnpy.cli import app
from experiments import api_page

ROOT = api_page.PAGE.parents[1]


def existing_names():
    """Return every public function, class, method, command and option, as a user would write it."""
    names = []
    for name, thing in api_page.public().items():
        members = api_page.members(thing) if inspect.isclass(thing) else ()
        names += [name, *(f"{name}.{member}" for member in members)]

    def add_command(words, command):
        flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
        names.extend([words, *(f"{words} {flag}" for flag in flags if flag.startswith("-"))])
        for word, inner in getattr(command, "commands", {}).items():
            add_command(f"{words} {word}", inner)

    add_command("cinnpy", typer.main.get_command(app))
    return names


def last_word(name):
    return re.split(r"[. ]", name)[-1]


def shown_code():
    """Return all the code that users read: blocks and spans of the pages, examples and cells."""
    pages = [ROOT / "README.md", *(p for p in (ROOT / "docs").glob("*.md") if p != api_page.PAGE)]
    code = [x for page in pages for x in re.findall(r"(?s)```.*?```|`[^`]+`", page.read_text())]
    code += map(Path.read_text, (ROOT / "docs" / "examples").glob("*.py"))
    for notebook in (ROOT / "notebooks").glob("*.ipynb"):
        cells = json.loads(notebook.read_text())["cells"]
        code += ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return "\n".join(code)


def main():
    words = set(re.findall(r"(?<!\w)-[\w-]+|\w[\w-]*", shown_code()))
    print("\n".join(name for name in existing_names() if last_word(name) in words))


if __name__ == "__main__":
    main()

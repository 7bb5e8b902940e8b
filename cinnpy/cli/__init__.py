"""The command line: thin commands over the public functions."""

import sys
import warnings

import typer

from cinnpy.cli import data, evaluating, learning, networks, tiles, tuning
from cinnpy.cli.common import note
from cinnpy.errors import CinnpyError

app = typer.Typer(
    help="Learned cost models for tensor programs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    tuning.tune, networks.estimate, tuning.collect, data.datasets, data.features, learning.train,
    learning.predict, evaluating.evaluate, evaluating.replay, learning.explain, evaluating.report,
):  # fmt: skip
    app.command()(command)
app.add_typer(data.importers, name="import")
app.add_typer(tiles.app, name="tile-config")


def main(arguments: list[str] | None = None) -> None:
    """A user's mistake gets one message and no traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
        try:
            app(arguments, prog_name="cinnpy")
        except (CinnpyError, OSError, MemoryError) as error:
            note(f"error: {error or 'out of memory'}")
            sys.exit(1)

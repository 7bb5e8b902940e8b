"""Rebuild the public datasets that ship in datasets/, from their publishers' files."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import cinnpy
from cinnpy.bridges.downloads import PUBLIC, download, with_source
from cinnpy.data.named import shipped
from experiments.common import ship

TILES = "tensor-core-tiles"
TILE_DEVICES = {"triton-moe": "h100", "cutlass": "a100-80gb"}


def tile_dataset(table):
    """From both logs as one table, with the columns that `import_table` reads, and `source`."""
    parts = []
    for source, rows in pd.read_csv(table).groupby("source", sort=False):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "tiles.csv")
            rows.drop(columns=["source", "tokens"]).to_csv(file, index=False)
            imported = cinnpy.import_table(file, device=TILE_DEVICES[source])
        if imported.skipped:
            raise SystemExit(f"{source} does not import whole: {imported.skipped[0]}")
        parts.append(with_source(imported.dataset, f"{TILES}/{source}"))
    return cinnpy.Dataset.concat(parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mirror", help="a folder or a server that stands in for GitHub")
    parser.add_argument("--tiles", type=Path, help=f"rebuild only {TILES}, from this table")
    parser.add_argument("names", nargs="*", help="by default, all that can be downloaded")
    options = parser.parse_args()
    if options.tiles:
        ship(tile_dataset(options.tiles), TILES)
        return
    for name in options.names or [name for name in shipped() if name in PUBLIC]:
        ship(download(name, options.mirror), name)


if __name__ == "__main__":
    main()

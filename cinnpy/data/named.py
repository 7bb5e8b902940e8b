"""The datasets that ship with cinnpy."""

from pathlib import Path

DEFAULT_DATASET = "cpu"


def shipped_folder() -> Path:
    """Return the datasets' folder: inside the package in a wheel, and beside it in a checkout."""
    here = Path(__file__).parent
    return here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "datasets"


def shipped() -> dict[str, Path]:
    """Return the file of each dataset that needs no download, by name."""
    return {file.stem: file for file in sorted(shipped_folder().glob("*.parquet"))}

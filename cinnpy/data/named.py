"""The datasets that ship with cinnpy."""

from pathlib import Path

DEFAULT_DATASET = "cpu"


def shipped_folder() -> Path:
    """A wheel holds the datasets inside the package; a checkout, beside it."""
    here = Path(__file__).parent
    return here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "datasets"


def shipped() -> dict[str, Path]:
    """The file of each dataset that needs no download."""
    return {file.stem: file for file in sorted(shipped_folder().glob("*.parquet"))}

"""The datasets that ship with cinnpy."""

from pathlib import Path
from typing import NamedTuple

DEFAULT_DATASET = "cpu"


class Suite(NamedTuple):
    """A benchmark that results cite. Whenever its measurements change, its version must too."""

    version: int
    digest: str  # Of its measurements.
    companions: tuple[str, ...]  # What its models also learn from, as the pretrained one did.


SUITES = {
    "gpu-spaces": Suite(1, "95c3a57860d9ff0c", ("roller-v100", "mmperf-sm80", "metaschedule-a100")),
    "cpu-spaces": Suite(1, "37b278fbf9318ef5", ("cpu", "cpu-layers", "cpu-convolutions")),
}


def shipped_folder() -> Path:
    """Return the datasets' folder: inside the package in a wheel, and beside it in a checkout."""
    here = Path(__file__).parent
    return here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "datasets"


def shipped() -> dict[str, Path]:
    """Return the file of each dataset that needs no download, by name."""
    return {file.stem: file for file in sorted(shipped_folder().glob("*.parquet"))}

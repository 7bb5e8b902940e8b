"""Datasets by name: those that ship with cinnpy, and public ones that it downloads."""

from pathlib import Path

import pandas as pd

from cinnpy.data.dataset import Dataset
from cinnpy.data.downloads import PUBLIC, cached_file, fetch
from cinnpy.errors import InputError

DEFAULT_DATASET = "cpu"
LISTED_COLUMNS = ["name", "device", "records", "MB", "licence", "credit", "state"]
OWN_CREDIT = {"licence": "Apache-2.0", "credit": "the cinnpy project"}
TILES_CREDIT = {
    "licence": "Apache-2.0, MIT",
    "credit": "IBM (foundation-model-stack/vllm-triton-backend), Microsoft (microsoft/BitBLAS)",
}


def shipped_folder() -> Path:
    """A wheel holds the datasets inside the package; a checkout, beside it."""
    here = Path(__file__).parent
    return here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "datasets"


def shipped() -> dict[str, Path]:
    """The file of each dataset that needs no download."""
    return {file.stem: file for file in sorted(shipped_folder().glob("*.parquet"))}


def load_named(name: str, mirror: str | Path | None = None) -> Dataset:
    """The shipped dataset of that name, or else the public one."""
    if name in shipped():
        return Dataset.load(shipped()[name])
    if name in PUBLIC:
        return fetch(name, mirror)
    known = ", ".join(shipped() | PUBLIC)
    raise InputError(f"{name} is neither a file nor a dataset's name ({known})")


def list_datasets() -> pd.DataFrame:
    """The datasets that `load_dataset` knows by name, with their credit and licences."""
    return pd.DataFrame(map(_listing, shipped() | PUBLIC), columns=LISTED_COLUMNS)


def _listing(name: str) -> dict[str, object]:
    row: dict[str, object] = {"name": name}
    if public := PUBLIC.get(name):
        publisher = public.publisher
        row |= {
            "device": public.device,
            "records": public.records,
            "MB": public.megabytes,
            "licence": publisher.licence,
            "credit": f"{publisher.credit} ({publisher.repository})",
            "state": "cached" if cached_file(name).exists() else "download",
        }
    else:
        data = load_named(name)
        devices = {template.device for template in data.candidates.templates}
        row |= {
            "device": ", ".join(sorted(devices)),
            "records": len(data),
        }
        row |= TILES_CREDIT if name == "tensor-core-tiles" else OWN_CREDIT
    if file := shipped().get(name):
        row |= {"MB": round(file.stat().st_size / 1e6, 1), "state": "shipped"}
    return row

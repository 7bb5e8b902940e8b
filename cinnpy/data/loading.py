"""Loads a dataset from whatever a command accepts as DATA: a name, a file or a folder."""

from collections.abc import Iterable
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from cinnpy.data.database import SQLITE_SIGNATURE, Database
from cinnpy.data.dataset import DATASET_FILE, Dataset
from cinnpy.data.named import shipped
from cinnpy.errors import InputError
from cinnpy.files import start_of

Data = Dataset | str | Path

# Each reader takes a Source and returns its dataset, or None to pass it on to the next. Several
# formats are JSON, so the strictest come first. Readers are built on this package, so they are
# named here and imported on use. One that is slow to import has bytes that a file's start must
# hold for it to be tried.
READERS = {
    "cinnpy.bridges.readers:read_published": b"",
    "cinnpy.tile_config.records:read_tile_store": b"cinnpy_tile_configs",
    "cinnpy.bridges.readers:read_kernel_tuner": b"",
    "cinnpy.bridges.readers:read_tvm": b"",
    "cinnpy.bridges.readers:read_knob_table": b"",
}


class Source(NamedTuple):
    """The arguments of `load_dataset`, as a reader gets them."""

    name: str  # A path, or a dataset's name.
    device: str | None
    mirror: str | Path | None

    @property
    def path(self) -> Path:
        return Path(self.name)

    @property
    def is_empty(self) -> bool:
        return self.path.is_file() and not self.path.stat().st_size


def load_dataset(
    data: Data | Iterable[Data], device: str | None = None, mirror: str | Path | None = None
) -> Dataset:
    """Return the records of a named dataset, of a file or a folder, or of several of those.

    It reads cinnpy's datasets, tuning databases and tile-config stores, and the other tuners' files
    that the `import_` functions read. `device` is what measured those, where they do not say.
    `mirror` is a folder or a server that stands in for a download.
    """
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, str | Path):
        return Dataset.concat(load_dataset(each, device, mirror) for each in data)
    source, path = Source(str(data), device, mirror), Path(data)
    if not path.exists() and source.name in shipped():
        return Dataset.load(shipped()[source.name])
    start = start_of(path)
    if start.startswith(SQLITE_SIGNATURE):
        with Database(path) as database:
            return database.dataset()
    if DATASET_FILE.recognises(path):
        return Dataset.load(path)
    for reader, marker in READERS.items():
        if marker in start and (dataset := resolve_name(reader)(source)) is not None:
            return dataset
    if source.is_empty:
        raise InputError(f"{path} is empty")
    return Dataset.load(path)  # It says what is wrong with the file.

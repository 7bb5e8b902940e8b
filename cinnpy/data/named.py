"""Datasets by name: those that ship with cinnpy, and public ones that it downloads."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import platformdirs

from cinnpy.data.ansor import import_logs
from cinnpy.data.dataset import FORMAT, Dataset
from cinnpy.errors import InputError, SetupError
from cinnpy.files import cause_of, read_document
from cinnpy.targets import GPUS

GITHUB = "https://raw.githubusercontent.com"
HERE = Path(__file__).parent
DEFAULT_DATASET = "cpu"


@dataclass(frozen=True)
class Public:
    device: str
    records: int
    megabytes: int
    licence: str
    credit: str
    repository: str
    commit: str


_ROLLER = (
    "MIT",
    "the Roller artifact, by Microsoft",
    "microsoft/nnfusion",
    "a87b05c80c834db06aaa890d2ed4e364bc62eba4",
)
PUBLIC = {
    "roller-v100": Public("v100", 79_210, 89, *_ROLLER),
    "roller-k80": Public("k80", 80_028, 89, *_ROLLER),
    "roller-mi50": Public("mi50", 75_640, 89, *_ROLLER),
    "mmperf-sm80": Public(
        "a100",
        30_080,
        30,
        "Apache-2.0",
        "the mmperf authors",
        "mmperf/mmperf",
        "4a565662403edb65ba1809a16d29b9b269c43979",
    ),
}


def shipped() -> dict[str, Path]:
    """A wheel holds them inside the package; a checkout, beside it."""
    folders = (HERE.parent.parent / "datasets", HERE / "shipped")
    folder = folders[1] if folders[1].is_dir() else folders[0]
    return {file.stem: file for file in sorted(folder.glob("*.parquet"))}


def list_datasets() -> pd.DataFrame:
    rows = []
    for name, file in shipped().items():
        data = Dataset.load(file)
        device = ", ".join(sorted({template.device for template in data.candidates.templates}))
        size = round(file.stat().st_size / 1e6, 1)
        rows.append((name, device, len(data), size, "Apache-2.0", "the cinnpy project", "shipped"))
    for name, p in PUBLIC.items():
        state = "cached" if _cached(name).exists() else "download"
        rows.append(
            (
                name,
                GPUS[p.device].key,
                p.records,
                p.megabytes,
                p.licence,
                f"{p.credit} ({p.repository})",
                state,
            )
        )
    return pd.DataFrame(
        rows, columns=["name", "device", "records", "MB", "licence", "credit", "state"]
    )


def fetch(name: str, mirror: str | Path | None = None) -> Dataset:
    """`mirror`, or $CINNPY_MIRROR, is a folder or a server that stands in for GitHub."""
    if not (cached := _cached(name)).exists():
        base = str(mirror or os.environ.get("CINNPY_MIRROR") or GITHUB).rstrip("/")
        find = _download if re.match("https?://", base) else _local_copy
        files = {
            _source(name, path): find(name, base, path, digest) for digest, path in registry(name)
        }
        imported = import_logs(files, GPUS[PUBLIC[name].device])
        if imported.skipped:
            raise InputError(f"{name} does not import whole: {imported.skipped[0]}")
        cached.parent.mkdir(parents=True, exist_ok=True)
        imported.dataset.save(cached)
        return imported.dataset
    return Dataset.load(cached)


def registry(name: str) -> list[list[str]]:
    """Each upstream file's SHA-256 and path."""
    return [
        line.split("  ", 1)
        for line in (HERE / "registries" / f"{name}.txt").read_text().splitlines()
    ]


def _cache_folder() -> Path:
    return Path(os.environ.get("CINNPY_CACHE") or platformdirs.user_cache_dir("cinnpy"))


def _cached(name: str) -> Path:
    return _cache_folder() / f"{name}-{PUBLIC[name].commit[:8]}-v{FORMAT}.parquet"


def _source(name: str, path: str) -> str:
    """A short name with no spaces, such as roller-v100/conv/FILE.log."""
    return f"{name}/" + re.sub(r"^(.*/tvm/(ansor/)?|tvm_tuner/)", "", path).replace(" ", "_")


def _download(name: str, base: str, path: str, digest: str) -> Path:
    import pooch

    url, target = (
        f"{base}/{PUBLIC[name].repository}/{PUBLIC[name].commit}/{quote(path)}",
        _cache_folder() / _source(name, path),
    )
    try:
        return Path(pooch.retrieve(url, f"sha256:{digest}", target.name, target.parent))
    except ValueError:
        raise SetupError(f"{url} does not have the expected SHA-256, so it was not used") from None
    except OSError as error:
        raise SetupError(
            f"cannot download {name} from {base} ({type(error).__name__}: "
            f"{cause_of(error)[:80]}). Connect to the "
            f"network, or get its logs from github.com/{PUBLIC[name].repository} "
            f"at {PUBLIC[name].commit[:8]} "
            "and set CINNPY_MIRROR to the folder that holds them"
        ) from None


def _local_copy(name: str, folder: str, path: str, digest: str) -> Path:
    """In a clone of the repository, or under the short names; plain or compressed."""
    source = _source(name, path)
    places = [
        Path(folder, stem + end)
        for stem in (path, source, source.partition("/")[2])
        for end in ("", ".xz", ".gz")
    ]
    file = next((place for place in places if place.is_file()), None)
    if file is None:
        raise InputError(f"{folder} holds neither {path} nor {source}")
    if hashlib.sha256(read_document(file)).hexdigest() != digest:
        raise InputError(f"{file} does not have the SHA-256 of the published file")
    return file

"""Other people's published measurements: where they are, and how to fetch and import them."""

import hashlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa

from cinnpy.bridges.tables.kernel_tuner import import_kernel_tuner
from cinnpy.bridges.tvm.ansor import import_logs
from cinnpy.bridges.tvm.metaschedule.databases import import_databases
from cinnpy.cache import cache_folder
from cinnpy.data.dataset import FORMAT, SCHEMA, Dataset
from cinnpy.errors import InputError, SetupError
from cinnpy.files import COMPRESSORS, cause_of, read_document
from cinnpy.targets import get_target

GITHUB = "https://raw.githubusercontent.com"
REGISTRIES = Path(__file__).parent / "registries"
ANSOR, KERNEL_TUNER, METASCHEDULE = "ansor", "kernel-tuner", "metaschedule"
RETRIES = 3  # After 1, 2 and 3 seconds.
RATE_LIMITED = (403, 429)  # GitHub answers too many requests with either status.


@dataclass(frozen=True)
class Publisher:
    """Who measured a dataset, and the commit on GitHub that holds it."""

    credit: str
    licence: str
    repository: str
    commit: str
    format: str = ANSOR


@dataclass(frozen=True)
class Public:
    """One published dataset. Its files are listed in registries/NAME.txt."""

    publisher: Publisher
    device: str
    records: int
    megabytes: int  # Of the download.


ROLLER = Publisher(
    "the Roller artifact, by Microsoft",
    "MIT",
    "microsoft/nnfusion",
    "a87b05c80c834db06aaa890d2ed4e364bc62eba4",
)
MMPERF = Publisher(
    "the mmperf authors", "Apache-2.0", "mmperf/mmperf", "4a565662403edb65ba1809a16d29b9b269c43979"
)
HUB = Publisher(  # Fully measured spaces.
    "the Auto-Tuning Association",
    "MIT",
    "AutoTuningAssociation/benchmark_hub",
    "8eeb99e7179e6838af95d392ac6c60cebfd8c434",
    KERNEL_TUNER,
)
BENNU = Publisher(
    "Michael Canesche, for Bennu",
    "MIT",
    "lac-dcc/bennu",
    "ad7179973cc9bf6242e91eb9166b920dd36bc7ad",
    METASCHEDULE,
)
PUBLIC = {
    "roller-v100": Public(ROLLER, "cuda:v100", records=79_210, megabytes=89),
    "roller-k80": Public(ROLLER, "cuda:k80", records=80_028, megabytes=89),
    "roller-mi50": Public(ROLLER, "hip:mi50", records=75_640, megabytes=89),
    "mmperf-sm80": Public(MMPERF, "cuda:a100", records=30_080, megabytes=30),
    "metaschedule-a100": Public(BENNU, "cuda:a100", records=20_089, megabytes=7),
    "hub-convolution-a100": Public(HUB, "A100", records=4_362, megabytes=1),
    "hub-convolution-a4000": Public(HUB, "RTX A4000", records=4_362, megabytes=1),
    "hub-convolution-mi250x": Public(HUB, "MI250X", records=4_362, megabytes=1),
    "hub-convolution-w6600": Public(HUB, "Radeon PRO W6600", records=4_362, megabytes=1),
    "hub-gemm-rtx2080ti": Public(HUB, "RTX 2080 Ti", records=17_956, megabytes=4),
    "hub-gemm-rtx3090": Public(HUB, "RTX 3090", records=17_956, megabytes=3),
}


def fetch(name: str, mirror: str | Path | None) -> Dataset:
    """Return a public dataset, from the cache if it was downloaded before."""
    cached = cached_file(name)
    if cached.exists():
        return Dataset.load(cached)
    data = download(name, mirror)
    cached.parent.mkdir(parents=True, exist_ok=True)
    data.save(cached)
    return data


def cached_file(name: str) -> Path:
    """Return the path at which `fetch` keeps a dataset."""
    return cache_folder() / f"{name}-{PUBLIC[name].publisher.commit[:8]}-v{FORMAT}.parquet"


def download(name: str, mirror: str | Path | None) -> Dataset:
    """Get, check and import a dataset's files.

    `mirror`, or $CINNPY_MIRROR, is a folder or a server that stands in for GitHub.
    """
    base = str(mirror or os.environ.get("CINNPY_MIRROR") or GITHUB).rstrip("/")
    find = _remote_copy if re.match("https?://", base) else _local_copy
    files = {_source(name, path): find(name, base, path, digest) for digest, path in registry(name)}
    public = PUBLIC[name]
    source, file = next(iter(files.items()))
    if public.publisher.format == KERNEL_TUNER:
        imported = import_kernel_tuner(file)
    elif public.publisher.format == METASCHEDULE:
        records, workloads = files.values()
        imported = import_databases({records: workloads}, get_target(public.device))
    else:
        imported = import_logs(files, get_target(public.device))
    if imported.skipped:
        raise InputError(f"{name} does not import whole: {imported.skipped[0]}")
    # Ansor's logs are many, and each record already names its own.
    is_named = public.publisher.format == ANSOR
    return imported.dataset if is_named else with_source(imported.dataset, source)


def registry(name: str) -> list[list[str]]:
    """Return the SHA-256 and the path of each of a dataset's published files."""
    return [line.split("  ", 1) for line in (REGISTRIES / f"{name}.txt").read_text().splitlines()]


def _source(name: str, path: str) -> str:
    """Return a published file's short name, with no spaces, such as roller-v100/conv/FILE.log."""
    if PUBLIC[name].publisher.format == KERNEL_TUNER:
        return "/".join(["benchmark_hub", *path.split("/")[-2:]])
    if PUBLIC[name].publisher.format == METASCHEDULE:
        return f"{name}/{Path(path).name}"
    return f"{name}/" + re.sub(r"^(.*/tvm/(ansor/)?|tvm_tuner/)", "", path).replace(" ", "_")


def with_source(data: Dataset, source: str) -> Dataset:
    """Set every record's source, so that it names the published file and not a local copy."""
    field = SCHEMA.field("source")
    sources = pa.array([source] * len(data), field.type)
    position = SCHEMA.get_field_index("source")
    return replace(data, table=data.table.set_column(position, field, sources))


def _remote_copy(name: str, base: str, path: str, digest: str) -> Path:
    import pooch

    publisher, source = PUBLIC[name].publisher, _source(name, path)
    url = f"{base}/{publisher.repository}/{publisher.commit}/{quote(path)}"
    files = pooch.Pooch(
        cache_folder(), base, {source: f"sha256:{digest}"}, {source: url}, retry_if_failed=RETRIES
    )
    try:
        return Path(files.fetch(source))
    except ValueError:
        raise SetupError(f"{url} does not have the expected SHA-256, so it was not used") from None
    except OSError as error:
        raise SetupError(
            f"cannot download {name} from {base}: {_advice(error)}, or get its files from "
            f"github.com/{publisher.repository} at {publisher.commit[:8]} "
            "and set CINNPY_MIRROR to the folder that holds them"
        ) from None


def _advice(error: OSError) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in RATE_LIMITED:
        return (
            f"the server limits the rate of requests (HTTP {status}). The files so far are kept. "
            "Try again in a few minutes"
        )
    if status is not None:
        return f"the server answered HTTP {status}. Try again later"
    return f"{type(error).__name__}: {cause_of(error)[:80]}. Connect to the network"


def _local_copy(name: str, folder: str, path: str, digest: str) -> Path:
    """Find and check a file in a folder, by its path or its short name, plain or compressed."""
    source = _source(name, path)
    places = [
        Path(folder, stem + end)
        for stem in (path, source, source.partition("/")[2])
        for end in ("", *COMPRESSORS)
    ]
    file = next((place for place in places if place.is_file()), None)
    if file is None:
        raise InputError(f"{folder} holds neither {path} nor {source}")
    published_compressed = Path(path).suffix in COMPRESSORS
    content = file.read_bytes() if published_compressed else read_document(file)
    if hashlib.sha256(content).hexdigest() != digest:
        raise InputError(f"{file} does not have the SHA-256 of the published file")
    return file

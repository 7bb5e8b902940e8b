"""Lists the datasets that have names: those that ship, and those that can be downloaded."""

import pandas as pd

from cinnpy.bridges.downloads import PUBLIC, cached_file
from cinnpy.data.dataset import Dataset
from cinnpy.data.named import shipped

LISTED_COLUMNS = ["name", "device", "records", "MB", "licence", "credit", "state"]
OWN_CREDIT = {"licence": "Apache-2.0", "credit": "the cinnpy project"}
MIXED_CREDITS = {  # Of the shipped datasets that gather several publishers' measurements.
    "tensor-core-tiles": {
        "licence": "Apache-2.0, MIT",
        "credit": "IBM (foundation-model-stack/vllm-triton-backend), Microsoft (microsoft/BitBLAS)",
    },
    "library-times": {
        "licence": "MIT, Apache-2.0",
        "credit": "Georgia Institute of Technology and Microsoft (sitar-lab/NeuSight), "
        "NVIDIA (ai-dynamo/aiconfigurator)",
    },
    "gpu-spaces": {
        "licence": "MIT, CC-BY-4.0",
        "credit": "the Auto-Tuning Association (AutoTuningAssociation/benchmark_hub), "
        "E. Paredes and R. Ballester-Ripoll (doi:10.24432/C5MK70)",
    },
}


def list_datasets() -> pd.DataFrame:
    """Return the datasets that `load_dataset` knows by name, with their credit and licences."""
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
        data = Dataset.load(shipped()[name])
        devices = {template.device for template in data.candidates.templates}
        row |= {
            "device": ", ".join(sorted(devices)),
            "records": len(data),
        }
        row |= MIXED_CREDITS.get(name, OWN_CREDIT)
    if file := shipped().get(name):
        row |= {"MB": round(file.stat().st_size / 1e6, 1), "state": "shipped"}
    return row

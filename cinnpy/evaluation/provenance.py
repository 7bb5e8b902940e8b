"""What a result says of where it came from, so that others can repeat it and compare with it."""

import platform
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from cinnpy import __version__
from cinnpy.cache import LIBRARIES, code_digest, key_of
from cinnpy.data import Dataset
from cinnpy.data.named import SUITES
from cinnpy.features.extraction import FEATURE_CODE
from cinnpy.models.registry import pretrained_digest

SEARCH_CODE = (*FEATURE_CODE, "data", "models", "search", "evaluation")
DIGEST_LENGTH = 16


def provenance(data: Dataset) -> dict[str, Any]:
    """Return the software's versions, and which measurements these are."""
    digest = measurements_digest(data)
    suites = [
        f"{name} v{suite.version}" for name, suite in SUITES.items() if suite.digest == digest
    ]
    return {
        "versions": {"cinnpy": __version__, "python": platform.python_version(), **_libraries()},
        "data": {"suite": suites[0] if suites else None, "digest": digest, "records": len(data)},
    }


def measurements_digest(data: Dataset) -> str:
    """Return a digest of each task's times.

    It does not depend on the records' order, nor on how they are described. So results on the same
    measurements compare, whoever described the kernel, and with whichever release.
    """
    names = [f"{template.name} on {template.device}" for template in data.candidates.templates]
    distinct, numbers = np.unique(names, return_inverse=True)
    tasks, seconds = numbers[data.candidates.which], np.nan_to_num(data.seconds)
    used, tasks = np.unique(tasks, return_inverse=True)
    order = np.lexsort([seconds, tasks])
    parts = (tasks[order].astype("<i8"), seconds[order].astype("<f8"))
    return key_of(*distinct[used].tolist(), *parts)[:DIGEST_LENGTH]


def records_digest(data: Dataset) -> str:
    """Return a digest of all that a model or a search reads of these records, for the cache."""
    numbers, used = pd.factorize(data.candidates.which)
    texts = [text for number in used for text in data.candidates.templates[number].texts]
    return key_of(*texts, numbers, data.candidates.values, data.seconds)


def search_code_digest() -> str:
    """Return a digest of the code and the pretrained models that decide what a search tries."""
    return key_of(code_digest(*SEARCH_CODE), *_libraries().values(), pretrained_digest())


def _libraries() -> dict[str, str]:
    return {library: import_module(library).__version__ for library in LIBRARIES}

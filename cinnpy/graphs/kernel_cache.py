"""A CPU network's kernels, kept on disk once they have been picked, compiled and checked."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple

import numpy as np

from cinnpy.cache import code_digest, keep, key_of, recall
from cinnpy.codegen.generated import Generated
from cinnpy.data import Database
from cinnpy.features.extraction import FEATURE_CODE
from cinnpy.measure.build import Binary, c_compiler_identity
from cinnpy.measure.saved import candidate_as_data, candidate_from
from cinnpy.models.registry import pretrained_digest
from cinnpy.space import Candidate
from cinnpy.targets import Target
from cinnpy.workloads import Workload

Kernels = dict[Candidate, Binary | None]  # A kernel that could not be checked here has no binary.
KERNEL_CODE = (*FEATURE_CODE, "codegen", "measure", "data", "models", "search", "tuning")


def remembered_kernels(
    works: Sequence[Workload], cpu: Target, database: Database, make: Callable[[], Kernels]
) -> Kernels:
    """Return what `make()` gives, or gave for the same workloads, records, code and compiler."""
    key = key_of(
        code_digest(*KERNEL_CODE), pretrained_digest(), c_compiler_identity(), cpu.json,
        database.digest(), *(part for work in works for part in (work.key, work.name)),
    )  # fmt: skip
    if (text := recall(key)) is not None:
        return {
            candidate_from(data): Binary(Generated(*generated), bytes.fromhex(image), compiler)
            for data, generated, image, compiler in json.loads(text.tobytes())
        }
    kernels = make()
    rows = [
        (
            candidate_as_data(each),
            astuple(binary.generated)[:4],
            binary.image.hex(),
            binary.compiler,
        )
        for each, binary in kernels.items()
        if binary
    ]
    if len(rows) == len(kernels):
        keep(key, np.frombuffer(json.dumps(rows).encode(), np.uint8))
    return kernels

"""A table of a vendor's library's times, with a column that spells each call.

call,device,time_ms
"product:m=4096,n=4096,k=4096,dtype=bfloat16",rtx4090,0.83
"""

from collections.abc import Sequence
from functools import lru_cache

from cinnpy.bridges.imported import Imported, Skipped, imported_record
from cinnpy.bridges.tables.knob_columns import as_ignored
from cinnpy.bridges.tables.trials import Trial
from cinnpy.data.dataset import Dataset
from cinnpy.errors import InputError
from cinnpy.space.routines import SIZES, Call
from cinnpy.tabular.reader import plain_name
from cinnpy.targets import get_target

CALL, DEVICE = ("call",), ("device", "gpu")  # What the columns may be called.


def has_calls(trials: Sequence[Trial]) -> bool:
    """Return whether a table has a column `call` that names one of the library's routines."""
    cells = (str(trial.config[name]) for name in _columns(trials, CALL) for trial in trials)
    return any(":" in cell and cell.partition(":")[0].strip() in SIZES for cell in cells)


def columns_read(trials: Sequence[Trial]) -> list[str]:
    """Return the columns of the call and of the device."""
    return _columns(trials, (*CALL, *DEVICE))


def import_calls(trials: Sequence[Trial], device: str | None, source: str) -> Imported:
    """Make a record of each call. `device` overrides a column that names one GPU."""
    (call, *more_calls), gpus = _columns(trials, CALL), _columns(trials, DEVICE)
    if more_calls or len(gpus) > 1:
        raise InputError(f"{source} needs one column for the call, and at most one for the device")
    if not (device or gpus):
        raise InputError(f"{source} names no GPU; add a column called device, or give --device")
    if device and gpus and len({trial.config[gpus[0]] for trial in trials} - {""}) > 1:
        raise InputError(
            f"{source}: {gpus[0]} names several devices, which --device would make one; "
            f"leave that option out, or add {as_ignored(gpus)}"
        )
    records, skipped, target_named = [], [], lru_cache(get_target)
    for trial in trials:
        try:
            gpu = target_named(device or str(trial.config[gpus[0]]))
            candidate = Call.parse(str(trial.config[call])).on(gpu)
            records.append(imported_record(candidate, trial.measurement, source, trial.line))
        except InputError as error:
            skipped.append(Skipped(source, trial.line, str(error)))
    return Imported(Dataset.of(records), tuple(skipped), ("each row is a call of a library",))


def _columns(trials: Sequence[Trial], names: Sequence[str]) -> list[str]:
    return [name for name in trials[0].config if plain_name(name) in names] if trials else []

"""Learned cost models for tensor programs. Names load on first use, so importing is quick."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "errors": "CinnpyError InputError ScheduleError SetupError",
    "ir.nodes": "Knob",
    "workloads.values": "Size",
    "workloads": "Workload register_workload workload",
    "workloads.language": "absolute cast compute define equal erf exp log maximum minimum "
    "placeholder reduce rsqrt sqrt tanh where",
    "targets": "Target get_target",
    "schedule": "Schedule",
    "space": "Candidate Candidates Sketch register_rule search_space",
    "features": "LOOP_COLUMNS describe_features extract_features loop_records loop_tensors "
    "register_features",
    "measure": "Kernel Measurer Timing emulate register_vendor",
    "data": "Database Dataset import_ansor import_kernel_tuner import_table list_datasets "
    "load_dataset register_ansor_key",
    "models": "AnalyticalModel FeatureModel RandomModel XGBoostEstimator load_model "
    "register_estimator register_model",
    "search": "SearchSettings Task Tuner collect network tune tune_tasks",
    "evaluation": "evaluate explain replay",
    "report": "write_report",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name in ("plots", "tile_config"):
        return import_module(f"cinnpy.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'cinnpy' has no attribute {name!r}")
    return getattr(import_module(f"cinnpy.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__

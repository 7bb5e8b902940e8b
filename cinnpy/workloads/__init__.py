"""What to compute: the compute language, and the operator library written in it."""

from cinnpy.workloads.definition import Definition, Workload, static_shape
from cinnpy.workloads.registry import register_workload, workload

__all__ = ["Definition", "Workload", "register_workload", "static_shape", "workload"]

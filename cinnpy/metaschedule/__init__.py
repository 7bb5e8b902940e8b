"""TVM MetaSchedule's workloads and traces, as our workloads and candidates. It needs no TVM.

In reading order: `graph` and `tir` read a workload; `traces`, `nest` and `replay` a trace; and
`translator` joins them.
"""

from cinnpy.metaschedule.translator import Translator

__all__ = ["Translator"]

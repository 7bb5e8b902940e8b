"""How to compute: checked primitives, their trace, and lowering to the loop IR."""

from cinnpy.schedule.schedule import Schedule

__all__ = ["Schedule"]

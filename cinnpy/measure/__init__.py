"""Building, checking and timing, in processes that may die."""

from cinnpy.measure.emulator import emulate
from cinnpy.measure.kernel import Kernel, load_kernel
from cinnpy.measure.measurer import Measurer
from cinnpy.measure.outcome import Measurement
from cinnpy.measure.timing import Timing
from cinnpy.measure.vendors import register_vendor

__all__ = [
    "Kernel",
    "Measurement",
    "Measurer",
    "Timing",
    "emulate",
    "load_kernel",
    "register_vendor",
]

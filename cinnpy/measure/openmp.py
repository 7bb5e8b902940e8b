"""Lets a forked child use OpenMP after its parent has.

GNU OpenMP keeps its threads waiting between parallel loops. A forked child inherits the list of
those threads but not the threads, so its first parallel loop waits for them for ever.
"""

from threadpoolctl import ThreadpoolController

SOFT_PAUSE = 1  # omp_pause_soft: end the threads, but keep settings such as their number.


def end_waiting_threads() -> None:
    """Call this before a fork. Parent and child each start new threads at their next loop."""
    # Our kernels use the compiler's copy of the runtime, and XGBoost brings its own.
    # LLVM's runtime, which Clang uses, looks after a fork itself.
    for runtime in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        # Some other package may have brought a copy from before OpenMP 5, which has no such call.
        if pause := getattr(runtime.dynlib, "omp_pause_resource_all", None):
            pause(SOFT_PAUSE)

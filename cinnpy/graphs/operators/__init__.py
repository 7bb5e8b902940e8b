"""ONNX's operators, each as a function in the compute language.

`register_operator` says how a node's inputs and attributes reach its function. The built-in
functions may also take `may_use_winograd`, which is the user's choice. A gather returns a `Lookup`,
so that its indices are checked.
"""

from cinnpy.graphs.operators import (  # noqa: F401 (Importing them registers their operators.)
    arithmetic,
    attention,
    layers,
    movement,
    reductions,
    upsampling,
)
from cinnpy.graphs.operators.registry import OPERATORS, register_operator

__all__ = ["OPERATORS", "register_operator"]

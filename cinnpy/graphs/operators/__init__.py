"""ONNX's operators, each as a function in the compute language.

A node's inputs are the function's first arguments, and its attributes are keywords. A parameter
that is not annotated as a `Tensor`, such as a shape, gets plain numbers and must be constant in
the graph. The keywords `opset`, `outputs` and `may_use_winograd` get the file's version, the node's
count of outputs and the user's choice. A function returns a tensor, an array or a list of tensors.
A gather returns a `Lookup`, so that its indices are checked.
"""

from cinnpy.graphs.operators import arithmetic, layers, movement, reductions
from cinnpy.graphs.operators.common import OPERATORS

__all__ = ["OPERATORS", "arithmetic", "layers", "movement", "reductions"]

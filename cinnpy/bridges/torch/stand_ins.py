"""Runs PyTorch's operators on stand-ins: tensors of the meta device, with shapes and no cells.

Modules often decide what to run by a few small values, as in `if mask.all()`. So a stand-in for a
small tensor keeps its value on the side, and an operator on such stand-ins is also really run.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

META, CPU = torch.device("meta"), torch.device("cpu")
# Masks and indices steer a module, and activations seldom do.
MOST_INTEGERS, MOST_FLOATS = 1 << 22, 1 << 12
NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def tensors_in(nested: Any) -> list[torch.Tensor]:
    """Return the tensors in any nest of lists, tuples and dicts."""
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


class StandIns:
    """The stand-ins of one run of a module. The module's own tensors are never written."""

    def __init__(self) -> None:
        self._of_real = WeakIdKeyDictionary()
        self._values = WeakIdKeyDictionary()
        self._stale: set[torch.UntypedStorage] = set()  # Values that were overwritten by unknowns.

    def of(self, nested: Any) -> Any:
        """Return the arguments with a stand-in for each tensor, and for each device."""
        moved = tree_map_only(torch.device, lambda _: META, nested)
        return tree_map_only(torch.Tensor, self._stand_in, moved)

    def _stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_meta:
            return tensor
        if tensor not in self._of_real:
            with torch.inference_mode(tensor.is_inference()):  # PyTorch needs its views to agree.
                blank = tensor.new_empty_strided(tensor.shape, tensor.stride(), device=META)
            self._of_real[tensor] = blank
            if _is_small(tensor):
                self._values[blank] = tensor.to(CPU, copy=True)
        return self._of_real[tensor]

    def value_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return the real tensor that a stand-in is for, if that is known."""
        value = self._values.get(tensor)
        return None if value is None or value.untyped_storage() in self._stale else value

    def run(self, operator: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        """Run an operator on stand-ins, and return stand-ins."""
        inputs = tensors_in((args, kwargs))
        is_known = all(self.value_of(tensor) is not None for tensor in inputs)
        is_known &= torch.Tag.nondeterministic_seeded not in operator.tags
        if is_known and NEEDS_VALUES & set(operator.tags):
            return self.of(self._really(operator, args, kwargs))
        result = operator(*args, **kwargs)
        outputs = tensors_in(result)
        if is_known and all(map(_is_small, outputs)):
            values = tensors_in(self._really(operator, args, kwargs))
            self._values.update(dict(zip(outputs, values, strict=True)))
        elif operator._schema.is_mutable:  # Its views are overwritten too.
            written = (self._values.get(tensor) for tensor in outputs)
            self._stale |= {value.untyped_storage() for value in written if value is not None}
        return result

    def _really(self, operator: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        moved = tree_map_only(torch.device, lambda _: CPU, (args, kwargs))
        args, kwargs = tree_map_only(torch.Tensor, self.value_of, moved)
        return operator(*args, **kwargs)


def _is_small(tensor: torch.Tensor) -> bool:
    return tensor.numel() <= (MOST_FLOATS if tensor.is_floating_point() else MOST_INTEGERS)

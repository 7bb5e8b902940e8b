"""Lists the operators that a module would launch on a GPU, by running it on stand-ins.

A dispatch mode sees each of PyTorch's operators before it runs. Many are only made of others:
`linear` may be a reshape, a product and a sum. Those are run as they are, and their parts come back
through the mode. The rest are kernels, and `operators.py` says what each one asks of the library.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from cinnpy.bridges.torch import operators
from cinnpy.bridges.torch.autocast import autocast_type
from cinnpy.bridges.torch.stand_ins import CPU, StandIns, tensors_in
from cinnpy.errors import InputError
from cinnpy.files import cause_of
from cinnpy.space.routines import Call

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
MOST_GUESSES = 10_000  # A loop that waits for an unknown value to be true would never end.


@dataclass(frozen=True)
class Launch:
    """One operator that a layer runs, and the library's calls that it takes."""

    layer: str  # The path of the innermost module that was running.
    operator: str
    dtype: str
    calls: tuple[Call, ...]
    is_known: bool  # If not, its call only moves its bytes.


class Tracer(TorchDispatchMode):
    """Notes each launch while it is active."""

    def __init__(self, autocast: torch.dtype | None) -> None:
        super().__init__()
        self.autocast = autocast
        self.launches: list[Launch] = []
        self.guesses: list[str] = []  # The layers that tested a value which is unknown.
        self.layers = [""]  # The modules that are running, the innermost last.
        self._stand_ins = StandIns()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        wants_values = name == "to" and CPU in tree_leaves((args[1:], kwargs), _is_device)
        args, kwargs = self._stand_ins.of((args, kwargs or {}))
        if self.autocast and (dtype := autocast_type(name, self.autocast)):
            args, kwargs = self._cast((args, kwargs), dtype)
        if not operators.is_one_kernel(name, args) and _is_composite(func):
            with self:
                if name == "linear" and args[0].dim() > 2:
                    # As with real weights: the input is copied if need be, and is one product.
                    args = (args[0].contiguous(), *args[1:])
                result = func._op_dk(COMPOSITE, *args, **kwargs)
            value = self._stand_ins.value_of(result) if wants_values else None  # As for `tolist`.
            return result if value is None else value.clone()
        result = self._run(func, name, args, kwargs)
        if operators.launches_kernel(func, result):
            calls, is_known = operators.calls_of(func, args, kwargs, result)
            written = operators.type_name(tensors_in(result)[0])
            self.launches.append(Launch(self.layers[-1], name, written, calls, is_known))
        return operators.laid_out_as_on_gpu(name, args, result)

    def _run(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        is_test = name == "equal" or (name == "_local_scalar_dense" and args[0].dtype == torch.bool)
        if is_test and any(self._stand_ins.value_of(each) is None for each in tensors_in(args)):
            # Such tests mostly look for a fault or a shortcut, so no is the usual answer.
            if len(self.guesses) == MOST_GUESSES:
                raise InputError("it loops until a value that only a real run has says to stop")
            self.guesses.append(self.layers[-1])
            return False
        if name == "_grouped_mm":  # A GPU takes any float, and the meta device only this one.
            left, right, *rest = args
            return func(left.bfloat16(), right.bfloat16(), *rest, **kwargs).to(left.dtype)
        return self._stand_ins.run(func, args, kwargs)

    def _cast(self, arguments: Any, dtype: torch.dtype) -> Any:
        def cast(tensor: torch.Tensor) -> torch.Tensor:
            is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
            return tensor.to(dtype) if is_eligible else tensor

        with self:
            return tree_map_only(torch.Tensor, cast, arguments)


def trace(
    module: torch.nn.Module, args: tuple, kwargs: Mapping[str, Any], autocast: torch.dtype | None
) -> Tracer:
    """Run a module's inference on stand-ins. The module and the inputs are left as they were."""
    tracer = Tracer(autocast)
    # A cache of keys among the inputs would be left with stand-ins in it.
    own_tensors = {id(tensor): tensor for tensor in tensors_in((args, kwargs))}
    args, kwargs = copy.deepcopy((args, kwargs), own_tensors)
    with _restored(module), _naming_layers(module, tracer), _unfused(), torch.inference_mode():
        module.eval()
        try:
            with tracer:
                module(*args, **kwargs)
        except Exception as error:  # It is the user's code.
            where = f"in {tracer.layers[-1]}" if tracer.layers[-1] else "at its top"
            cause = f"{type(error).__name__}: {cause_of(error).splitlines()[0]}"
            raise InputError(
                f"the module fails {where}, where tensors have shapes but no values: {cause}"
            ) from error
    return tracer


@contextmanager
def _restored(module: torch.nn.Module) -> Iterator[None]:
    """Put back what a run may change, such as a table that a layer keeps from its first call."""
    owners = [vars(each) for each in module.modules()]
    held = [value for owner in owners for value in owner.values()]
    before = [(each, each.copy()) for each in [*owners, *held] if isinstance(each, dict | list)]
    try:
        yield
    finally:
        for container, contents in before:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(contents)


@contextmanager
def _naming_layers(module: torch.nn.Module, tracer: Tracer) -> Iterator[None]:
    paths = {id(each): path for path, each in module.named_modules()}

    def enter(layer: torch.nn.Module, *_: Any) -> None:
        tracer.layers.append(paths.get(id(layer), tracer.layers[-1]))

    def leave(*_: Any) -> None:
        tracer.layers.pop()

    with register_module_forward_pre_hook(enter), register_module_forward_hook(leave):
        yield


@contextmanager
def _unfused() -> Iterator[None]:
    """Keep PyTorch's own transformer layers from hiding their products in one operator."""
    with ExitStack() as stack:
        mha = torch.backends.mha
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        yield


def _is_composite(func: Any) -> bool:
    return func.namespace != "prim" and torch._C._dispatch_has_kernel_for_dispatch_key(
        func.name(), COMPOSITE
    )


def _is_device(value: object) -> bool:
    return isinstance(value, torch.device)

"""Kernels on PyTorch's tensors. A first call goes the general way, and a later one the quick."""

from contextlib import nullcontext

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import cinnpy
from cinnpy.measure import kernel as kernel_module


@pytest.fixture(scope="module")
def compiled():
    return cinnpy.tune("relu:shape=8", "cpu:1", trials=0, model="analytical").kernel


@pytest.fixture(params=["first call", "later call"])
def relu(compiled, request):
    kernel = cinnpy.Kernel(compiled.candidate, compiled.binary)
    if request.param == "later call":
        kernel(torch.ones(8))
    return kernel


def with_storage_of(size, offset=0):
    tensor = torch.ones(8 + offset)[offset:]
    tensor.untyped_storage().resize_(size)
    return tensor


def in_inference_mode():
    with torch.inference_mode():
        return torch.ones(8)


UNREADABLE = {
    "freed": lambda: with_storage_of(0),
    "freed, at an offset": lambda: with_storage_of(0, offset=4),
    "one cell short": lambda: with_storage_of(44, offset=4),
    "negated": lambda: torch._neg_view(torch.ones(8)),
    "imaginary part of a conjugate": lambda: torch.ones(8, dtype=torch.cfloat).conj().imag,
    "zero": lambda: torch._efficientzerotensor(8),
    "meta": lambda: torch.ones(8, device="meta"),
    "fake": lambda: FakeTensorMode().from_tensor(torch.ones(8)),
    "functional": lambda: torch._to_functional_tensor(torch.ones(8)),
    "sparse": lambda: torch.ones(8).to_sparse(),
    "mkldnn": lambda: torch.ones(8).to_mkldnn(),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(8)]),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("make", UNREADABLE.values(), ids=UNREADABLE)
def test_a_tensor_whose_values_are_not_in_its_memory_is_refused(relu, make):
    with pytest.raises(cinnpy.InputError, match="cannot read this"):
        relu(make())
    with pytest.raises(cinnpy.InputError, match="cannot read this"):
        relu(torch.ones(8), out=make())


def test_a_tensor_under_vmap_is_refused(relu):
    with pytest.raises(cinnpy.InputError, match="cannot read this"):
        torch.vmap(relu)(torch.ones(2, 8))


@pytest.mark.parametrize("step", [1, 2])
def test_autograd_hears_of_a_write(relu, step):
    weight, saved = torch.ones(8, requires_grad=True), torch.zeros(8 * step)[::step]
    loss = (weight * saved).sum()
    relu(torch.ones(8), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_out_that_needs_a_gradient_is_written_only_under_no_grad(relu):
    leaf = torch.zeros(8, requires_grad=True)
    for out in (leaf, leaf * 2):
        with pytest.raises(cinnpy.InputError, match="requires a gradient"):
            relu(torch.ones(8), out=out)
        assert not out.any()
        with torch.no_grad():
            assert relu(torch.ones(8), out=out).all()


def test_an_expanded_tensor_is_read_but_not_written(relu):
    expanded = torch.ones(1).expand(8)
    with pytest.raises(cinnpy.InputError, match="share memory"):
        relu(torch.arange(8.0), out=expanded)
    assert torch.equal(relu(expanded), torch.ones(8))


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
def test_inference_tensors_are_read_and_written(relu, mode):
    with mode():
        assert torch.equal(relu(-in_inference_mode(), out=in_inference_mode()), torch.zeros(8))


def test_a_lazy_clone_is_written_and_its_source_is_not(relu):
    source = torch.zeros(8)
    assert relu(torch.ones(8), out=torch._lazy_clone(source)).all() and not source.any()


def test_a_tensor_can_still_be_freed_after_a_call(relu):
    relu(tensor := torch.ones(8))
    assert tensor.untyped_storage().resize_(0).nbytes() == 0


def test_plain_tensors_keep_to_the_quick_way(relu, monkeypatch):
    relu(torch.ones(8))
    monkeypatch.setattr(kernel_module, "call", None)
    assert relu(torch.ones(8, requires_grad=True), out=torch.zeros(8)).all()

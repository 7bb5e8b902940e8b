"""What only a real GPU can show. Each workload is its own test, so one run lists every fault."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import cinnpy
from cinnpy.measure.vendors import has_vendor
from tests import cases
from tests.graphs.models import encoder, interpreted, random_inputs, residual_network

A = np.arange(64 * 64, dtype="float32").reshape(64, 64) % 7  # Its products are exact.
BUSY_CYCLES = 200_000_000  # A tenth of a second, for which a stream is kept from its next job.


@pytest.fixture(scope="module")
def target():
    try:
        return cinnpy.get_target("cuda")
    except cinnpy.SetupError as error:
        pytest.skip(str(error)[:40])


@pytest.fixture(scope="module")
def gpu(target):
    with cinnpy.Measurer(target, cinnpy.Timing(budget=0.002)) as measurer:
        yield measurer


@pytest.fixture(scope="module")
def matmul(target):
    return cinnpy.tune("matmul:m=64,n=64,k=64", target, 8).kernel


@pytest.fixture(scope="module")
def torch(target):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.mark.parametrize("work", cases.everything(), ids=lambda work: work.name)
def test_sampled_candidates_and_the_vendor(gpu, work):
    results = list(gpu.measure(cinnpy.search_space(work, gpu.target).sample(4, 0)))
    assert [r.message for r in results] == [""] * 4 and results[0].registers
    if has_vendor(work):
        assert gpu.measure_vendor(work).message == ""


def test_a_kernel_takes_numpys_and_cupys_arrays(matmul):
    import cupy

    np.testing.assert_array_equal(matmul(A, A), A @ A)
    a, out = cupy.asarray(A), cupy.zeros((64, 128), "float32")[:, ::2]
    np.testing.assert_array_equal(matmul(a, a.T).get(), A @ A.T)
    np.testing.assert_array_equal(matmul(a, a, out=out).get(), A @ A)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_kernel_takes_and_gives_cuda_tensors(target, torch, dtype):
    add = cinnpy.tune(f"add:shape=64x64,dtype={dtype}", target, 0).kernel
    x = torch.from_numpy(A).to("cuda", getattr(torch, dtype))
    assert torch.equal(add(x, x.T), x + x.T)
    assert torch.equal(add(x, x, out=torch.empty_like(x)), 2 * x)


@pytest.mark.parametrize("slow", ["PyTorch's stream", "CuPy's stream"])
def test_out_keeps_its_place_on_a_side_stream(matmul, torch, slow):
    import cupy

    a, out = torch.zeros(2, 64, 64, device="cuda")
    values, ours = torch.from_numpy(A).cuda(), cupy.cuda.Stream(non_blocking=True)
    matmul(a, a, out=out)  # The first call loads code, which waits for the whole device.
    torch.cuda.synchronize()
    side = torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.ExternalStream(ours.ptr) if "CuPy" in slow else side):
        torch.cuda._sleep(BUSY_CYCLES)
    with torch.cuda.stream(side), ours:
        matmul(a.copy_(values), a, out=out)
        a.zero_()
        seen = out.cpu()
    np.testing.assert_array_equal(seen.numpy(), A @ A)


@pytest.mark.parametrize(
    ("model", "dims"), [(residual_network, {"batch": 2}), (encoder, {"batch": 2, "tokens": 5})]
)
def test_a_network(target, model, dims):
    graph = cinnpy.load_graph(model(), dims)
    inputs = random_inputs(graph)
    for ours, right in zip(graph.compile(target)(inputs), interpreted(graph, inputs), strict=True):
        np.testing.assert_allclose(ours, right, atol=1e-4, rtol=1e-3)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_an_exported_launcher(target, tmp_path):
    import cupy

    kernel = cinnpy.tune("matmul:m=64,n=64,k=64,dtype=float16", target, 0).kernel
    assert not kernel.candidate.program.temporaries
    kernel.export(tmp_path / "product.cu", "product")
    flags = [f"-arch={target.arch}", "-shared", "-Xcompiler", "-fPIC"]
    subprocess.run(["nvcc", *flags, "product.cu", "-o", "product.so"], cwd=tmp_path, check=True)
    launch = ctypes.CDLL(str(tmp_path / "product.so")).product_launch
    with cupy.cuda.Stream() as stream:
        a, out = cupy.asarray(A.astype("float16")), cupy.zeros((64, 64), "float16")
        addresses = (a.data.ptr, a.data.ptr, out.data.ptr, stream.ptr)
        assert launch(*map(ctypes.c_void_p, addresses)) == 0
        np.testing.assert_array_equal(out.get(), (A @ A).astype("float16"))

import pytest

import cinnpy
from cinnpy.space import Candidates
from cinnpy.space.routines import Call, are_calls

H100 = cinnpy.get_target("h100")


@pytest.mark.parametrize(
    "text",
    [
        "product:m=4096,n=1024,k=512,dtype=bfloat16",
        "convolution:n=8,c=64,h=56,w=56,f=128,kh=3,kw=3,stride=2,channels_last=1,dtype=tfloat32",
        "attention:batch=1,heads=32,kv_heads=8,queries=1,keys=900,depth=128,dtype=float16",
        "elementwise:cells=7,dtype=float32",
    ],
)
def test_a_call_is_written_as_it_is_read(text):
    assert str(Call.parse(text)) == text
    assert Call.parse(text.replace(",", " , ")) == Call.parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gemm:m=1,n=1,k=1,dtype=float32", "unknown routine 'gemm'"),
        ("product:m=1,n=1,k=1", "needs its type"),
        ("product:m=1,n=1,dtype=float32", "needs k"),
        ("product:m=1,n=1,k=1,l=1,dtype=float32", "no size 'l'"),
        ("product:m=1,m=2,n=1,k=1,dtype=float32", "each size once"),
        ("product:m=0,n=1,k=1,dtype=float32", "from 1 to"),
        ("product:m=1.5,n=1,k=1,dtype=float32", "name=number"),
        ("product:m=1,n=1,k=1,dtype=int8", "not 'int8'"),
    ],
)
def test_a_faulty_call_is_refused_with_its_cause(text, message):
    with pytest.raises(cinnpy.InputError, match=message):
        Call.parse(text)


def test_a_task_is_one_routine_type_and_scale_on_one_gpu():
    def task(m, dtype="float32", gpu=H100):
        return Call.of("product", dtype, m=m, n=100, k=100).on(gpu).template.key

    assert task(100) == task(200)
    others = [task(1000), task(100, "float16"), task(100, gpu=cinnpy.get_target("t4"))]
    assert len({task(100), *others}) == 4


def test_calls_are_for_gpus_and_share_no_model_with_kernels():
    call = Call.of("softmax", "float32", rows=8, cols=8)
    with pytest.raises(cinnpy.InputError, match="GPUs only"):
        call.on(cinnpy.get_target("cpu"))
    kernels = cinnpy.search_space("relu:shape=64", H100).sample(1, seed=0)
    assert are_calls(Candidates.of([call.on(H100)])) and not are_calls(kernels)
    with pytest.raises(cinnpy.InputError, match="a model each"):
        are_calls(Candidates.of([call.on(H100), *kernels]))

"""Small workloads as TVM's users write them, and databases of the candidates that TVM samples.

`python -m tests.peers.tvm_cases` writes tests/fixtures/metaschedule, for the tests without TVM.
"""

import lzma
import tempfile
from importlib import import_module
from pathlib import Path
from unittest import mock

import tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule as ms

# TVM looks up the module of every stack frame for each intrinsic, which takes minutes.
with mock.patch("inspect.getmodule", return_value=None):
    import_module("tvm.s_tir.tensor_intrin")

NO_TIME = 1e10
CPU = {"kind": "llvm", "mcpu": "haswell", "num-cores": 2}
V100, A100 = "nvidia/nvidia-v100", "nvidia/nvidia-a100"


def matmul(a, b):
    k = te.reduce_axis((0, a.shape[1]), "k")

    def cell(i, j):
        return te.sum(a[i, k].astype("float32") * b[k, j].astype("float32"), k)

    return te.compute((a.shape[0], b.shape[1]), cell, name="matmul")


def conv2d(x, w, stride=1, dilation=1):
    return topi.nn.conv2d_nchw(x, w, stride, 1, dilation)


def pool(kind):
    return lambda x: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), kind)


def rms_norm(x, scale):
    return topi.nn.rms_norm(x, scale, [1])


def attention(q, k):
    return topi.nn.softmax(topi.nn.batch_matmul(q, k) * 0.25)


def heads(x, w):
    return topi.transpose(topi.reshape(matmul(x, w), (24, 4, 8)), (1, 0, 2))


def int_mix(a, b):
    return te.compute(a.shape, lambda i, j: (a[i, j] >> 2) % 5 + tvm.tirx.div(b[i, j], 3))


IMAGE, FILTERS = (1, 8, 14, 14), (16, 8, 3, 3)
# Each is a function of tensors, their shapes, and their type if it is not float32.
WORKLOADS = {
    "matmul": (matmul, [(64, 48), (48, 96)]),
    "dense": (topi.nn.dense, [(32, 64), (48, 64)]),
    "dense_bias_relu": (
        lambda x, w, bias: topi.nn.relu(topi.nn.dense(x, w, bias)),
        [(32, 40), (64, 40), (64,)],
    ),
    "matrix_vector": (topi.nn.dense, [(1, 256), (96, 256)]),
    "batch_matmul": (topi.nn.batch_matmul, [(4, 24, 16), (4, 20, 16)]),
    "heads": (heads, [(24, 16), (16, 32)]),
    "conv1d": (lambda x, w: topi.nn.conv1d_ncw(x, w, 1, 1), [(2, 6, 40), (8, 6, 3)]),
    "conv2d": (conv2d, [IMAGE, FILTERS]),
    "conv2d_bias_relu": (
        lambda x, w, bias: topi.nn.relu(conv2d(x, w, stride=2) + bias),
        [IMAGE, FILTERS, (1, 16, 1, 1)],
    ),
    "dilated": (lambda x, w: conv2d(x, w, dilation=2), [IMAGE, FILTERS]),
    "nhwc": (lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 1, 1), [(1, 10, 10, 8), (3, 3, 8, 16)]),
    "grouped": (
        lambda x, w: topi.nn.group_conv2d_nchw(x, w, 1, 1, 1, 2),
        [IMAGE, (16, 4, 3, 3)],
    ),
    "depthwise": (
        lambda x, w: topi.nn.depthwise_conv2d_nchw(x, w, 1, 1, 1),
        [IMAGE, (8, 1, 3, 3)],
    ),
    "transposed_conv": (
        lambda x, w: topi.nn.conv2d_transpose_nchw(x, w, (2, 2), 1, "float32", (0, 0)),
        [(1, 4, 6, 6), (4, 8, 4, 4)],
    ),
    "max_pool": (pool("max"), [IMAGE]),
    "avg_pool": (pool("avg"), [IMAGE]),
    "global_pool": (lambda x: topi.nn.adaptive_pool(x, (1, 1), "avg"), [(1, 24, 7, 7)]),
    "softmax": (topi.nn.softmax, [(12, 200)]),
    "log_softmax": (topi.nn.log_softmax, [(6, 96)]),
    "layer_norm": (lambda *t: topi.nn.layer_norm(*t, [1]), [(10, 128), (128,), (128,)]),
    "group_norm": (lambda *t: topi.nn.group_norm(*t, 2, 1, [2]), [(3, 8, 32), (8,), (8,)]),
    "rms_norm": (rms_norm, [(8, 96), (96,)], "float16"),
    "attention": (attention, [(2, 16, 8), (2, 32, 8)]),
    "total": (lambda x: topi.sum(topi.sigmoid(x)), [(24, 32)]),
    "column_max": (lambda x: topi.max(x, 0), [(96, 40)]),
    "swiglu": (lambda a, b: a * topi.sigmoid(a) * topi.tanh(b), [(9, 70), (9, 70)]),
    "transpose_add": (lambda a, b: topi.transpose(a) + b, [(30, 50), (30,)]),
    "concatenate": (lambda a, b: topi.concatenate([a, topi.exp(b)], 1), [(7, 20), (7, 13)]),
    "reshape": (lambda x: topi.reshape(topi.exp(x), (10, 3, 12)), [(6, 60)]),
    "int_mix": (int_mix, [(11, 33), (11, 33)], "int32"),
}
ON_TENSOR_CORES = {
    "matmul": (matmul, [(128, 64), (64, 192)], "float16"),
    "dense_relu": (
        lambda x, w: topi.nn.relu(topi.nn.dense(x, w)),
        [(64, 96), (128, 96)],
        "float16",
    ),
    "conv2d": (conv2d, [(1, 16, 8, 16), (32, 16, 3, 3)], "float16"),
}


def module_of(compute, shapes, dtype="float32"):
    inputs = [te.placeholder(shape, dtype, f"in{n}") for n, shape in enumerate(shapes)]
    return tvm.IRModule({"main": te.create_prim_func([*inputs, compute(*inputs)])})


def write_database(folder, module, target, count):
    """Returns the schedules, in the order of their records. Nothing is timed."""
    target = tvm.target.Target(target)
    context = ms.TuneContext(
        module,
        target=target,
        space_generator="post-order-apply",
        search_strategy="replay-trace",
        num_threads=1,
        rand_state=1,
    )
    context.pre_tuning(count, count, context.generate_design_space())
    database = ms.database.JSONDatabase(work_dir=str(folder))
    workload, candidates = database.commit_workload(module), context.generate_measure_candidates()
    for each in candidates:
        record = ms.database.TuningRecord(each.sch.trace, workload, [NO_TIME], target)
        database.commit_tuning_record(record)
    return [each.sch for each in candidates]


def write_fixtures(folder):
    on_both = ["dense_bias_relu", "conv2d", "grouped", "heads", "layer_norm", "max_pool", "int_mix"]
    databases = {
        "cpu": (CPU, [WORKLOADS[name] for name in on_both]),
        "gpu": (V100, [WORKLOADS[name] for name in on_both]),
        "tensor-cores": (A100, [ON_TENSOR_CORES["matmul"]]),
    }
    for name, (target, cases) in databases.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            for case in cases:
                write_database(scratch, module_of(*case), target, count=4)
            for file in Path(scratch).glob("*.json"):
                (folder / name / f"{file.name}.xz").write_bytes(lzma.compress(file.read_bytes()))


if __name__ == "__main__":
    write_fixtures(Path(__file__).parents[1] / "fixtures" / "metaschedule")

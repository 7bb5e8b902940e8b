"""TVM MetaSchedule's side of every comparison. It runs in an environment of its own:

    python -m venv build/tvm
    build/tvm/bin/pip install apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post0 \
        xgboost-cpu scipy psutil cloudpickle pytest
    build/tvm/bin/python experiments/tvm_peer.py throughput
    build/tvm/bin/python experiments/tvm_peer.py tune build/tvm-kernels

Keep the apache-tvm-ffi pin: from 0.1.15 on, this TVM release crashes. The last line on stdout
is the result, as JSON.

`tune` departs from TVM's defaults twice, both in TVM's favour. Its builder skips the slow import
of tensor intrinsics, which float32 workloads do not need. And its model is used from the second
batch on, where by default a run of 128 trials would never consult it.
"""

import argparse
import json
import math
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import tvm
import tvm.s_tir.tensor_intrin  # Slow, so it is imported before any clock starts.
from tvm import te, topi
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock


def matmul(a, b):
    k = te.reduce_axis((0, a.shape[1]), "k")
    shape = (a.shape[0], b.shape[1])
    return te.compute(shape, lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="matmul")


WORKLOADS = {
    "matmul512": (matmul, [(512, 512)] * 2),
    "matmul1024": (matmul, [(1024, 1024)] * 2),
    "conv2d": (lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 1), [(1, 64, 56, 56), (64, 64, 3, 3)]),
    "layer_norm": (
        lambda x, scale, bias: topi.nn.layer_norm(x, scale, bias, [1], 1e-5),
        [(2048, 1024), (1024,), (1024,)],
    ),
    "softmax": (topi.nn.softmax, [(2048, 1024)]),
}


def tensors_of(compute, shapes):
    inputs = [te.placeholder(shape, "float32", f"in{i}") for i, shape in enumerate(shapes)]
    return [*inputs, compute(*inputs)]


def module_of(compute, shapes):
    return tvm.IRModule({"main": te.create_prim_func(tensors_of(compute, shapes))})


@derived_object
class CountingModel(ms.cost_model.PyCostModel):
    def __init__(self, model):
        super().__init__()
        self.model = model
        self.scored = 0

    def predict(self, context, candidates):
        self.scored += len(candidates)
        return self.model.predict(context, candidates)


def search_rate(name):
    """Candidates that the evolutionary search scores in a second, on one thread, for an H100."""

    def context(strategy):
        return ms.TuneContext(
            module_of(*WORKLOADS[name]),
            target=tvm.target.Target("nvidia/nvidia-h100"),
            space_generator="post-order-apply",
            search_strategy=strategy,
            num_threads=1,
            rand_state=1,
        )

    sampler = context("replay-trace")
    sketches = sampler.generate_design_space()
    sampler.pre_tuning(64, 64, sketches)
    candidates = sampler.generate_measure_candidates()
    # Only the model's speed matters here, so it learns random costs.
    model = ms.cost_model.XGBModel(num_warmup_samples=0, num_tuning_cores=1)
    costs = np.random.default_rng(1).lognormal(-6, 1, len(candidates)).tolist()
    model.update(sampler, candidates, [ms.runner.RunnerResult([cost], None) for cost in costs])

    search = context(ms.search_strategy.EvolutionarySearch(population_size=128))
    counter = CountingModel(model)
    search.pre_tuning(64, 64, sketches, ms.database.MemoryDatabase(), counter)
    start = time.perf_counter()
    search.generate_measure_candidates()
    return counter.scored / (time.perf_counter() - start)


def quick_builder(threads):
    """TVM's builder, without its slow import of tensor intrinsics in each new worker."""

    def build(module, target, _params):  # A nested function is sent whole, not imported from here.
        module = RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)
        return tvm.tirx.build(module, target=target)

    return ms.builder.LocalBuilder(max_workers=threads, f_build=build)


def this_cpu(threads):
    mcpu = tvm.target.codegen.llvm_get_system_cpu()
    return tvm.target.Target({"kind": "llvm", "mcpu": mcpu, "num-cores": threads})


def tune(name, folder, trials, threads):
    """Tune on this CPU, and keep the winner and the time that tuning took in `folder`."""
    target, builder = this_cpu(threads), quick_builder(threads)
    np.random.seed(1)  # The model's warm-up scores come from the global generator.
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        records = ms.tune_tir(
            module_of(*WORKLOADS[name]),
            target,
            scratch,
            trials,
            num_trials_per_iter=64,
            builder=builder,
            runner=ms.runner.LocalRunner(),
            cost_model=ms.cost_model.XGBModel(num_warmup_samples=64, num_tuning_cores=threads),
            strategy=ms.search_strategy.EvolutionarySearch(population_size=512),
            num_tuning_cores=threads,
            seed=1,
        ).get_all_tuning_records()
    summary = {"tuning_seconds": time.perf_counter() - start, "trials": len(records)}
    best = min(records, key=lambda record: np.mean([float(s) for s in record.run_secs or [1e10]]))
    (built,) = builder.build([ms.builder.BuilderInput(best.as_measure_candidate().sch.mod, target)])
    folder.mkdir(parents=True, exist_ok=True)
    shutil.move(str(built.artifact_path), folder / f"{name}.tar")
    (folder / f"{name}.json").write_text(json.dumps(summary))
    return summary


def time_winner(name, folder):
    """The seconds of the kernel that `tune` kept: the lower quartile, as cinnpy takes it."""
    rng = np.random.default_rng(0)
    shapes = [[int(size) for size in tensor.shape] for tensor in tensors_of(*WORKLOADS[name])]
    arrays = [tvm.runtime.tensor(rng.standard_normal(shape, np.float32)) for shape in shapes]
    kernel = tvm.runtime.load_module(str(folder / f"{name}.tar"))
    timer = kernel.time_evaluator("main", tvm.cpu(), number=1, repeat=25, min_repeat_ms=5)
    return float(np.quantile(timer(*arrays).results, 0.25))


def logged_module(operator, shapes, stride, pad):
    if operator == "matmul":
        return module_of(matmul, shapes)
    convolve = topi.nn.conv2d_nchw if operator == "conv2d" else topi.nn.depthwise_conv2d_nchw
    return module_of(lambda x, w: convolve(x, w, stride, pad, 1), shapes)


def logged_candidate(module, splits, unroll):
    """The MetaSchedule equal of an Ansor record's multi-level tiling."""
    *tilings, second_copy, first_copy = splits
    sch = tvm.s_tir.Schedule(module)
    *padding, block = sch.get_child_blocks(sch.get_sblock("root"))
    parts = [
        sch.split(loop, [None, *factors])
        for loop, factors in zip(sch.get_loops(block), tilings, strict=True)
    ]
    s = list(zip(*(part for part in parts if len(part) == 5), strict=True))
    r = list(zip(*(part for part in parts if len(part) == 3), strict=True))
    sch.reorder(*s[0], *s[1], *s[2], *r[0], *r[1], *s[3], *r[2], *s[4])
    outer = [sch.fuse(*level) for level in s[:3]]
    for loop, axis in zip(outer, ("blockIdx.x", "vthread.x", "threadIdx.x"), strict=True):
        sch.bind(loop, axis)
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), outer[2], preserve_unit_loops=True)
    threads = math.prod(factors[1] for factors in tilings if len(factors) == 4)
    for index, (lanes,) in enumerate((first_copy, second_copy)):
        copy = sch.cache_read(block, index, "shared")
        sch.compute_at(copy, r[0][-1], preserve_unit_loops=True)
        fused = sch.fuse(*sch.get_loops(copy)[-len(s[0]) :])
        _, thread, lane = sch.split(fused, [None, threads, lanes])
        sch.vectorize(lane)
        sch.bind(thread, "threadIdx.x")
    for stage in padding:
        sch.compute_inline(stage)
    if unroll:
        sch.annotate(outer[0], "pragma_auto_unroll_max_step", unroll)
        sch.annotate(outer[0], "pragma_unroll_explicit", 1)
    sch.decompose_reduction(block, r[0][0])
    return ms.MeasureCandidate(sch, [])


def save_features(job):
    """For the records in a file from tvm_features.py, write records x stores x 164 beside it."""
    described = json.loads(job.read_text())
    module = logged_module(*described["workload"])
    context = ms.TuneContext(module, target=tvm.target.Target("nvidia/nvidia-v100"), num_threads=1)
    candidates = [logged_candidate(module, *record) for record in described["records"]]
    rows = ms.feature_extractor.PerStoreFeature().extract_from(context, candidates)
    features = np.stack([row.numpy() for row in rows]).astype("float32")
    np.savez_compressed(job.with_suffix(".npz"), features=features)
    return len(features)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["throughput", "tune", "time", "features"])
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS))
    parser.add_argument("--trials", type=int, default=128)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    os.environ["TVM_NUM_THREADS"] = str(args.threads)
    if args.command == "throughput":
        result = {name: search_rate(name) for name in args.workloads}
    elif args.command == "tune":
        result = {n: tune(n, *args.paths, args.trials, args.threads) for n in args.workloads}
    elif args.command == "time":
        result = {name: time_winner(name, *args.paths) for name in args.workloads}
    else:
        result = [save_features(job) for job in args.paths]
    print(json.dumps(result))


if __name__ == "__main__":
    main()

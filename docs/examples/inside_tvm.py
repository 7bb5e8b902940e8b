"""TVM MetaSchedule tunes a small dense layer on this CPU, guided by a model of ours."""

import tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule as ms

import cinnpy

x, w = te.placeholder((64, 128)), te.placeholder((96, 128))
mcpu = tvm.target.codegen.llvm_get_system_cpu()
target = tvm.target.Target({"kind": "llvm", "mcpu": mcpu, "num-cores": 2})

model = cinnpy.load_model("pretrained-cpu")
ms.tune_tir(
    te.create_prim_func([x, w, topi.nn.dense(x, w)]),
    target,
    work_dir="work",
    max_trials_global=8,
    num_trials_per_iter=8,
    cost_model=cinnpy.tvm_cost_model(model, device="cpu"),
    builder=ms.builder.LocalBuilder(timeout_sec=600),  # Each worker first imports all of TVM.
    strategy=ms.search_strategy.EvolutionarySearch(population_size=64),
)
model.save("tuned.ubj")  # With what TVM's measurements have taught it.

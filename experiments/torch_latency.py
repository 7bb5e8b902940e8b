"""Compare estimate_torch with whole networks that others timed on real GPUs.

neusight: 42 runs of BERT and two GPTs in float32, on eight GPUs.
timm: image networks under autocast, on three GPUs of which no operator was ever timed.

No model here learns from a network's total. It needs transformers, or timm, and the folder of
tables that datasets/README.md describes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import cinnpy
from cinnpy.bridges.torch.estimates import estimate_launches
from cinnpy.bridges.torch.tracing import trace
from cinnpy.features.library import Calls
from cinnpy.space import Candidates
from cinnpy.space.routines import routines_of
from cinnpy.targets.library_rates import library_gflops
from experiments.common import markdown, progress
from experiments.pretrain import library_model
from experiments.ship_library_times import NAME, TARGETS

NEUSIGHT_TARGETS = {name.replace(" ", "_"): gpu for name, gpu in TARGETS.items()}
NEUSIGHT_TARGETS["AMD_Instinct_MI250"] = "mi250"
# Cards with one chip. Holding one out holds them all out.
SAME_CHIP = [
    {"a100-pcie", "a100-80gb", "a100-80gb-pcie"},
    {"h100", "h200"},
    {"mi210", "mi250"},
]
TIMM_TARGETS = {"3090": "rtx3090", "4090": "rtx4090", "5090": "rtx5090"}
TIMM_KEY = ("model", "size", "batch", "layout")  # Runs that agree in these launch the same.
TIMM_NETWORKS = {
    "reported": """
        resnet18 resnet50 resnext50_32x4d vgg16 densenet121 inception_v3 regnety_032 repvgg_b0
        mobilenetv2_100 mobilenetv3_large_100 efficientnet_b0 tf_efficientnetv2_s convnext_tiny
        vit_base_patch16_224 deit_small_patch16_224 beit_base_patch16_224 mixer_b16_224
        swin_tiny_patch4_window7_224 maxvit_tiny_tf_224 mobilevit_s
    """.split(),
    # The rules for PyTorch's operators, and the widths of the intervals, were chosen on these.
    "chosen-on": """
        resnet34 resnet101 seresnet50 wide_resnet50_2 vgg11 dla34 cspdarknet53 xception41 dpn68
        regnetx_016 mnasnet_100 ghostnet_100 rexnet_100 convnext_small poolformer_s12 gmlp_s16_224
        vit_small_patch32_224 vit_large_patch16_224 pit_s_224 pvt_v2_b1 cait_xxs24_224 levit_256
    """.split(),
}


def neusight_runs(folder):
    """Return the measured runs, each with its GPU and its launches."""
    import transformers

    configs = json.loads((folder / "neusight" / "models.json").read_text())
    runs = pd.read_csv(folder / "neusight" / "networks.csv")
    launches = {}
    for name, batch, length in set(zip(runs.model, runs.batch, runs.seq, strict=True)):
        config = transformers.AutoConfig.for_model(**configs[name])
        kind = "SequenceClassification" if name.startswith("bert") else "CausalLM"
        with torch.device("meta"):
            maker = getattr(transformers, f"AutoModelFor{kind}")
            module = maker.from_config(config, attn_implementation="eager")
        ids = torch.ones(batch, length, dtype=torch.long)
        launches[name, batch, length] = trace(module, (ids,), {}, None).launches
    return runs.assign(
        gpu=runs.device.map(NEUSIGHT_TARGETS),
        launches=[launches[run.model, run.batch, run.seq] for run in runs.itertuples()],
    )


def timm_runs(folder, names):
    """Return each network's eager runs at its smallest size, with each GPU's newest PyTorch."""
    import timm

    runs = pd.read_csv(folder / "timm" / "inference.csv.xz")
    runs = runs[runs.model.isin(names) & runs.device.isin(TIMM_TARGETS) & (runs.compiled == 0)]
    runs = runs.astype({"size": int, "batch": int})
    runs = runs.sort_values(["torch", "size"], ascending=[False, True])
    runs = runs.drop_duplicates(["model", "device", "layout"]).sort_values(["model", "device"])
    launches = {}
    for name, size, batch, layout in set(zip(*map(runs.get, TIMM_KEY), strict=True)):
        order = torch.channels_last if layout == "nhwc" else torch.contiguous_format
        module = timm.create_model(name).to(memory_format=order)
        images = torch.empty((batch, 3, size, size), device="meta", memory_format=order)
        launches[name, size, batch, layout] = trace(module, (images,), {}, torch.float16).launches
    keys = zip(*map(runs.get, TIMM_KEY), strict=True)
    return runs.assign(gpu=runs.device.map(TIMM_TARGETS), launches=[launches[k] for k in keys])


def estimates(runs, model_for):
    """Return each run's estimated milliseconds, and whether its interval holds the measured."""
    found = []
    for run in runs.itertuples():
        estimate = estimate_launches(run.launches, cinnpy.get_target(run.gpu), model_for(run.gpu))
        low, high = np.multiply(estimate.interval, 1e3)
        found.append((estimate.seconds * 1e3, low <= run.time_ms <= high, high / low))
    return pd.DataFrame(found, runs.index, ["ms", "covered", "width"])


def simple_estimates(run):
    """Return the milliseconds by our formula alone, and by a roofline at 85% of the peak rates."""
    gpu, formula, roofline = cinnpy.get_target(run.gpu), 0.0, 0.0
    every = Candidates.of(call.on(gpu) for launch in run.launches for call in launch.calls)
    for routine, _, sizes in routines_of(every):
        calls = Calls(routine, sizes)
        flops = 2 * calls.shape.batch * calls.shape.rows * calls.shape.cols * calls.shape.terms
        peak = np.maximum(flops / library_gflops(gpu, routine.dtype), calls.bytes / gpu.gbps)
        formula, roofline = formula + calls.seconds.sum(), roofline + peak.sum() / 0.85e9
    return {"formula": formula * 1e3, "roofline": roofline * 1e3}


def without_chip(data, gpu, seed):
    """Return a model that has seen no call of this GPU, nor of another card with its chip."""
    barred = next((cards for cards in SAME_CHIP if gpu in cards), {gpu})
    devices = data.to_frame().device.astype(str).str.partition(":")[2]
    return library_model(data[~devices.isin(barred).to_numpy()], seed)


def report(runs, found, by, others=None):
    """Print the mean error of each estimate, and how often the intervals hold."""
    simple = pd.DataFrame(map(simple_estimates, runs.itertuples()), runs.index)
    times = pd.DataFrame({name: each.ms for name, each in found.items()} | (others or {}))
    errors = times.join(simple).div(runs.time_ms, axis=0).sub(1).abs()
    for name, each in found.items():
        errors[f"{name}: ratio"] = each.ms / runs.time_ms
        errors[f"{name}: covered"], errors[f"{name}: high/low"] = each.covered * 1.0, each.width
    for column in by:
        markdown(pd.concat([errors.groupby(runs[column]).mean(), errors.mean().to_frame("all").T]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["neusight", "timm"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--networks", choices=list(TIMM_NETWORKS), default="reported")
    parser.add_argument("--seed", type=int, default=0, help="of the models that hold a GPU out")
    options = parser.parse_args()
    if options.which == "timm":
        runs = timm_runs(options.folder, TIMM_NETWORKS[options.networks])
        report(runs, {"cinnpy": estimates(runs, lambda gpu: None)}, ["model", "gpu", "layout"])
        return
    runs, data, held_out = neusight_runs(options.folder), cinnpy.load_dataset(NAME), {}
    for gpu in runs.gpu.unique():
        progress(f"training without {gpu}")
        held_out[gpu] = without_chip(data, gpu, options.seed)
    found = {
        "shipped": estimates(runs, lambda gpu: None),
        "held out": estimates(runs, held_out.get),
    }
    report(runs, found, ["gpu", "model"], {"NeuSight": runs.neusight_ms})


if __name__ == "__main__":
    main()

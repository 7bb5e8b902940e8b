"""The whole GPU campaign in one command. A second run adds to the first one's file."""

import argparse
import datetime
import sys
import time
from collections import Counter
from pathlib import Path

import cinnpy
from cinnpy.files import (
    FileKind,
    check_output,
    has_content,
    locked,
    read_document,
    start_of,
    write_files,
)

NETWORKS = {"resnet50": 8, "mobilenet": 8, "bert_layer": 8, "llama_layer": 4}  # With batch sizes.
SIXTEEN_BITS = [
    "matmul:m=4096,n=4096,k=4096,dtype=float16",
    "matmul:m=64,n=64,k=65536,dtype=float16",
    "matmul_bias_relu:m=1000,n=3072,k=768,dtype=float16",
    "batch_matmul:batch=96,m=512,n=512,k=64,dtype=float16,layout=nt",
    *(f"linear:m={m},n=14336,k=4096,dtype=bfloat16" for m in (1, 32, 2048)),
    "conv2d:n=8,c=128,h=28,w=28,f=128,kh=3,kw=3,pad=1,dtype=float16",
    "softmax:rows=1,cols=128256,dtype=float16",
    "rms_norm:rows=2048,cols=4096,dtype=bfloat16",
]
CACHE_MULTIPLE = 8  # The bandwidth test's array, over the largest cache.
SELF_CHECK = [
    "matmul:m=67,n=129,k=45",
    "conv2d:n=1,c=5,h=19,w=23,f=9,kh=3,kw=3,pad=1,dtype=float16",
    "linear:m=130,n=136,k=200,dtype=bfloat16",
    "layer_norm:rows=33,cols=1..777",
]
GPU_VENDOR_NOTE = (
    "Vendor times are CuPy's: convolutions are im2col and cuBLAS, not cuDNN, "
    "and they and batched matmuls compute float16 in float32.\n"
)
# People edit a card, and a run only adds to it, so any text will do.
CARD_FILE = FileKind("dataset's card", lambda path: b"\0" not in start_of(path))


def campaign_workloads():
    """Without the networks' many plain adds and relus, which would teach the same thing."""
    layers = [
        task.workload for name, batch in NETWORKS.items() for task in cinnpy.network(name, batch)
    ]
    plain = [name for name in layers if name.startswith(("add:", "relu:"))]
    return [*SIXTEEN_BITS, *(name for name in layers if name not in plain), *plain[::4]]


def self_check(measurer):
    """Stop now, and not after minutes of failures, if small kernels do not give right results."""
    for name in SELF_CHECK:
        results = list(
            measurer.measure(cinnpy.search_space(name, measurer.target).sample(2, seed=0))
        )
        if failed := [result for result in results if not result.ok]:
            raise cinnpy.SetupError(
                f"the self-check failed on {name}: {failed[0].outcome}: {failed[0].message}"
            )


def bandwidth(measurer):
    """GB/s of reading and writing an array far larger than the caches."""
    cells = int(CACHE_MULTIPLE * max(measurer.target.l2_bytes, measurer.target.l3_bytes) / 4)
    candidates = cinnpy.search_space(f"relu:shape={cells}", measurer.target).sample(6, seed=0)
    return max(
        (8 * cells / r.seconds / 1e9 for r in measurer.measure(candidates) if r.ok), default=0
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--trials", type=int, help="also stop at this many for each workload")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--output", type=Path, help="by default, datasets/DEVICE.parquet")
    options = parser.parse_args(arguments)
    deadline = time.monotonic() + 60 * options.minutes

    def say(text):
        print(text, file=sys.stderr, flush=True)

    with cinnpy.Measurer(options.target, cinnpy.Timing(budget=0.01)) as measurer:
        target = measurer.target
        output = options.output or Path("datasets", f"{target.name.replace(' ', '-')}.parquet")
        card_file = check_output(output.with_suffix(".md"), CARD_FILE)
        self_check(measurer)
        rates = f"{bandwidth(measurer):.0f} GB/s and {measurer.peak_gflops():.0f} float32 GFLOP/s"
        say(rates)
        minutes = max(deadline - time.monotonic(), 1) / 60
        data = cinnpy.collect(
            campaign_workloads(),
            measurer,
            output,
            minutes=minutes,
            trials=options.trials,
            report=say,
        )
    card = (
        f"## {target.key}, {datetime.date.today()}\n\n"
        f"Collected by `python -m experiments.collect_gpu` with {measurer.compiler}.\n"
        f"The device measured {rates}.\n"
        f"{GPU_VENDOR_NOTE if target.is_gpu else ''}"
        f"The file now has {len(data)} records of {len(set(data.tasks))} workloads.\n"
        f"Origins: {dict(Counter(data.column('origin')))}. Outcomes: "
        f"{dict(Counter(data.column('outcome')))}.\n\n"
    )
    with locked(card_file):
        earlier = read_document(card_file) if has_content(card_file) else b""
        write_files(CARD_FILE, {card_file: earlier + card.encode()})
    print(card, end="")


if __name__ == "__main__":
    try:
        main()
    except (cinnpy.CinnpyError, OSError) as error:
        sys.exit(f"error: {error}")

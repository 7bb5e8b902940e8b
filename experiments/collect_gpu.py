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
from cinnpy.space import SearchSpace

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
SELF_CHECK = [  # Small, and between them they have each family of the campaign's sketches.
    "matmul:m=67,n=129,k=45",
    "layer_norm:rows=33,cols=1..777",
    "conv2d:n=1,c=5,h=19,w=23,f=9,kh=3,kw=3,pad=1,dtype=float16",
    "matmul:m=48,n=56,k=4100,dtype=float16",
    "softmax:rows=2,cols=8200,dtype=float16",
    "linear:m=1,n=136,k=4104,dtype=bfloat16",
    "max_pool2d:n=1,c=3,h=9,w=21,kh=3,kw=2,stride=2,pad=1",
]
CHECKED_OF_EACH = 2
GPU_VENDOR_NOTE = (
    "Vendor times are CuPy's: convolutions are im2col and cuBLAS, not cuDNN, "
    "and they, batched matmuls and matmuls with a bias compute float16 in float32.\n"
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


def family_name(family):
    """Name a family of sketches by its rules and its type, so that it holds across workloads."""
    return f"{' + '.join(sorted(family.rules))} in {family.template.workload.inputs[0].dtype}"


def start_self_check(measurer):
    """Start to build small kernels of every family. Returns each with its family and its build."""
    return [
        (family_name(family), candidate, measurer.start_build(candidate))
        for name in SELF_CHECK
        for family in cinnpy.search_space(name, measurer.target).families.values()
        for candidate in SearchSpace([family]).sample(CHECKED_OF_EACH, seed=0)
    ]


def failed_families(measurer, started):
    """Run the self-check's kernels. Returns what went wrong, by family.

    A kernel that fails as it runs costs a new worker, so its family would waste the campaign's
    minutes. One that does not build says little about its family, unless none of them does.
    """
    failed, unbuilt, working = {}, {}, set()
    for family, candidate, _ in started:
        if family not in failed:
            (result,) = measurer.measure([candidate])
            cause = f"{candidate.template.name}: {result.outcome}: {result.message}"
            if result.ok:
                working.add(family)
            else:
                (unbuilt if result.outcome == "build_error" else failed)[family] = cause
    return {family: cause for family, cause in unbuilt.items() if family not in working} | failed


def without_families(spaces, failed):
    """Return a task for each workload that has sketches of other families."""
    tasks = []
    for name, space in spaces.items():
        if sound := [f for f in space.families.values() if family_name(f) not in failed]:
            tasks.append(cinnpy.Task(name, space=SearchSpace(sound)))
    if not tasks:
        raise cinnpy.SetupError(f"the self-check left nothing to measure: {failed}")
    return tasks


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
        started = start_self_check(measurer)  # They compile while the spaces are made.
        spaces = {name: cinnpy.search_space(name, target) for name in campaign_workloads()}
        failed = failed_families(measurer, started)
        tasks = without_families(spaces, failed)
        left_out = "".join(
            f"Left out by the self-check: {family} ({' '.join(cause.split())[:300]}).\n"
            for family, cause in failed.items()
        )
        if lost := sorted(set(spaces) - {task.workload for task in tasks}):
            left_out += f"These workloads have no other sketch: {' '.join(lost)}.\n"
        rates = f"{bandwidth(measurer):.0f} GB/s and {measurer.peak_gflops():.0f} float32 GFLOP/s"
        say(left_out + rates)
        minutes = max(deadline - time.monotonic(), 1) / 60
        data = cinnpy.collect(
            tasks, measurer, output, minutes=minutes, trials=options.trials, report=say
        )
    card = (
        f"## {target.key}, {datetime.date.today()}\n\n"
        f"Collected by `python -m experiments.collect_gpu` with {measurer.compiler}.\n"
        f"The device measured {rates}.\n{left_out}"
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

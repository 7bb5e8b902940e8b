"""What the commands do with an ONNX file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import cinnpy
from cinnpy.cli.common import Json, ModelOption, Plugins, TargetOption, note, show

Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", help="NAME=VALUE, for each dynamic dimension of an ONNX file."),
]
Winograd = Annotated[
    bool, typer.Option(help="Let an ONNX file's 3x3 convolutions use Winograd's algorithm.")
]


def is_onnx_file(name: str) -> bool:
    """By its name alone, so that a missing file is reported as one."""
    return name.lower().endswith(".onnx")


def read_graph(path: str | Path, dims: Sequence[str] | None, winograd: bool) -> Any:
    values: dict[str, int] = {}
    for item in dims or ():
        name, _, value = item.rpartition("=")
        if not (name and value.isascii() and value.isdigit()) or name in values:
            raise cinnpy.InputError(f"give each --dim once, as in batch=1, and not as {item!r}")
        values[name] = int(value)
    graph = cinnpy.load_graph(path, values, winograd=winograd)
    note(f"{path}: {len(graph.layers)} layers, {len(graph.tasks)} of them distinct")
    return graph


def report_network(
    network: Any,
    path: str,
    tasks: Sequence[Any],
    results: Sequence[Any],
    may_run: bool,
    as_json: bool,
) -> None:
    """Each layer's time, and then the whole network's beside ONNX Runtime's."""
    from cinnpy.graphs.comparison import compare
    from cinnpy.tuning.result import format_seconds

    target = results[0].candidate.sketch.target
    threads = cinnpy.get_target("cpu").cores if target.is_gpu else target.cores
    whole = compare(network, path, threads) if may_run or not target.is_gpu else None
    layers = list(zip(tasks, results, strict=True))
    if as_json:
        totals = {key: sum(getattr(r, key) for r in results) for key in ("trials", "new_trials")}
        rows = [result.summary() | {"count": task.weight} for task, result in layers]
        print(
            json.dumps(
                {**(whole.summary() if whole else {"seconds": None}), **totals, "tasks": rows}
            )
        )
    else:
        print(f"{'count':>5} {'trials':>6} {'each':>10}  layer")
        for task, result in layers:
            seconds = format_seconds(result.seconds)
            print(f"{task.weight:>5} {result.trials:>6} {seconds:>10}  {task.workload.name}")
        print(whole or f"not run: with no trials, {target.key} is not used")
    if whole and whole.is_wrong:
        raise cinnpy.CinnpyError(
            "the network's outputs differ from ONNX Runtime's; nothing was saved or exported"
        )


def estimate(
    network: Annotated[Path, typer.Argument(help="An ONNX file.")],
    target: TargetOption = "cpu",
    dim: Dims = None,
    model: ModelOption = None,
    winograd: Winograd = False,
    as_json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Estimate a network's latency with our untuned kernels, on a device that you need not have."""
    device = cinnpy.get_target(target)
    show(read_graph(network, dim, winograd).estimate(device, model=model), as_json)

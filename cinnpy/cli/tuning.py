"""The commands that run kernels."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

import cinnpy
from cinnpy.cli.common import (
    Json,
    ModelOption,
    Output,
    Plugins,
    Seed,
    TargetOption,
    note,
    refuse_inputs,
    show,
    writable,
)
from cinnpy.cli.networks import Dims, Winograd, is_onnx_file, read_graph, report_network

Workloads = Annotated[
    list[str],
    typer.Argument(
        help="Such as matmul:m=512,n=512,k=512, a network such as resnet50, or an ONNX file."
    ),
]
Ray = Annotated[str | None, typer.Option(help="Build and time on the Ray cluster at this address.")]
Cache = Annotated[str, typer.Option(help="Time with a warm or a cold cache.")]
Timeout = Annotated[
    float | None, typer.Option(help="Seconds after which a candidate counts as hung.")
]


def _tasks(names: list[str], dims: list[str] | None) -> list:
    from cinnpy.graphs.known_networks import NETWORKS

    def tasks_of(name: str) -> list:
        if is_onnx_file(name):
            return read_graph(name, dims, winograd=False).tasks
        return cinnpy.network(name) if name in NETWORKS else [cinnpy.Task(name)]

    if dims and not any(map(is_onnx_file, names)):
        raise cinnpy.InputError("--dim is for an ONNX file, whose name ends in .onnx")
    return [task for name in names for task in tasks_of(name)]


def tune(
    workloads: Workloads,
    target: TargetOption = "cpu",
    trials: Annotated[
        int,
        typer.Option(min=0, help="The budget, earlier runs' trials included. 0 needs no device."),
    ] = 64,
    db: Annotated[
        Path | None, typer.Option(help="Record every result here, and resume from it.")
    ] = None,
    model: ModelOption = None,
    seed: Seed = 0,
    strategy: Annotated[
        str, typer.Option(help="evolution, random, climb, anneal, or a plugin's.")
    ] = "evolution",
    scheduler: Annotated[
        str, typer.Option(help="For several tasks: gain or round_robin.")
    ] = "gain",
    export: Annotated[
        Path | None,
        typer.Option(help="Write the kernel's source and header here, or a network's folder."),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(help="Write a file for load_kernel or load_network.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The exported function's name, such as matmul_512.")
    ] = None,
    dim: Dims = None,
    winograd: Winograd = False,
    cache: Cache = "warm",
    timeout: Timeout = None,
    ray: Ray = None,
    as_json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Find a fast kernel for a workload, or for a network's layers under one budget."""
    is_network = len(workloads) == 1 and is_onnx_file(workloads[0])
    if winograd and not is_network:
        raise cinnpy.InputError("--winograd is for one ONNX file")
    graph = read_graph(workloads[0], dim, winograd) if is_network else None
    tasks = graph.tasks if graph else _tasks(workloads, dim)
    if (export or save) and len(tasks) > 1 and not graph:
        raise cinnpy.InputError("--export takes one workload or ONNX file, and so does --save")
    _check_outputs(export, name, save, is_network, [db, model, target, *workloads])
    results = cinnpy.tune_tasks(
        tasks, target, trials, scheduler=scheduler, seed=seed, model=model, database=db,
        timing=cinnpy.Timing(cache, timeout=timeout), ray=ray, progress=True, strategy=strategy,
    )  # fmt: skip
    product = graph.network(results) if graph else results[0].kernel
    if graph:  # First, since it raises if the network is wrong, and then nothing may be replaced.
        report_network(product, workloads[0], tasks, results, trials > 0 and not ray, as_json)
    if export:
        product.export(export, name)
    if save:
        product.save(save)
    if not graph and len(results) == 1:
        show(results[0], as_json)
    elif not graph:
        _report_tasks(tasks, results, as_json)


def _check_outputs(
    export: Path | None, name: str | None, save: Path | None, is_network: bool, inputs: list
) -> None:
    """Before the tuning, so that a mistake costs no time."""
    from cinnpy.codegen.printer import check_function_name
    from cinnpy.codegen.writing import export_paths
    from cinnpy.graphs.export import check_export
    from cinnpy.measure.saved import SAVED_FILE

    if name is not None:
        if not export:
            raise cinnpy.InputError("--name names the function that --export writes")
        check_function_name(name)
    if save:
        writable(save, SAVED_FILE, [*inputs, export])
    if export:
        refuse_inputs(export, inputs)
    if export and is_network:
        check_export(export, name)
    elif export:
        for path in export_paths(export):  # The header may be an input too.
            refuse_inputs(path, inputs)


def _report_tasks(tasks: list, results: list, as_json: bool) -> None:
    distinct = list({id(result): result for result in results}.values())
    times = [
        task.weight * (result.seconds or math.nan)
        for task, result in zip(tasks, results, strict=True)
    ]
    totals = {
        name: sum(getattr(result, name) for result in distinct) for name in ("trials", "new_trials")
    }
    seconds = None if math.isnan(sum(times)) else sum(times)
    if as_json:
        print(
            json.dumps(
                {"seconds": seconds, **totals, "tasks": [result.summary() for result in results]}
            )
        )
    else:
        print(
            *distinct,
            f"weighted total: {f'{seconds:.4g} s' if seconds else 'not measured'}",
            sep="\n",
        )


def collect(
    workloads: Workloads,
    output: Output,
    target: TargetOption = "cpu",
    minutes: Annotated[float | None, typer.Option(help="Stop after this long.")] = None,
    trials: Annotated[
        int | None, typer.Option(help="Stop at this many candidates for each workload.")
    ] = None,
    model: ModelOption = None,
    seed: Seed = 0,
    dim: Dims = None,
    cache: Cache = "warm",
    timeout: Timeout = None,
    ray: Ray = None,
    plugin: Plugins = None,
) -> None:
    """Measure random and model-guided candidates, and add them to a dataset."""
    from cinnpy.data.dataset import DATASET_FILE

    writable(output, DATASET_FILE, [model, target])
    works = [cinnpy.workload(task.workload) for task in _tasks(workloads, dim)]
    limit = math.inf if minutes is None else minutes
    with cinnpy.Measurer(target, cinnpy.Timing(cache, timeout=timeout), ray) as measurer:
        data = cinnpy.collect(
            works,
            measurer,
            output,
            minutes=limit,
            trials=trials,
            model=model,
            seed=seed,
            report=note,
        )
    failed = sum(map(math.isnan, data.seconds))
    print(f"{output}: {len(data)} records of {len(set(data.tasks))} workloads, {failed} failed")

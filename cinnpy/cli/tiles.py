"""cinnpy tile-config"""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import cinnpy
from cinnpy.cli.common import Json, Output, Plugins, Seed, TargetOption, note, writable
from cinnpy.cli.tuning import Ray

app = typer.Typer(help="One config for each bucket of dynamic shapes.", no_args_is_help=True)
Configs = Annotated[
    Path, typer.Argument(help="A store of ours, a file of Paddle's, or a folder of those.")
]
Dynamic = Annotated[
    str | None, typer.Option(help="Which sizes are dynamic: both, rows, cols or none.")
]
Device = Annotated[
    str | None, typer.Option("--target", help="Whose entries, if there are several devices'.")
]
AXES = {"both": ("rows", "cols"), "rows": ("rows",), "cols": ("cols",), "none": ()}


def _axes(text: str) -> tuple[str, ...]:
    if text not in AXES:
        raise cinnpy.InputError(f"--dynamic must be one of {', '.join(AXES)}, not {text!r}")
    return AXES[text]


def _span(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([1-9][0-9]*)(?:\.\.([1-9][0-9]*))?", text)) or int(
        found[1]
    ) > int(found[2] or found[1]):
        raise cinnpy.InputError(f"write a range as LOW..HIGH, from 1 up, not {text!r}")
    return int(found[1]), int(found[2] or found[1])


def _select(file: Path, target: str | None, dynamic: str | None) -> Any:
    """The entries of one device and one choice of dynamic sizes."""
    from cinnpy import tile_config

    entries = tile_config.load_configs(file).entries
    entries = [e for e in entries if len(e.bucket) == 2] or entries
    if target:
        entries = [e for e in entries if e.is_for(cinnpy.get_target(target))]
    if dynamic:
        entries = [e for e in entries if e.dynamic == _axes(dynamic)]
    if len(devices := {entry.device for entry in entries}) > 1:
        raise cinnpy.InputError(
            f"{file} has entries for {', '.join(sorted(devices))}; choose with --target"
        )
    if len({entry.dynamic for entry in entries}) > 1:
        raise cinnpy.InputError(
            f"{file} has entries for several choices of dynamic sizes; choose with --dynamic"
        )
    return tile_config.Store(entries)


@app.command()
def search(
    programs: Annotated[
        list[str],
        typer.Argument(
            help="Row-wise operators, such as layer_norm rms_norm. Their times are summed."
        ),
    ],
    output: Output,
    target: TargetOption = "cpu",
    rows: Annotated[str, typer.Option(help="The part of the grid to search.")] = "2..1023",
    cols: Annotated[str, typer.Option(help="Likewise.")] = "2..1023",
    dynamic: Dynamic = "both",
    strategy: Annotated[str, typer.Option(help="guided, exhaustive, or one of tune's.")] = "guided",
    share: Annotated[
        float, typer.Option(help="Of each bucket's configs to measure, unless exhaustive.")
    ] = 0.25,
    shapes: Annotated[int, typer.Option(help="The most shapes to time in a bucket.")] = 8,
    histogram: Annotated[
        Path | None, typer.Option(help="Real shapes to weigh by: a CSV of rows, cols, count.")
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option("--range", help="A knob's values: warp_num=1..8, or map_lanes=8,16."),
    ] = None,
    seed: Seed = 0,
    ray: Ray = None,
    plugin: Plugins = None,
) -> None:
    """Search each bucket. A rerun with the same output goes on where it stopped."""
    from cinnpy import tile_config
    from cinnpy.tile_config.store import STORE_FILE

    writable(output, STORE_FILE, [histogram, target])
    seen = tile_config.read_histogram(histogram) if histogram else None
    objectives = [
        tile_config.Objective(program, histogram=seen, most_shapes=shapes) for program in programs
    ]
    limits = {
        knob: [
            n
            for low, high in map(_span, values.split(","))
            for n in range(low, min(high, 4096) + 1)
        ]
        for knob, _, values in (text.partition("=") for text in ranges or ())
    }
    buckets = tile_config.grid(_span(rows), _span(cols), _axes(dynamic or "both"))
    print(
        tile_config.search(
            objectives,
            buckets,
            target,
            store=output,
            strategy=strategy,
            share=share,
            ranges=limits,
            seed=seed,
            ray=ray,
            report=note,
        )
    )


@app.command()
def lookup(
    file: Configs,
    rows: Annotated[int, typer.Option(help="S, the spatial extent.")],
    cols: Annotated[int, typer.Option(help="R, the reduced extent.")] = 1,
    policy: Annotated[str, typer.Option(help="hybrid, optimal or default.")] = "hybrid",
    target: Device = None,
    dynamic: Dynamic = None,
    as_json: Json = False,
) -> None:
    """The config for one shape. A shape in no bucket gets the heuristic."""
    from cinnpy.targets import GPUS
    from cinnpy.tile_config.dispatcher import choose

    store = _select(file, target, dynamic)
    first = store.entries[0] if store.entries else None
    named = (gpu.key for gpu in GPUS.values() if first and first.is_for(gpu))
    device = cinnpy.get_target(
        target or next(named, "cpu" if first and first.device.startswith("cpu:") else "a100")
    )
    axes = first.dynamic if first else _axes(dynamic or "both")
    # Without a reduction every cell is a row, which is also what the heuristic must see.
    shape = (rows * cols, 1) if first and len(first.bucket) == 1 and cols > 0 else (rows, cols)
    entry = choose(store, *shape, device, axes, policy)
    found = {
        **entry.config,
        "from": entry.device,
        "bucket": [[d.low, d.high] for d in entry.bucket],
    }
    print(
        json.dumps(found)
        if as_json
        else "\n".join(f"{name}: {value}" for name, value in found.items())
    )


@app.command("import")
def import_(path: Configs, output: Output) -> None:
    """Add Paddle's tile configs to a store of ours."""
    from cinnpy import tile_config
    from cinnpy.tile_config.store import STORE_FILE, add_to_file

    writable(output, STORE_FILE, [path])
    new = tile_config.load_configs(path).entries
    store = add_to_file(output, tile_config.Store(new))
    print(f"{output}: {len(store.entries)} entries, {len(new)} from {path}")


@app.command()
def export(
    file: Configs,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The root folder of Paddle's layout.")
    ],
    device: Annotated[
        str | None, typer.Option(help="The GPU's full name, which Paddle finds its folder by.")
    ] = None,
) -> None:
    """Write a store in Paddle's layout and format."""
    from cinnpy import tile_config

    print(*tile_config.export_paddle(tile_config.load_configs(file), output, device), sep="\n")


@app.command()
def plot(
    file: Configs,
    output: Output,
    knob: Annotated[str | None, typer.Option(help="The knob to colour by.")] = None,
    target: Device = None,
    dynamic: Dynamic = None,
) -> None:
    """Draw a heat map of the winners over the grid."""
    from matplotlib.figure import Figure

    from cinnpy import plots, tile_config

    writable(output, plots.picture_kind(output), [file])
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    tile_config.heat_map(_select(file, target, dynamic), knob, figure.subplots())
    plots.save(figure, output)
    print(output)

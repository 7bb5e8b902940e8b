"""The winners over the grid."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cinnpy import plots
from cinnpy.errors import InputError
from cinnpy.tile_config.store import Store


def heat_map(store: Store, knob: str | None = None, ax: Axes | None = None) -> Axes:
    """The winners over the grid.

    Each cell shows its whole config, in the colour of one knob: by default the most varied.
    """
    entries = [entry for entry in store.entries if len(entry.bucket) == 2]
    if len({(entry.device, entry.dynamic) for entry in entries}) != 1:
        raise InputError(
            "a heat map needs rows x cols entries of one device, with one choice of dynamic axes"
        )
    knobs = list(entries[0].config)
    knob = knob or max(knobs, key=lambda name: len({entry.config[name] for entry in entries}))
    if knob not in knobs:
        raise InputError(f"there is no knob {knob!r}; there are {', '.join(knobs)}")
    rows, cols = (sorted({entry.bucket[d].low for entry in entries}) for d in (0, 1))
    winners = [[Store(entries).lookup(s, r) for r in cols] for s in rows]
    colours = pd.DataFrame(
        [[np.log2(e.config[knob]) if e else np.nan for e in line] for line in winners], rows, cols
    )
    labels = pd.DataFrame(
        [[",".join(map(str, e.config.values())) if e else "" for e in line] for line in winners]
    )
    ax = plots.heat_map(
        colours.rename_axis(index="rows, from", columns="columns, from"), labels, ax
    )
    ax.set_title(f"{', '.join(knobs)}\ncoloured by {knob}", fontsize="medium", parse_math=False)
    return ax

"""One config for each bucket of shapes, after CINN's tile-config search."""

from cinnpy.tile_config.buckets import UNBOUNDED, bucket, grid, paddle_grid
from cinnpy.tile_config.configs import heuristic, valid_configs
from cinnpy.tile_config.dispatcher import Dispatcher
from cinnpy.tile_config.objective import Objective, read_histogram
from cinnpy.tile_config.paddle import export_paddle, load_configs
from cinnpy.tile_config.picture import heat_map
from cinnpy.tile_config.searcher import search
from cinnpy.tile_config.store import Entry, Store

__all__ = [
    "UNBOUNDED",
    "Dispatcher",
    "Entry",
    "Objective",
    "Store",
    "bucket",
    "export_paddle",
    "grid",
    "heat_map",
    "heuristic",
    "load_configs",
    "paddle_grid",
    "read_histogram",
    "search",
    "valid_configs",
]

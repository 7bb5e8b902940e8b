import pytest

import cinnpy
from cinnpy.space.tile_configs import TileConfig, can_launch, tile_candidates

A100, H100 = map(cinnpy.get_target, ("a100", "h100"))
TILE = {"block_m": 128, "block_n": 256, "block_k": 64}


def knobs(config, work="matmul:m=4096,n=4096,k=4096,dtype=float16", target=A100):
    (candidate,) = tile_candidates(cinnpy.workload(work), target, [config])
    return {name.removeprefix("c."): value for name, value in candidate.knobs.items()}


@pytest.mark.parametrize(
    "given",
    [
        {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 256, "BLOCK_SIZE_K": 64, "num_warps": 8},
        {"BM": 128.0, "BN": 256, "BK": 64, "warps": 8, "group_m": float("nan"), "maxnreg": None},
        {"tile-m": 128, "Tile N": 256, "blockK": 64, "numWarps": 8, "GROUP_SIZE_M": 8, "M": 7},
    ],
)
def test_the_usual_spellings_are_one_config(given):
    assert TileConfig.of(given) == TileConfig(128, 256, 64, warps=8)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"block_m": 16, "block_n": 16}, "needs block_k"),
        (TILE | {"warps": 0}, "warps must be a whole number"),
        (TILE | {"stages": 2.5}, "stages must be a whole number"),
        (TILE | {"stages": "four"}, "stages must be a whole number"),
        (TILE | {"BLOCK_M": 64}, "two values for block_m"),
    ],
)
def test_a_bad_config_names_its_cause(given, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        TileConfig.of(given)


def test_a_config_of_tritons_gets_square_warp_tiles_and_one_slot_less():
    wanted = {"warps_m": 2, "warps_n": 4, "warp_m": 64, "warp_n": 64, "stages": 3, "group": 8}
    assert knobs(TileConfig(**TILE, warps=8, stages=4)).items() >= wanted.items()


def test_a_config_that_lays_out_its_warps_is_taken_as_it_stands():
    wanted = {"warp_m": 32, "warp_n": 128, "stages": 4, "c_left.lanes": 2}
    config = TileConfig(**TILE, stages=4, warps_m=4, warps_n=2, lanes=2)
    assert knobs(config).items() >= wanted.items()


def test_triton_loads_cell_by_cell_unless_16_divides_a_row():
    found = knobs(TileConfig(**TILE), "matmul:m=512,n=512,k=1000,dtype=float16")
    assert (found["c_left.lanes"], found["c_right.lanes"]) == (1, 8)


@pytest.mark.parametrize(
    ("target", "stages", "fits"),
    [(A100, 4, True), (A100, 5, False), (H100, 4, True), (H100, 5, False)],
)
def test_shared_memory_decides_what_can_launch(target, stages, fits):
    """A stage is 48 KB. The A100 has 163, for all stages but one; the H100 has 227, for all."""
    assert can_launch(TileConfig(**TILE, warps=8, stages=stages), target) == fits

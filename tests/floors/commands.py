"""Run the main commands once each. `make floors` does so with the oldest releases that we allow.

They run in one process, since importing the libraries takes longer than any of the commands.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser
import pandas as pd

from cinnpy.cli import main

TESTS = Path(__file__).resolve().parents[1]
NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
layer (float[4, 8] x, float[8, 16] w) => (float[4, 16] y) {
    product = MatMul(x, w)
    y = Relu(product)
}
"""
COMMANDS = """
--help
import table --help
tune relu:shape=999 --trials 3 --db runs.db --export relu.c --json
tune matmul:m=64,n=64,k=64,dtype=float16 --target cuda:h100 --trials 0 --export matmul.cu
tune layer.onnx --trials 0 --save layer.npz
estimate layer.onnx --target cuda:a100
collect relu:shape=999 --trials 2 -o collected.parquet
explain runs.db
report runs.db -o runs.html
import metaschedule tvm -o tvm.parquet
features released/dataset.parquet -o features.csv
import table table.parquet --ok status=warm -o dataset.parquet
train dataset.parquet -o table.ubj
predict table.ubj table.csv -o scores.csv
replay table.csv --trials 8 --seeds 1 --plot curve.svg
evaluate released/dataset.parquet --model cinn --json
predict released/model.ubj released/dataset.parquet -o released.csv
train released/dataset.parquet --model forest -o forest.skops
predict forest.skops released/dataset.parquet -o forest.csv
tile-config search rms_norm --rows 2..9 --cols 2..9 --range map_lanes=8 --share 0.1 -o tiles.json
tile-config plot tiles.json -o tiles.png
"""


def write_inputs():
    """Make the files that the commands read. The table's times are made up."""
    onnx.save(onnx.parser.parse_model(NETWORK), "layer.onnx")
    table = pd.DataFrame({"tile": np.arange(30), "ms": abs(np.arange(30) - 9) + 1})
    table.to_csv("table.csv", index=False)
    table.assign(status="warm").to_parquet("table.parquet")
    Path("tvm").symlink_to(TESTS / "fixtures" / "metaschedule" / "tensor-cores")
    shutil.copytree(TESTS / "fixtures" / "v2", "released")


def run(line):
    print(f"$ cinnpy {line}", flush=True)
    try:
        main(line.split())
    except SystemExit as stop:
        if stop.code:
            raise


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["CINNPY_CACHE"] = folder
        write_inputs()
        for command in COMMANDS.strip().splitlines():
            run(command)

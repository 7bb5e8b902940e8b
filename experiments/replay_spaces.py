"""The search on fully measured spaces: from nothing, and with the other GPUs' tables as priors."""

import argparse
from pathlib import Path

import pandas as pd

import cinnpy
from experiments.common import markdown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Kernel Tuner caches, as KERNEL/DEVICE.json.gz")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    spaces = {
        file: cinnpy.import_kernel_tuner(file).dataset
        for file in sorted(options.folder.glob("*/*.json*"))
    }
    rows = {}
    for file, data in spaces.items():
        others = [
            prior
            for other, prior in spaces.items()
            if other.parent == file.parent and other != file
        ]
        alone, helped = (
            cinnpy.replay(data, 100, options.seeds, priors).summary() for priors in ([], others)
        )
        rows[f"{file.parent.name} {file.name.partition('.')[0]}"] = {
            "random": alone["random_share_of_optimum"],
            "from nothing": alone["share_of_optimum"],
            "its spread": alone["spread"],
            "with priors": helped["share_of_optimum"],
        }
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    markdown(table.rename_axis("space"))


if __name__ == "__main__":
    main()

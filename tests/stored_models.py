"""A model of each kind, as each version of the format holds it, with two tasks' updates."""

import json
from pathlib import Path

import numpy as np

import cinnpy

FOLDER = Path(__file__).parent / "fixtures" / "models"
NEURAL = ("network.zip", "tenset-mlp.zip")


def stored_models(neural=False):
    listed = sorted(FOLDER.glob("*/expected.json"))
    files = [each.parent / name for each in listed for name in json.loads(each.read_text())]
    return [file for file in files if (file.name in NEURAL) == neural]


def check_stored_model(file, folder):
    """It gives what it gave, and still does after it is saved again."""
    expected = json.loads((file.parent / "expected.json").read_text())[file.name]
    asked, model = cinnpy.load_dataset(FOLDER / "asked.parquet"), cinnpy.load_model(file)
    model.save(folder / "again")
    for each in (model, cinnpy.load_model(folder / "again")):
        for method, values in expected.items():
            np.testing.assert_allclose(getattr(each, method)(asked), values, 2e-3, err_msg=method)

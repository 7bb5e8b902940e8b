"""A model that saves and loads itself: a straight line through the logarithms of two features.

cinnpy train cpu --model Line --plugin my_whole_model.py -o line.json
cinnpy tune relu:shape=4096 --model line.json --plugin my_whole_model.py --trials 8
"""

import json
from pathlib import Path

import numpy as np

import cinnpy


@cinnpy.register_model
class Line:
    def __init__(self, slopes=(0.0, 0.0)):
        self.slopes = np.array(slopes)

    def inputs(self, candidates):
        frame = cinnpy.extract_features(candidates, "hardware")
        return np.log(frame[["estimated_seconds", "instructions_per_work"]].to_numpy())

    def fit(self, dataset):
        ok = dataset.ok
        inputs = np.column_stack([self.inputs(ok), np.ones(len(ok))])
        self.slopes = np.linalg.lstsq(inputs, np.log(ok.seconds))[0][:2]

    def update(self, candidates, seconds):
        pass

    def predict(self, candidates):
        return -self.inputs(candidates) @ self.slopes

    def save(self, path):
        Path(path).write_text(json.dumps(self.slopes.tolist()))

    @classmethod
    def load(cls, path):
        return cls(json.loads(Path(path).read_text()))

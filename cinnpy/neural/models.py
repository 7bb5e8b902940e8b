"""The cost models "network" and "tenset-mlp", which need PyTorch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd

from cinnpy.data import Dataset, load_dataset
from cinnpy.errors import SetupError
from cinnpy.features.extraction import kernels_of
from cinnpy.features.tensors import extract_tensors
from cinnpy.models import FeatureModel, storage
from cinnpy.models.calibration import Calibration
from cinnpy.models.estimates import Prior
from cinnpy.models.examples import Examples, relative_speed
from cinnpy.models.formula import Formula
from cinnpy.models.learner import Learner
from cinnpy.models.novelty import card_of
from cinnpy.models.saving import restore_updates, updates_as_data
from cinnpy.space import Candidate, Candidates
from cinnpy.space.kernels import Kernels

TASKS_IN_BATCH, ROWS_OF_TASK = 8, 32
FEWEST_STEPS, MOST_STEPS, ROWS_PER_STEP = 100, 4000, 6
RATE, DECAY = 4e-3, 0.1
KEPT_OF_TASK = 400  # Tensors are large, and a log mostly repeats its best candidates.
CHUNK = 4096


def _torch() -> ModuleType:
    try:
        import torch
    except ImportError:
        raise SetupError("neural models need PyTorch: pip install 'cinnpy[torch]'") from None
    return torch


class TorchModel:
    """A PyTorch network with its training and its file, which both models build on."""

    name: str
    network_class: str

    def __init__(self, seed: int = 0) -> None:
        torch = _torch()
        from cinnpy.neural import modules

        self.seed = seed
        self.card: dict[str, Any] = {}
        self.trained_tasks: frozenset[str] = frozenset()
        with torch.random.fork_rng(devices=[]):  # The user's own random numbers stay as they were.
            torch.manual_seed(seed)
            self.network = getattr(modules, self.network_class)()

    @property
    def fitted(self) -> bool:
        """Whether it has been trained."""
        return bool(self.trained_tasks)

    def save(self, path: str | Path) -> None:
        """Write its weights as plain arrays, which `load_model` reads."""
        weights = [each.numpy() for each in self.network.state_dict().values()]
        about = {
            "model": self.name,
            "seed": self.seed,
            "card": self.card,
            "trained_tasks": sorted(self.trained_tasks),
            "weights": storage.arrays_as_text(weights),
        }
        if isinstance(self, FeatureModel):
            about |= updates_as_data(self)
        storage.write(path, about)

    @classmethod
    def from_saved(cls, about: dict[str, Any]) -> Self:
        """Return the model that `save` wrote."""
        model = cls(about["seed"])
        model.card, model.trained_tasks = about["card"], frozenset(about["trained_tasks"])
        given = storage.arrays_from_text(about["weights"])
        for own, weights in zip(model.network.state_dict().values(), given, strict=True):
            own.numpy()[...] = weights.reshape(own.shape)
        return model

    def __repr__(self) -> str:
        state = f"fitted on {self.card.get('records')} records" if self.fitted else "not fitted"
        return f"<model: {self.name}, {state}>"

    def _train(self, data: Dataset, programs: Candidates, examples: Examples) -> None:
        """Train on an example for each of `programs`, which are the data's or their kernels."""
        torch, rng = _torch(), np.random.default_rng(self.seed)
        kept, examples = examples.thinned(KEPT_OF_TASK, self.seed)
        tensors = self._tensors(programs[kept])
        labels = torch.tensor(examples.speedups, dtype=torch.float32)
        level_weights = torch.tensor(examples.level_weights, dtype=torch.float32)
        steps = min(max(len(kept) // ROWS_PER_STEP, FEWEST_STEPS), MOST_STEPS)
        optimiser = torch.optim.AdamW(self.network.parameters(), RATE, weight_decay=DECAY)
        rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=steps)
        everything = np.ones(len(kept), bool)
        for rows in examples.draw(everything, (steps, TASKS_IN_BATCH, ROWS_OF_TASK), rng):
            outputs, _ = self.network(_rows_of(tensors, rows.ravel()))
            loss = self.network.loss(outputs.reshape(rows.shape), labels[rows], level_weights[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            rates.step()
        self.card = card_of(data, earlier=self.card or None)
        self.trained_tasks |= frozenset(data.tasks)

    def _tensors(self, programs: Candidates) -> dict[str, Any]:
        padded = {kind: extract_tensors(programs, kind) for kind in self.network.kinds}
        as_torch = _torch().from_numpy
        return {kind: (as_torch(each.values), as_torch(each.mask)) for kind, each in padded.items()}

    def _outputs(self, programs: Candidates) -> np.ndarray:
        """Return a row for each program: the last layer's inputs, and then the output."""
        parts = [np.zeros((0, self.network.head.in_features + 1))]
        with _torch().no_grad():
            for start in range(0, len(programs), CHUNK):
                outputs, summary = self.network(self._tensors(programs[start : start + CHUNK]))
                parts.append(np.column_stack([summary.numpy(), outputs.numpy()]))
        return np.concatenate(parts).astype(float)


def _rows_of(tensors: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
    """Return these rows of the tensors, without the padding that none of them needs."""
    longest = {kind: int(mask[rows].sum(dim=1).max()) for kind, (_, mask) in tensors.items()}
    return {kind: tuple(x[rows, : longest[kind]] for x in pair) for kind, pair in tensors.items()}


class LastLayer:
    """A network's last layer, as an estimator whose features are that layer's inputs."""

    def __init__(self, layer: Any) -> None:
        self.weights, self.bias = layer.weight.detach().numpy()[0], layer.bias.item()
        self.feature_importances_ = np.abs(self.weights)

    def predict(self, features: pd.DataFrame) -> np.ndarray:
        """Return each kernel's log speed-up."""
        return features.to_numpy() @ self.weights + self.bias


class NetworkModel(TorchModel, FeatureModel):
    """The reference network: a `FeatureModel` that learns its own features from tensors.

    Its intervals have the default widths, since it holds no task out to calibrate them.
    """

    name, network_class = "network", "ReferenceNetwork"

    def __init__(self, seed: int = 0) -> None:
        FeatureModel.__init__(self, perceptrons=0)
        TorchModel.__init__(self, seed)
        self.inputs = [f"unit_{number}" for number in range(self.network.head.in_features)]
        self._use_last_layer()

    def fit(self, dataset: Dataset | str | Path) -> Self:
        """Train on a dataset's records, and forget all that was learned before."""
        vars(self).update(vars(type(self)(self.seed)))
        return self.fine_tune(dataset)

    def fine_tune(self, dataset: Dataset | str | Path) -> Self:
        """Train on from what it has learned. It forgets the tasks' updates."""
        data = load_dataset(dataset).own
        kernels = kernels_of(data)
        baselines = Formula.of(kernels.each).baseline
        self._train(data, kernels.each, Examples.of(baselines, kernels, data.seconds, data.tasks))
        self._use_last_layer()
        return self

    def frame(self, candidates: Iterable[Candidate] | Any) -> pd.DataFrame:
        """Return what the network's last layer reads of each candidate."""
        return pd.DataFrame(self._outputs(Candidates.of(candidates))[:, :-1], columns=self.inputs)

    @classmethod
    def from_saved(cls, about: dict[str, Any]) -> Self:
        """Return the model that `save` wrote, with its tasks' updates."""
        model = super().from_saved(about)
        model._use_last_layer()
        restore_updates(model, about, len(model.inputs))
        return model

    def _use_last_layer(self) -> None:
        self.estimator = LastLayer(self.network.head)
        self.learner = Learner(self.estimator, None, 0.0, Calibration(), knows_tensor_cores=True)
        self.forget()

    def _prior(self, candidates: Candidates) -> Prior:
        prior = super()._prior(candidates)  # Its last column marks what is left to the formula.
        return replace(prior, features=prior.features[:, : len(self.inputs)])


class TensetModel(TorchModel):
    """The baseline after TenSet's MLP. It only ranks, and learns only from `fit`."""

    name, network_class = "tenset-mlp", "StoreSum"

    def fit(self, dataset: Dataset | str | Path) -> Self:
        """Train on a dataset's records, and forget all that was learned before."""
        data = load_dataset(dataset).own
        vars(self).update(vars(type(self)(self.seed)))
        programs, ones = Kernels.undivided(data.candidates), np.ones(len(data))
        examples = Examples.of(ones, programs, data.seconds, data.tasks)
        speeds = np.nan_to_num(relative_speed(data.seconds, data.tasks))
        self._train(data, data.candidates, replace(examples, speedups=speeds))
        return self

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        """Ignore the results."""

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """Return a score for each candidate; higher is faster."""
        return self._outputs(Candidates.of(candidates))[:, -1]

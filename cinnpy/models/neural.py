"""The cost models "network" and "tenset-mlp", which need PyTorch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np

from cinnpy.data import Dataset, load_dataset
from cinnpy.errors import InputError, SetupError
from cinnpy.features.extraction import extract_columns, kernels_of
from cinnpy.features.tensors import extract_tensors
from cinnpy.models import storage
from cinnpy.models.beliefs import FIRST
from cinnpy.models.calibration import Calibration
from cinnpy.models.correction import relative_speed
from cinnpy.models.examples import ESTIMATE, OVER_BOUND, Examples, anchor_seconds, record_weights
from cinnpy.models.novelty import card_of
from cinnpy.models.saving import histories_as_data, histories_from
from cinnpy.models.seconds import SecondsModel, program_rows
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
    """What both have in common: a network, its training, and its file."""

    name: str
    network_class: str

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        torch = _torch()
        from cinnpy.models import networks

        self.seed = seed
        self.card: dict[str, Any] = {}
        self.trained_tasks: frozenset[str] = frozenset()
        with torch.random.fork_rng(devices=[]):  # The user's own random numbers stay as they were.
            torch.manual_seed(seed)
            self.network = getattr(networks, self.network_class)()

    @property
    def fitted(self) -> bool:
        """Whether it has been trained."""
        return bool(self.trained_tasks)

    def save(self, path: str | Path) -> None:
        """Its weights as plain arrays, which `load_model` reads."""
        weights = [each.numpy() for each in self.network.state_dict().values()]
        about = {
            "model": self.name,
            "seed": self.seed,
            "card": self.card,
            "trained_tasks": sorted(self.trained_tasks),
            "weights": storage.arrays_as_text(weights),
            "histories": histories_as_data(getattr(self, "histories", {})),
        }
        storage.write(path, storage.Saved(about, None, None))

    @classmethod
    def from_saved(cls, about: dict[str, Any]) -> Self:
        """The model that `save` described."""
        model = cls(about["seed"])
        model.card, model.trained_tasks = about["card"], frozenset(about["trained_tasks"])
        given = storage.arrays_from_text(about["weights"])
        for own, weights in zip(model.network.state_dict().values(), given, strict=True):
            own.numpy()[...] = weights.reshape(own.shape)
        return model

    def __repr__(self) -> str:
        state = f"fitted on {self.card.get('records')} records" if self.fitted else "not fitted"
        return f"<model: {self.name}, {state}>"

    def _own_records(self, dataset: Dataset | str | Path) -> Dataset:
        data = load_dataset(dataset).own
        if not np.isfinite(data.seconds).any():
            raise InputError("there is no ok record to learn from")
        return data

    def _train(self, data: Dataset, programs: Candidates, examples: Examples) -> None:
        """There is an example for each of `programs`, which are the data's or their kernels."""
        torch, rng = _torch(), np.random.default_rng(self.seed)
        kept, examples = examples.thinned(KEPT_OF_TASK, self.seed)
        tensors = self._tensors(programs[kept])
        labels = torch.tensor(examples.labels, dtype=torch.float32)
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
        """A row for each: the last layer's inputs, and then the output."""
        parts = []
        with _torch().no_grad():
            for start in range(0, len(programs), CHUNK):
                outputs, summary = self.network(self._tensors(programs[start : start + CHUNK]))
                parts.append(np.column_stack([summary.numpy(), outputs.numpy()]))
        return np.concatenate(parts).astype(float)


def _rows_of(tensors: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
    """Without the padding that none of these rows needs."""
    longest = {kind: int(mask[rows].sum(dim=1).max()) for kind, (_, mask) in tensors.items()}
    return {kind: tuple(x[rows, : longest[kind]] for x in pair) for kind, pair in tensors.items()}


class NetworkModel(TorchModel, SecondsModel):
    """The reference network. It learns what the default model does, from tensors.

    Updates correct it as they do the default model, with its last layer's inputs as the features.
    Its intervals have the default widths, since it holds no task out to calibrate them.
    """

    name, network_class = "network", "ReferenceNetwork"

    def fit(self, dataset: Dataset | str | Path) -> Self:
        """Train on a dataset's records, and forget all that was learned before."""
        vars(self).update(vars(type(self)(self.seed)))
        return self.fine_tune(dataset)

    def fine_tune(self, dataset: Dataset | str | Path) -> Self:
        """Train on from what it has learned. It forgets the tasks' updates."""
        data = self._own_records(dataset)
        kernels = kernels_of(data)
        weights = record_weights(data.seconds, data.tasks)
        examples = Examples.of(_anchors(kernels), kernels, data.seconds, data.tasks, weights)
        self._train(data, kernels.each, examples)
        self.forget()
        return self

    @classmethod
    def from_saved(cls, about: dict[str, Any]) -> Self:
        """The model that `save` described, with its tasks' updates."""
        model = super().from_saved(about)
        model.histories = histories_from(about["histories"], model.network.head.in_features - FIRST)
        return model

    def _first_rows(self, population: Candidates) -> np.ndarray:
        kernels, usual = kernels_of(population), Calibration()
        rows = self._outputs(kernels.each)
        rows[:, -1] = np.log(_anchors(kernels)) - rows[:, -1]
        spreads = np.tile([usual.own, usual.level], (len(rows), 1))
        return program_rows(np.hstack([rows, spreads]), kernels)

    def _feature_weights(self) -> np.ndarray:
        return self.network.head.weight.detach().abs().numpy()[0]


def _anchors(kernels: Kernels) -> np.ndarray:
    return anchor_seconds(extract_columns(kernels.each, [ESTIMATE, OVER_BOUND]))


class TensetModel(TorchModel):
    """The baseline after TenSet's MLP. It only ranks, and learns only from `fit`."""

    name, network_class = "tenset-mlp", "StoreSum"

    def fit(self, dataset: Dataset | str | Path) -> Self:
        """Train on a dataset's records, and forget all that was learned before."""
        data = self._own_records(dataset)
        vars(self).update(vars(type(self)(self.seed)))
        programs, ones = Kernels.undivided(data.candidates), np.ones(len(data))
        weights = record_weights(data.seconds, data.tasks)
        examples = Examples.of(ones, programs, data.seconds, data.tasks, weights)
        speeds = np.nan_to_num(relative_speed(data.seconds, data.tasks))
        self._train(data, data.candidates, replace(examples, labels=speeds))
        return self

    def update(self, candidates: Candidates, seconds: np.ndarray) -> None:
        """It learns nothing."""

    def predict(self, candidates: Iterable[Candidate] | Any) -> np.ndarray:
        """A score for each; higher is faster."""
        population = Candidates.of(candidates)
        return self._outputs(population)[:, -1] if population else np.zeros(0)


NEURAL_MODELS = {model.name: model for model in (NetworkModel, TensetModel)}

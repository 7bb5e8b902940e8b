"""Train a model without one fold, score that fold, and so on. Every model takes this path."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from threadpoolctl import threadpool_info, threadpool_limits

from cinnpy.cache import LIBRARIES, code_digest, key_of, remembered
from cinnpy.data import Dataset
from cinnpy.errors import InputError
from cinnpy.evaluation.entrants import FrameModel
from cinnpy.evaluation.metrics import pairwise
from cinnpy.evaluation.splits import TRAINING_ONLY, measuring_order, rows_by_task
from cinnpy.evaluation.untrained import is_model, untrained
from cinnpy.features.extraction import FEATURE_CODE, kernels_of
from cinnpy.models import FeatureModel, get_model
from cinnpy.models.formula import Formula
from cinnpy.models.protocol import EstimatesSeconds, Trainable, checked_numbers, checked_scores
from cinnpy.models.registry import is_estimator

TRAINING_CODE = (*FEATURE_CODE, "data", "models", "evaluation")
TOO_GOOD = 0.98  # A pairwise accuracy that nothing reaches on measured times unless it knows them.
ABOVE_CHANCE = 0.6
FEWEST_TO_JUDGE = 30  # With fewer records, luck may order them all.
FOLDS_AT_ONCE = 3  # Each holds a copy of its training features.


@dataclass(frozen=True)
class Split:
    """The positions of one fold's training and test records, in the order of their measuring."""

    train: np.ndarray
    test: np.ndarray

    def thinned(self, size: int, seed: int) -> "Split":
        """Keep `size` random training records. A larger size keeps those of a smaller one."""
        chosen = np.random.default_rng(seed).permutation(len(self.train))[:size]
        return Split(self.train[np.sort(chosen)], self.test)


def make_splits(data: Dataset, fold: np.ndarray, used: np.ndarray) -> list[Split]:
    """Return a split for each held-out fold, of the records that the mask `used` selects."""
    order = measuring_order(data)
    order = order[used[order]]
    held_out = [number for number in np.unique(fold[used]) if number != TRAINING_ONLY]
    return [Split(order[fold[order] != n], order[fold[order] == n]) for n in held_out]


def held_out_scores(
    original: Any, data: Dataset, splits: list[Split], seed: int, report: Callable[[str], object]
) -> np.ndarray:
    """Return two rows, of scores and of estimated seconds, with NaN where there is none."""

    def score_fold(number: int) -> np.ndarray:
        report(f"seed {seed}, fold {number + 1} of {len(splits)}")
        model = blank_of(original, seed)
        train(model, data[splits[number].train])
        return predictions(model, data[splits[number].test])

    def score_all(run: Callable[..., Iterable[np.ndarray]]) -> np.ndarray:
        found = np.full((2, len(data)), np.nan)
        for split, scores in zip(splits, run(score_fold, range(len(splits))), strict=True):
            found[:, split.test] = scores
        return found

    model = blank_of(original, seed)
    settings = settings_of(model)
    if settings is not None:
        return remembered(_key(model, settings, data, splits), lambda: score_all(_map_in_threads))
    found = score_all(map)  # A user's code may not be safe in threads.
    rows = np.concatenate([split.test for split in splits])
    refuse_leak(original, data[rows], found[0, rows], seed)
    return found


def blank_of(original: Any, seed: int) -> Any:
    """Return a new, untrained model like the user's."""
    model = untrained(original, seed).model
    if not is_model(original) and model is untrained(original, seed).model:
        raise InputError(
            "the function returns the same model each time, which would remember the other folds; "
            "let it make a new one"
        )
    is_whole = isinstance(model, Trainable) and is_model(model) and not is_estimator(model)
    return model if is_whole else get_model(model)


def _map_in_threads(function: Callable[[int], np.ndarray], items: range) -> list[np.ndarray]:
    """Run several folds at once, since one fold's small trees leave cores idle."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "openmp"]
    threads = min((pool["num_threads"] for pool in pools), default=1)
    if min(threads, len(items)) < 2:
        return list(map(function, items))

    at_once = min(len(items), FOLDS_AT_ONCE)

    def with_its_share(item: int) -> np.ndarray:
        with threadpool_limits(max(threads // at_once, 1), "openmp"):
            return function(item)

    # The perceptrons' products are too small to share, and BLAS's idle threads would spin.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(at_once) as workers:
        return list(workers.map(with_its_share, items))


def train(model: Any, data: Dataset) -> None:
    """Teach a model through `fit`, or else through an `update` for each task."""
    if isinstance(model, Trainable):
        model.fit(data)
        return
    for rows in rows_by_task(data).values():
        model.update(data.candidates[rows], data.seconds[rows])


def predictions(model: Any, data: Dataset) -> np.ndarray:
    """Return scores and estimated seconds. The model sees one task at a time, and no time."""
    found = np.full((2, len(data)), np.nan)
    estimates = isinstance(model, EstimatesSeconds)
    for rows in rows_by_task(data).values():
        # A log's order would give its fast records away, since a search finds them late.
        rows = np.random.default_rng(0).permutation(rows)
        candidates = data.candidates[rows]
        found[0, rows] = checked_scores(model, candidates)
        if estimates:
            try:
                seconds = model.predict_seconds(candidates)
            except InputError:  # It has the method, and cannot use it on such data.
                continue
            method = f"{type(model).__name__}.predict_seconds"
            found[1, rows] = checked_numbers(seconds, len(rows), method)
    return found


def settings_of(model: Any) -> str | None:
    """Describe how a built-in model learns. Returns None if any of its code is the user's."""
    if type(model) not in (FeatureModel, FrameModel) or any(map(callable, vars(model).values())):
        return None
    texts = list(_estimator_settings(model.estimator))
    return None if None in texts else f"{model.perceptrons} {model.seed} {texts}"


def _estimator_settings(value: Any) -> Iterator[str | None]:
    if isinstance(value, BaseEstimator):
        kind = type(value)
        known = kind.__module__.partition(".")[0] in ("cinnpy", *LIBRARIES)
        yield f"{kind.__module__}.{kind.__name__}" if known else None
        yield from _estimator_settings(sorted(value.get_params(deep=False).items()))
    elif isinstance(value, list | tuple):
        yield f"{len(value)} items"
        for item in value:
            yield from _estimator_settings(item)
    else:
        yield repr(value) if isinstance(value, str | int | float | None) else None


def _key(model: FeatureModel, settings: str, data: Dataset, splits: list[Split]) -> str:
    """Return the cache's key. It holds the features' values, so it changes with any feature."""
    kernels = kernels_of(data)
    frame, formula = model.frame(kernels.each), Formula.of(kernels.each)
    return key_of(
        code_digest(*TRAINING_CODE),
        *(import_module(library).__version__ for library in LIBRARIES),
        settings,
        repr(list(frame)),
        *(column.to_numpy() for _, column in frame.items()),
        *(formula.seconds, formula.baseline, formula.on_tensor_cores, kernels.owners),
        data.seconds,
        np.unique(data.tasks, return_inverse=True)[1],
        *(rows for split in splits for rows in (split.train, split.test)),
    )


def refuse_leak(
    original: Any, test: Dataset, trained_scores: np.ndarray | None = None, seed: int = 0
) -> None:
    """Refuse a user's model that ranks the held-out records before it has been trained."""
    blank = blank_of(original, seed)
    if type(blank).__module__.startswith("cinnpy.") or len(test.ok) < FEWEST_TO_JUDGE:
        return
    # A FeatureModel ranks well by the formula alone, and forgets everything in `fit`.
    doubtful = untrained(original, seed).doubtful and not isinstance(blank, FeatureModel)
    limit = ABOVE_CHANCE if doubtful else TOO_GOOD
    if trained_scores is not None and not _accuracy(test, trained_scores) > limit:
        return
    try:
        scores = predictions(blank, test)[0]
    except Exception:  # Whatever it raises, it cannot predict untrained, and so knows nothing.
        return
    if not (accuracy := _accuracy(test, scores)) > limit:
        return
    message = (
        f"{type(blank).__name__} orders {accuracy:.0%} of the held-out pairs rightly before any "
        "training, so it may have seen them. Give a function that makes a new model, or score "
        "this one as it is with evaluate(None, models, test=data)"
    )
    has_learned = trained_scores is not None and not np.array_equal(scores, trained_scores)
    if accuracy > TOO_GOOD or has_learned:
        raise InputError(message)
    warnings.warn(message, stacklevel=4)  # It may be a fixed formula.


def _accuracy(data: Dataset, scores: np.ndarray) -> float:
    ok = np.isfinite(data.seconds)
    tasks = [rows[ok[rows]] for rows in rows_by_task(data).values()]
    values = np.array([pairwise(data.seconds[rows], scores[rows]) for rows in tasks])
    return float(np.nanmean(values)) if np.isfinite(values).any() else np.nan

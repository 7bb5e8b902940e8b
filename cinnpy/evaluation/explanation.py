"""Attributes the difference between two candidates' scores to their features."""

import difflib
import html
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.errors import InputError
from cinnpy.features.extraction import kernels_of
from cinnpy.features.sets import SETS
from cinnpy.models import FeatureModel, get_model
from cinnpy.models.formula import ESTIMATE, Formula
from cinnpy.models.registry import default_model
from cinnpy.space import Candidate, Sketch

SHOWN_FEATURES = 10
ORDERS = 32


@dataclass(frozen=True, repr=False)
class Explanation:
    """Two candidates, their scores, and each feature's effect on the difference."""

    a: Candidate
    b: Candidate
    scores: tuple[float, float]
    features: pd.DataFrame  # `effect` sums to b's score minus a's. The largest come first.

    def texts(self) -> dict[str, tuple[str, str]]:
        def knobs(candidate: Candidate) -> str:
            return "\n".join(f"{name} = {value}" for name, value in candidate.knobs.items())

        if not (isinstance(self.a.template, Sketch) and isinstance(self.b.template, Sketch)):
            return {"knobs": (knobs(self.a), knobs(self.b))}
        return {
            "schedule": (repr(self.a.schedule), repr(self.b.schedule)),
            "source": (self.a.source(), self.b.source()),
        }

    @property
    def verdict(self) -> str:
        a, b = self.scores
        opinion = (
            "cannot tell them apart" if a == b else f"expects {'b' if a > b else 'a'} to be slower"
        )
        return f"The model {opinion}: a scores {a:.3f} and b scores {b:.3f}."

    def __repr__(self) -> str:
        table = self.features.head(SHOWN_FEATURES).to_string(float_format="{:.4g}".format)
        return f"{self.verdict}\n{table}"

    def _repr_html_(self) -> str:
        parts = [
            f"<p>{html.escape(self.verdict)}</p>",
            self.features.head(SHOWN_FEATURES).to_html(float_format="{:.4g}".format),
        ]
        for title, texts in self.texts().items():
            cells = "".join(
                f'<td style="text-align:left;vertical-align:top"><pre>{html.escape(t)}</pre></td>'
                for t in texts
            )
            parts.append(
                f"<details><summary>{title}</summary><table><tr>{cells}</tr></table></details>"
            )
        return "".join(parts)


def side_by_side(a: str, b: str) -> list[tuple[str, str]]:
    """Return the lines of two texts in pairs, with equal lines side by side."""
    left, right, rows = a.splitlines(), b.splitlines(), list[tuple[str, str]]()
    for _, a0, a1, b0, b1 in difflib.SequenceMatcher(
        None, left, right, autojunk=False
    ).get_opcodes():
        rows += itertools.zip_longest(left[a0:a1], right[b0:b1], fillvalue="")
    return rows


def explain(
    a: Candidate, b: Candidate, model: FeatureModel | str | Path | None = None
) -> Explanation:
    """Return the features that make a model prefer one candidate to another.

    It is the pretrained model unless another is given. The features are those of each program's
    slowest kernel, and the row `kernels` has the effect of its others.
    """
    chosen = default_model(a.sketch.target) if model is None else get_model(model)
    if not isinstance(chosen, FeatureModel) or chosen.learner is None:
        raise InputError("explaining needs a fitted FeatureModel that learned time")
    table, scores = _effects(chosen, a, b)
    definitions = {f.name: f.definition for each in SETS.values() for f in each.features}
    table["definition"] = [definitions.get(name, "") for name in table.index]
    return Explanation(a, b, scores, table.sort_values("effect", key=abs, ascending=False))


def _effects(
    model: FeatureModel, a: Candidate, b: Candidate
) -> tuple[pd.DataFrame, tuple[float, float]]:
    """Return each feature's two values and its effect, and the two scores before any update."""
    kernels = kernels_of([a, b])
    scores = -model._prior(kernels.each).log_seconds
    slowest = pd.Series(scores).groupby(kernels.owners).idxmin().to_numpy()
    pair = model.read_inputs(kernels.each).iloc[slowest]
    table = pair.T.set_axis(["a", "b"], axis="columns")
    formula = Formula.of(kernels.each)
    is_learned = model.knows_tensor_cores or not formula.on_tensor_cores[slowest].any()
    table["effect"] = _learned_effects(model.learner, pair) if is_learned else 0.0
    # What is not learned is the formula's: the baseline, or all of a kernel that is left to it.
    if not formula.is_missing:
        of_formula = np.diff(scores[slowest])[0] - table["effect"].sum()
        table.loc[ESTIMATE] = [
            *formula.seconds[slowest],
            table["effect"].get(ESTIMATE, 0) + of_formula,
        ]
    totals = -np.log(kernels.total(np.exp(-scores)))
    if kernels.numbers.any():
        counts = np.bincount(kernels.owners)
        table.loc["kernels"] = [*counts, np.diff(totals - scores[slowest])[0]]
    return table, (totals[0], totals[1])


def _learned_effects(learner: Any, pair: pd.DataFrame) -> np.ndarray:
    """Return each feature's part in the second row's log speed-up less the first's.

    The features change from the first row's values to the second's, one at a time. A feature's part
    is the step that its change makes, averaged over random orders, as for Shapley values.
    """
    rng, (first, second), steps = np.random.default_rng(0), pair.to_numpy(), []
    for _ in range(ORDERS):
        turn = rng.permutation(len(first))
        path = np.where(turn < np.arange(len(first) + 1)[:, None], second, first)
        steps.append(np.diff(learner.predict(pd.DataFrame(path, columns=pair.columns))[0])[turn])
    return np.mean(steps, axis=0)

"""Attributes the difference between two candidates' scores to their features."""

import difflib
import html
import itertools
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd

from cinnpy.errors import InputError
from cinnpy.features.extraction import kernels_of
from cinnpy.features.nest import MONOSPACE, loop_nest
from cinnpy.features.sets import SETS
from cinnpy.models import FeatureModel, get_model
from cinnpy.models.formula import ESTIMATE, Formula
from cinnpy.models.novelty import device_of
from cinnpy.models.registry import default_model
from cinnpy.space import Candidate
from cinnpy.space.described import is_blank_description, sketch_of, table_of

SHOWN_FEATURES = 10
WIDEST = 64  # Of a definition, in a terminal.
ORDERS = 32
LOOP_NEST = "loop nest"
MARKED = "rgba(255,180,0,.25)"  # Translucent, so that it suits a dark page too.


@dataclass(frozen=True, repr=False)
class Explanation:
    """Two candidates, their scores, and each feature's effect on the difference."""

    a: Candidate
    b: Candidate
    scores: tuple[float, float]
    features: pd.DataFrame  # `effect` sums to b's score minus a's. The largest come first.

    def texts(self) -> dict[str, tuple[str, str]]:
        """Return what there is to set side by side, by title. The first matters most."""
        a, b = _texts_of(self.a), _texts_of(self.b)
        return {title: (a[title], b[title]) for title in a if title in b}

    @property
    def verdict(self) -> str:
        """What the model makes of the two, in a sentence."""
        a, b = self.scores
        opinion = "cannot tell them apart"
        if a != b:
            opinion = f"expects {'b' if a > b else 'a'} to be slower, by {np.exp(abs(a - b)):.2f}x"
        return f"The model {opinion}: a scores {a:.3f} and b scores {b:.3f}."

    @property
    def table(self) -> pd.DataFrame:
        """The features with the largest effects, each as a factor on b's time against a's."""
        shown = self.features.head(SHOWN_FEATURES).copy()
        shown.insert(3, "b's time", [f"x{np.exp(-effect):.2f}" for effect in shown["effect"]])
        return shown.drop(columns="effect")

    def __repr__(self) -> str:
        table = self.table
        table["definition"] = [shorten(text, WIDEST).ljust(WIDEST) for text in table["definition"]]
        return f"{self.verdict}\n{table.to_string(float_format='{:.4g}'.format, justify='left')}"

    def _repr_html_(self) -> str:
        parts = [f"<p>{html.escape(self.verdict)}</p>"]
        for title, texts in self.texts().items():
            opening = "<details open>" if title == LOOP_NEST else "<details>"
            parts.append(f"{opening}<summary>{title}</summary>{_two_columns(*texts)}</details>")
        return "".join([*parts, self.table.to_html(float_format="{:.4g}".format)])


def _texts_of(candidate: Candidate) -> dict[str, str]:
    knobs = "\n".join(f"{name} = {value}" for name, value in candidate.knobs.items())
    if sketch_of(candidate.template) is None:
        return {"knobs": knobs}
    texts = {LOOP_NEST: loop_nest(candidate).compact()}
    if table_of(candidate.template):  # The source that ran is not ours to show.
        return texts | {"knobs": knobs}
    return texts | {"schedule": repr(candidate.schedule), "source": candidate.source()}


def _two_columns(a: str, b: str) -> str:
    """Return two texts as HTML, side by side, with the lines that differ marked."""
    rows = side_by_side(a, b)
    columns = []
    for side, name in enumerate("ab"):
        lines = [f"<div><b>{name}</b></div>"]
        for row in rows:
            style = "" if row[0] == row[1] else f' style="background:{MARKED}"'
            lines.append(f"<div{style}>{html.escape(row[side]) or ' '}</div>")
        columns.append(f'<div style="flex:1;overflow-x:auto">{"".join(lines)}</div>')
    return f'<div style="display:flex;gap:1em;{MONOSPACE}">{"".join(columns)}</div>'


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
    if blank := [each for each in (a, b) if is_blank_description(each.template)]:
        raise InputError(f"{blank[0]} could not be described, so its features say nothing")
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
    learner = model.learner_for(device_of(a.template))
    is_learned = learner.knows_tensor_cores or not formula.on_tensor_cores[slowest].any()
    table["effect"] = _learned_effects(learner, pair) if is_learned else 0.0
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

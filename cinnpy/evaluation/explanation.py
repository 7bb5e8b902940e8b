"""Why does the model think that one candidate is slower than another?"""

import difflib
import html
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cinnpy.errors import InputError
from cinnpy.features.sets import SETS
from cinnpy.models import FeatureModel, XGBoostEstimator, get_model
from cinnpy.models.registry import default_model
from cinnpy.space import Candidate, Sketch

SHOWN_FEATURES = 10


@dataclass(frozen=True, repr=False)
class Explanation:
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
    """The lines of two texts, with equal ones level."""
    left, right, rows = a.splitlines(), b.splitlines(), list[tuple[str, str]]()
    for _, a0, a1, b0, b1 in difflib.SequenceMatcher(
        None, left, right, autojunk=False
    ).get_opcodes():
        rows += itertools.zip_longest(left[a0:a1], right[b0:b1], fillvalue="")
    return rows


def explain(
    a: Candidate, b: Candidate, model: FeatureModel | str | Path | None = None
) -> Explanation:
    """The features that make a model prefer one candidate to another.

    By XGBoost's own contributions, in the pretrained model unless another is given.
    """
    chosen = default_model(a.sketch.target) if model is None else get_model(model)
    if not (
        isinstance(chosen, FeatureModel)
        and chosen.fitted
        and isinstance(chosen.estimator, XGBoostEstimator)
    ):
        raise InputError("explaining needs a fitted XGBoost model")
    frame = chosen.frame([a, b])[chosen.columns]
    definitions = {f.name: f.definition for each in SETS.values() for f in each.features}
    effect = np.diff(chosen.estimator.contributions(frame), axis=0)[0]
    table = pd.DataFrame({"a": frame.iloc[0], "b": frame.iloc[1], "effect": effect})
    table["definition"] = [definitions.get(name, "") for name in table.index]
    first, second = chosen.predict_frame(frame).tolist()
    return Explanation(
        a, b, (first, second), table.iloc[np.argsort(-np.abs(effect), kind="stable")]
    )

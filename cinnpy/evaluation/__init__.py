"""Splits, metrics, replayed searches and explanations."""

from cinnpy.evaluation.explanation import explain
from cinnpy.evaluation.holdout import Evaluation, evaluate
from cinnpy.evaluation.replays import Replay, replay

__all__ = ["Evaluation", "Replay", "evaluate", "explain", "replay"]

"""Splits, metrics, replayed searches and explanations."""

from cinnpy.evaluation.explanation import explain
from cinnpy.evaluation.holdout import evaluate
from cinnpy.evaluation.replays import Replay, replay
from cinnpy.evaluation.result import Evaluation

__all__ = ["Evaluation", "Replay", "evaluate", "explain", "replay"]

"""Splits, metrics, replayed searches and explanations."""

from cinnpy.evaluation.explanation import explain
from cinnpy.evaluation.holdout import evaluate
from cinnpy.evaluation.replay_result import Replay
from cinnpy.evaluation.replays import replay
from cinnpy.evaluation.result import Evaluation

__all__ = ["Evaluation", "Replay", "evaluate", "explain", "replay"]

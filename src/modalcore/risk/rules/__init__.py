"""Decision rules. Importing every subclass here registers it with `DecisionRule`, for loading."""

from modalcore.risk.rules.base import LEARNED_METHODS, METHODS, DecisionRule
from modalcore.risk.rules.context import Assessment
from modalcore.risk.rules.exact import Diagnosis, ExactRule
from modalcore.risk.rules.learned import LearnedRule

__all__ = [
    "LEARNED_METHODS",
    "METHODS",
    "Assessment",
    "DecisionRule",
    "Diagnosis",
    "ExactRule",
    "LearnedRule",
]

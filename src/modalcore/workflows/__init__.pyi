from .risk import FitRuleResult as FitRuleResult
from .risk import JudgeModesResult as JudgeModesResult
from .risk import RankLayoutsResult as RankLayoutsResult
from .risk import fit_rule as fit_rule
from .risk import judge_modes as judge_modes
from .risk import rank_layouts as rank_layouts
from .risk import run_cantilever_demo as run_cantilever_demo

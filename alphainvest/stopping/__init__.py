"""When a running test has won, and when going on is not worth the traffic.

Arithmetic only: scores in, outcomes out. docs/stopping.md explains the method.
"""

from alphainvest.stopping.anytime import anytime_p, anytime_z
from alphainvest.stopping.forecast import Lines, Prospect, lines, prospect
from alphainvest.stopping.judging import Judgement, Looks, judge
from alphainvest.stopping.layout import END, GO_ON, STOP, WIN
from alphainvest.stopping.plan import Plan
from alphainvest.stopping.prior import Prior

__all__ = [
    "END",
    "GO_ON",
    "STOP",
    "WIN",
    "Judgement",
    "Lines",
    "Looks",
    "Plan",
    "Prior",
    "Prospect",
    "anytime_p",
    "anytime_z",
    "judge",
    "lines",
    "prospect",
]

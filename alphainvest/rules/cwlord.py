"""`cwlord`: LORD++ with each level multiplied by a weight from a neural network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from alphainvest.records import Guarantee
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats, Usage
from alphainvest.rules.gamma import OPTIONS
from alphainvest.rules.promises import CONDITIONAL
from alphainvest.rules.steps import keep_stake, make_loop, rejects
from alphainvest.rules.sums import BOOK, Booked, deposit, due, tick

WEIGHT, UNWEIGHTED = range(2)
_WEALTH, _ADVANCE = range(2)


@step
def _start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    schedule, book = constants[OPTIONS:], state[BOOK:]
    terms[UNWEIGHTED] = due(schedule, book, position)
    tick(schedule, book)
    level = min(terms[WEIGHT] * terms[UNWEIGHTED], state[_WEALTH], 1.0)
    state[_WEALTH] -= level
    return level, level


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    if rejects(value, level):
        reward = constants[0] - state[_ADVANCE]
        state[_ADVANCE] = 0.0
        state[_WEALTH] += reward
        deposit(state[BOOK:], reward)


@dataclass(frozen=True, kw_only=True)
class CwLord(Booked):
    """level = min(weight · the level of LORD++, wealth), and every test pays its level.

    After the CwLORD++ of Chen and Kasiviswanathan, "Contextual Online False Discovery Rate
    Control"; the network and its training are our own. The sum of levels stays within
    α · max(discoveries, 1), so mFDR ≤ α if each null p-value is valid given what was known at its
    start. The network sees small p-values, so levels need not rise with discoveries, and FDR is
    not claimed.

    >>> CwLord().promise(Usage(0)).controls
    'mFDR'
    """

    name = "cwlord"
    summary = "LORD++ with each level multiplied by a weight from a neural network."
    source = "after Chen and Kasiviswanathan (2019)"
    terms: ClassVar[Mapping[str, float]] = {"weight": 1.0, "unweighted_level": 0.0}
    has_bound = True
    loop = make_loop(_start, _finish, keep_stake)

    w0: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fill("w0", self.alpha / 10)
        self.check_share("w0", self.alpha)

    def options(self) -> Sequence[float]:
        return (self.alpha,)

    def initial_state(self) -> Floats:
        assert self.w0 is not None
        state = self.new_state(self.w0, self.w0)
        state[_ADVANCE] = self.w0
        return state

    def promise(self, usage: Usage) -> Guarantee:
        return Guarantee("mFDR", CONDITIONAL)

    def explain(self, facts: Mapping[str, float]) -> list[str]:
        lines = [
            f"The schedule of LORD++ gave test {facts['position']:,.0f} a level of "
            f"{facts['unweighted_level']:.3g}, and the network multiplied that by "
            f"{facts['weight']:.3g}."
        ]
        if facts["level"] < facts["weight"] * facts["unweighted_level"]:
            lines.append(f"The free wealth held the level at {facts['level']:.3g}.")
        return lines

"""Rules built from accounts: LORD++, SAFFRON, ADDIS and their relatives.

The first wealth and each reward open an account. A test's level comes from

    S = Σ over accounts of amount · γ(1 + the account's ticks so far).

The rules differ in which tests tick. A test that ticks loses its stake, and any other gets it
back. Open and abandoned tests tick, and a reward is paid at its test's finish (Zrnic, Ramdas and
Jordan 2021), so that lost and open stakes never exceed α · max(discoveries, 1). A null's
expected loss is at least its chance of rejection, which gives mFDR ≤ α however tests overlap.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from alphainvest.records import Guarantee
from alphainvest.rules import tree
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats, Ints, Tests, Usage
from alphainvest.rules.gamma import OPTIONS, SAFFRON
from alphainvest.rules.promises import (
    CONSERVATIVE,
    CONVEX,
    DEPENDENT,
    TOGETHER,
    fdr_or_mfdr,
)
from alphainvest.rules.steps import make_loop, rejects
from alphainvest.rules.sums import BOOK, EVER, Booked, deposit, due, hold, settle, tick

# A test ticks if LOW < p ≤ HIGH; its level is min(CAP, WIDTH · S).
_REWARD, _FORM, _LOW, _HIGH, _WIDTH, _CAP = range(6)
_ALWAYS, _BY_START, _BY_FINISH, _UNLESS_REJECTED = range(4)
_WEALTH, _ADVANCE = range(2)


@step
def _take_stake(constants: Floats, state: Floats, total: float) -> tuple[float, float]:
    if constants[_FORM] == _UNLESS_REJECTED:
        level, stake = total / (1 + total), total
    else:
        level = min(constants[_CAP], constants[_WIDTH] * total)
        stake = total if level < constants[_CAP] else level / constants[_WIDTH]
    state[_WEALTH] = max(state[_WEALTH] - stake, 0.0)
    return level, stake


@step
def _pay_out(constants: Floats, state: Floats, level: float, stake: float, value: float) -> bool:
    """Return a finished test's stake unless it ticks, and reward a discovery. Whether it ticks."""
    rejected, ticks = rejects(value, level), True
    if constants[_FORM] == _UNLESS_REJECTED:
        ticks = not rejected
    elif constants[_FORM] != _ALWAYS:
        ticks = (constants[_LOW] < value) & (value <= constants[_HIGH])
    state[_WEALTH] += stake * (not ticks)
    if rejected:
        # The first wealth was an advance on the first reward.
        reward = constants[_REWARD] - state[_ADVANCE]
        state[_ADVANCE] = 0.0
        state[_WEALTH] += reward
        deposit(state[BOOK:], reward)
    return ticks


@step
def _start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    schedule, book, form = constants[OPTIONS:], state[BOOK:], constants[_FORM]
    total = due(schedule, book, position, form == _BY_FINISH)
    if form == _ALWAYS:
        tick(schedule, book)
    else:
        hold(schedule, book)
    return _take_stake(constants, state, total)


@step
def _close(constants: Floats, state: Floats, position: int, ticks: bool) -> None:
    if constants[_FORM] != _ALWAYS:
        seen_by = EVER if constants[_FORM] == _BY_FINISH else position
        settle(constants[OPTIONS:], state[BOOK:], seen_by, ticks)


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    _close(constants, state, position, _pay_out(constants, state, level, stake, value))


@step
def _abandon(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    _close(constants, state, position, True)


@step
def _start_in_tree(
    constants: Floats, state: Floats, position: int, terms: Floats
) -> tuple[float, float]:
    return _take_stake(constants, state, tree.start(constants[OPTIONS:], state[BOOK:], position))


@step
def _finish_in_tree(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    ticks = _pay_out(constants, state, level, stake, value)
    tree.settle(constants[OPTIONS:], state[BOOK:], position, ticks)


@step
def _abandon_in_tree(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    tree.settle(constants[OPTIONS:], state[BOOK:], position, True)


_tree_loop = make_loop(_start_in_tree, _finish_in_tree, _abandon_in_tree)


@dataclass(frozen=True, kw_only=True)
class _Accounts(Booked):
    loop = make_loop(_start, _finish, _abandon)
    has_bound = True

    w0: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_window()
        reward = self.options()[_REWARD]
        self.fill("w0", min(reward, self.alpha / (2 if self.shape == SAFFRON else 10)))
        self.check_share("w0", reward)

    def check_window(self) -> None:
        """Check the options that say which p-values tick."""

    def initial_state(self) -> Floats:
        assert self.w0 is not None
        state = self.new_state(self.w0, self.w0)
        state[_ADVANCE] = self.w0
        return state

    def run_part(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> None:
        schedule = self.constants[OPTIONS:]
        if self.gamma is None and tree.is_worthwhile(schedule, state, events):
            with tree.planted(schedule, state, events) as as_tree:
                _tree_loop(self.constants, as_tree, events, tests, wealth)
        else:
            super().run_part(state, events, tests, wealth)

    def promise(self, usage: Usage) -> Guarantee:
        return fdr_or_mfdr(usage)


class _Discarding(_Accounts):
    """A rule that pays nothing for large p-values, which needs conservative nulls."""

    def promise(self, usage: Usage) -> Guarantee:
        return fdr_or_mfdr(usage, DEPENDENT | TOGETHER, CONVEX)

    def needs_conservative_nulls(self, usage: Usage) -> bool:
        return True

    def bound_assumptions(self) -> tuple[str, ...]:
        return *super().bound_assumptions(), CONSERVATIVE


@dataclass(frozen=True, kw_only=True)
class LordPlusPlus(_Accounts):
    """Every test ticks, and its level is S. FDR ≤ α for independent p-values.

    >>> LordPlusPlus().levels([1e-9, 0.9]).round(8).tolist()
    [0.00026758, 0.00246645]
    """

    name = "lord++"
    summary = "Spends each reward on a fixed schedule, whatever the later p-values are."
    source = "Ramdas, Yang, Wainwright and Jordan (2017)"

    def options(self) -> Sequence[float]:
        return self.alpha, _ALWAYS, -1, 1, 1, 1


@dataclass(frozen=True, kw_only=True)
class LordDiscard(_Discarding):
    """A test ticks if p ≤ τ; the level is min(τ, S), and the reward τα.

    FDR ≤ α for independent, uniformly conservative nulls.

    >>> LordDiscard().levels([0.9, 0.3, 0.9]).round(8).tolist()
    [0.00026758, 0.00026758, 5.819e-05]
    """

    name = "lord-discard"
    summary = "LORD++ that pays nothing for p-values above tau."
    source = "Tian and Ramdas (2019)"

    tau: float = 0.5

    def check_window(self) -> None:
        self.check_share("tau")

    def options(self) -> Sequence[float]:
        return self.tau * self.alpha, _BY_START, -1, self.tau, 1, self.tau


@dataclass(frozen=True, kw_only=True)
class Saffron(_Accounts):
    """A test ticks if p > λ; the level is min(λ, (1 − λ)·S). FDR ≤ α for independent p-values.

    >>> Saffron().levels([0.2, 0.9, 0.9]).round(8).tolist()
    [0.00546863, 0.00546863, 0.00180397]
    """

    name = "saffron"
    summary = "Pays only for p-values above lambda, so it gains where true effects are common."
    source = "Ramdas, Zrnic, Wainwright and Jordan (2018)"
    shape = SAFFRON

    lambda_: float = 0.5

    def check_window(self) -> None:
        self.check_number("lambda_", 0, 1)

    def options(self) -> Sequence[float]:
        return self.alpha, _BY_START, self.lambda_, 1, 1 - self.lambda_, self.lambda_


@dataclass(frozen=True, kw_only=True)
class Addis(_Discarding):
    """A test ticks if λ < p ≤ τ; the level is min(λ, (τ − λ)·S).

    A test ticks every account that opened before its finish. FDR ≤ α for independent, uniformly
    conservative nulls.

    >>> Addis().levels([0.9, 0.3, 0.9]).round(8).tolist()
    [0.00273431, 0.00273431, 0.00090199]
    """

    name = "addis"
    summary = "SAFFRON that also pays nothing above tau, so it gains where nulls lean towards 1."
    source = "Tian and Ramdas (2019)"
    shape = SAFFRON

    lambda_: float = 0.25
    tau: float = 0.5

    def check_window(self) -> None:
        self.check_share("tau")
        self.check_number("lambda_", 0, self.tau)

    def options(self) -> Sequence[float]:
        low, high = self.lambda_, self.tau
        return self.alpha, _BY_FINISH, low, high, high - low, low


@dataclass(frozen=True, kw_only=True)
class AlphaInvesting(_Accounts):
    """A test ticks unless it is rejected; the level is S / (1 + S).

    This is SAFFRON with λ equal to each test's level. FDR ≤ α for independent p-values.

    >>> AlphaInvesting().levels([1e-9, 0.9]).round(8).tolist()
    [0.01081892, 0.02140626]
    """

    name = "alpha-investing"
    summary = "Monotone alpha-investing: pays for every test that is not a discovery."
    source = "Ramdas, Zrnic, Wainwright and Jordan (2018)"
    shape = SAFFRON

    def options(self) -> Sequence[float]:
        return self.alpha, _UNLESS_REJECTED

    def promise(self, usage: Usage) -> Guarantee:
        return fdr_or_mfdr(usage, DEPENDENT | TOGETHER)

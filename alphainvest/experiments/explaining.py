"""Why an experiment has its verdict, for someone who has never heard of alpha-wealth."""

import math
from typing import TYPE_CHECKING

from scipy import special

from alphainvest.experiments import scoring, verdicts
from alphainvest.experiments.readings import NO_READING
from alphainvest.experiments.state import Test, opened
from alphainvest.experiments.writer import find_state
from alphainvest.records import Explanation

if TYPE_CHECKING:
    from alphainvest.stream.reading import StreamReader

_POWER_Z = 0.8416
"""A true score this far above the line crosses it 4 times in 5."""
_HOPELESS_Z = 0.5


def explain(stream: "StreamReader", name: str, stakes: bool) -> Explanation:
    """The verdict's reasons, arm by arm. With `stakes`, the rule's own account of each level."""
    state = find_state(stream.ledger.begin().snapshot, name)
    lines = [verdicts.summary_of(state)]
    for primary, *rest in state.arms():
        lines += _arm(primary)
        lines += [_beside(test) for test in rest if test.last is not None]
    first = state.first_arm
    if first.level is not None and any(test.outcome != "win" for test in state.primaries):
        status = stream.status()
        lines.append(
            "The bar comes from the stream's target for false wins among all of its wins: "
            f"{status.guarantee.controls} at {status.alpha:.3g}. Where most ideas change nothing, "
            f"testing each at {status.alpha:.3g} would make far more than that share of wins false."
        )
    if state.restated:
        unspent = min(test.unspent for test in state.primaries)
        lines.append(
            f"The totals were restated ({'; '.join(state.restated)}), which left "
            f"at least {unspent:.1%} of each level for the looks since."
        )
    if not stakes or not first.started:
        return Explanation(state.name, first.level or 0.0, {}, {}, tuple(lines))
    accounts = [stream.explain(test.id) for test in state.primaries if test.started]
    lines += [line for account in accounts for line in account.lines]
    factors = accounts[0].factors
    features = accounts[0].features
    return Explanation(state.name, first.level or 0.0, factors, features, tuple(lines))


def _arm(test: Test) -> list[str]:
    """The sentences on one arm: what was measured, what a win needs, and what would settle it."""
    name = verdicts.name_of(test)
    if name.startswith("the "):
        name = name[0].upper() + name[1:]
    if test.level is None:
        return []
    if test.last is None:
        return [f"{name} needs a one-sided p-value of {test.level:.2g} or less to win."]
    if test.across:
        p_value = 1.0 if test.p_value is None else test.p_value
        return [
            f"That all arms are alike has p = {p_value:.2g}; a win needs {test.level:.2g} or less."
        ]
    z = scoring.score(test, test.last)
    one_sided = float(special.ndtr(-z))
    two_sided = 2 * min(one_sided, 1 - one_sided)
    lines = [
        f"{_measured(test)} Seen alone, a gain has a "
        f"one-sided p-value of {one_sided:.2g} (two-sided, {two_sided:.2g})."
    ]
    if test.outcome in ("running", "win", "no win", "stopped"):
        lines.append(_bar(test, z))
    if test.running and test.win_chance is not None and test.more_units is not None:
        lines.append(
            f"If it goes on, it has {verdicts.chance_in_words(test.win_chance)} chance of a win, "
            f"and will probably end within about {_rounded(test.more_units)} more units."
        )
    if test.outcome in ("running", "no win", "stopped"):
        lines += _traffic(test, z)
    return lines


def _bar(test: Test, z: float) -> str:
    """The plain one-sided p-value that a win needs at the latest look, whose score is `z`."""
    words = f"Its level is {test.level:.2g}"
    if test.plan is None or test.win_z is None:
        return f"{words}: a win needs a one-sided p-value of that or less."
    needed = float(special.ndtr(-test.win_z))
    words += (
        f", shared among its looks. At {test.progress:.0%} of its plan a win needs a one-sided "
        f"p-value of {needed:.2g} or less"
    )
    if test.running and z >= test.win_z:
        words += "; but this look is before the plan's minimum, or too soon after the last"
    return f"{words}."


def _traffic(test: Test, z: float) -> list[str]:
    """What it would take to show the measured effect, if that is the true one."""
    assert test.last is not None
    if z < _HOPELESS_Z or not test.level:
        return ["The data show next to no gain, so more traffic is unlikely to make it a win."]
    needed_z = _POWER_Z - float(special.ndtri(test.level))
    multiple = (needed_z / z) ** 2
    units = test.last.units
    size = f"{multiple:.1f} times the traffic"
    if not math.isnan(units):
        size = f"about {_rounded(multiple * units)} units, {multiple:.1f} times as many as it has"
    if test.running:
        if multiple <= 1:
            return []
        return [f"If the true gain is as measured, a 4 in 5 chance of a win takes {size}."]
    return [
        f"To settle it, restart it on new units. If the true gain is as measured, a 4 in 5 chance "
        f"of a win at this level takes {size}; a near miss tends to overstate its gain."
    ]


def _beside(test: Test) -> str:
    """The sentence on a guardrail, or on a metric that is not the primary one."""
    if test.role == "guardrail":
        found = "a breach" if test.outcome == "breached" else "no clear harm"
        return f"{_measured(test)} It is a guardrail, and that is {found}."
    if test.outcome == "retracted":
        return f"{_measured(test)} That result was retracted."
    found = {"gain": "a clear gain", "harm": "a clear harm"}.get(test.outcome, "no clear change")
    return f"{_measured(test)} That is {found}; only the primary metric can win."


def _measured(test: Test) -> str:
    """Such as "In B, orders changed by +0.004 (+8.0%), with the interval +0.001 to +0.007."."""
    last = test.last or NO_READING
    sizes = []
    if not math.isnan(last.effect):
        sizes.append(f"{last.effect:+.3g}")
    if not math.isnan(last.relative_effect):
        sizes.append(f"{last.relative_effect:+.1%}")
    words = f"In {verdicts.name_of(test)}, {verdicts.metric_of(test)} changed"
    if sizes:
        words += f" by {sizes[0]}"
    if len(sizes) > 1:
        words += f" ({sizes[1]})"
    if (ends := opened(test.interval)) is not None:
        words += f", with the interval {ends[0]:+.3g} to {ends[1]:+.3g}"
    return f"{words}."


def _rounded(units: float) -> str:
    """To two significant digits, as a forecast is no more exact than that."""
    return f"{float(f'{units:.2g}'):,.0f}"

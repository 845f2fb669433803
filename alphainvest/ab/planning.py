"""How large a test must be at its level, and what it can detect at a given size."""

import math
from dataclasses import dataclass

from scipy import special

from alphainvest.ab.batch import sign_of
from alphainvest.ab.contrasts import FEW
from alphainvest.ab.splits import Split, read_split
from alphainvest.ab.totals import finite
from alphainvest.errors import InputError
from alphainvest.records import Ticket
from alphainvest.stopping.anytime import AT_END


def sample_size(
    level: Ticket | float,
    *,
    effect: float,
    rate: float | None = None,
    std: float | None = None,
    power: float = 0.8,
    split: Split = "equal",
    alternative: str = "two-sided",
    margin: float = 0.0,
    sequential: bool = False,
) -> int:
    """The units, in both arms together, that detect `effect` with probability `power`.

    Args:
        level: A started test's ticket, or its level.
        effect: Treatment − control, in the metric's own units.
        rate: The control's rate, for a metric that is 0 or 1.
        std: The standard deviation per unit, for any other metric.
        power: The wanted chance of detecting the effect.
        split: The weights of control and treatment, or "equal".
        alternative: "two-sided", "greater" or "less". An experiment's win is one-sided, so a
            two-sided plan has more power than it states.
        margin: The effect under the null.
        sequential: Whether the test will be peeked at. The result is then its `planned_size`.

    >>> sample_size(0.05, effect=0.1, std=1.0)
    3142
    """
    plan = _plan(level, rate, std, power, split, alternative, margin, sequential)
    effect = finite(effect, "effect")
    if effect == plan.margin or plan.sign * (effect - plan.margin) < 0:
        raise InputError(
            f"effect is {effect:g}, which the null allows (margin {margin:g}, {alternative}); "
            "no sample size detects it"
        )
    if plan.rate is not None and not 0 <= plan.rate + effect <= 1:
        raise InputError(f"rate + effect is {plan.rate + effect:g}; it must be between 0 and 1")
    if abs(effect - plan.margin) < 1e-15 * (plan.std or 1):
        raise InputError(f"effect is {effect:g}, too small for any sample size to detect")
    return sum(max(math.ceil(plan.size(effect) * share), 2) for share in plan.shares)


def detectable_effect(
    level: Ticket | float,
    *,
    size: float,
    rate: float | None = None,
    std: float | None = None,
    power: float = 0.8,
    split: Split = "equal",
    alternative: str = "two-sided",
    margin: float = 0.0,
    sequential: bool = False,
) -> float:
    """The smallest effect that `size` units, in both arms together, detect with `power`.

    It lies above the margin, unless the alternative is "less".

    Args:
        level: A started test's ticket, or its level.
        size: The units. For a sequential test, its `planned_size`.
        rate: The control's rate, for a metric that is 0 or 1.
        std: The standard deviation per unit, for any other metric.
        power: The wanted chance of detecting the effect.
        split: The weights of control and treatment, or "equal".
        alternative: "two-sided", "greater" or "less".
        margin: The effect under the null.
        sequential: Whether the test will be peeked at.

    >>> round(detectable_effect(0.05, size=3142, std=1.0), 3)
    0.1
    """
    from scipy.optimize import brentq

    plan = _plan(level, rate, std, power, split, alternative, margin, sequential)
    size, side = finite(size, "size"), plan.sign or 1.0
    room = 1e6 * plan.std if plan.rate is None else (side > 0) - side * (plan.rate + plan.margin)
    if room <= 0 or plan.size(plan.margin + side * room) > size:
        raise InputError(f"size is {size:g}, too few units to detect any effect at this level")

    def excess(log_distance: float) -> float:
        return math.log(plan.size(plan.margin + side * math.exp(log_distance)) / size)

    distance = max(room * 1e-20, abs(plan.margin) * 1e-14)
    if excess(math.log(distance)) > 0:
        distance = math.exp(brentq(excess, math.log(distance), math.log(room)))
    return plan.margin + side * distance


@dataclass(frozen=True)
class _Plan:
    z_level: float
    z_power: float
    shares: tuple[float, float]
    rate: float | None
    std: float
    sign: float
    margin: float

    def size(self, effect: float) -> float:
        distance, (control, treated) = abs(effect - self.margin), self.shares
        balance = 1 / control + 1 / treated
        if self.rate is None:
            units = balance * ((self.z_level + self.z_power) * self.std / distance) ** 2
            # Guenther's allowance for an estimated variance, which the smaller arm governs.
            return units + self.z_level**2 / 2 * (control**3 + treated**3) * balance
        raised = min(max(self.rate + effect, 0.0), 1.0)
        pooled = self.rate + treated * effect
        true = self.rate * (1 - self.rate) / control + raised * (1 - raised) / treated
        tested = max(true, pooled * (1 - pooled) * balance)
        units = ((self.z_level * tested**0.5 + self.z_power * true**0.5) / distance) ** 2
        # The exact test's continuity correction (Fleiss), for as long as that test may be used.
        corrected = units / 4 * (1 + math.sqrt(1 + 2 * balance / (units * distance))) ** 2
        exact_until = 1.5 * FEW / (min(self.shares) * min(pooled, 1 - pooled))
        return float(max(units, min(corrected, exact_until)))


def _plan(
    level: Ticket | float,
    rate: float | None,
    std: float | None,
    power: float,
    split: Split,
    alternative: str,
    margin: float,
    sequential: bool,
) -> _Plan:
    if (rate is None) == (std is None):
        raise InputError("give rate (for a metric that is 0 or 1) or std (for any other), not both")
    if std is not None and finite(std, "std") <= 0:
        raise InputError(f"std is {std}; it must be above 0")
    chance = _share(level.level if isinstance(level, Ticket) else level, "level")
    if _share(power, "power") <= chance:
        raise InputError(f"power is {power}; it must be above the level, {chance:g}")
    sign, weights = sign_of(alternative), read_split(split, 2)
    if not sign:
        chance /= 2
    if sequential:
        # However often it is looked at, a test has about the power of this share of its level.
        chance *= AT_END
    return _Plan(
        z_level=-float(special.ndtri(chance)),
        z_power=float(special.ndtri(power)),
        shares=(float(weights[0] / weights.sum()), float(weights[1] / weights.sum())),
        rate=None if rate is None else _share(rate, "rate"),
        std=float(std or 0),
        sign=sign,
        margin=finite(margin, "margin"),
    )


def _share(value: float, name: str) -> float:
    if not 0 < finite(value, name) < 1:
        raise InputError(f"{name} is {value}; it must be above 0 and below 1")
    return float(value)

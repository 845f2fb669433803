"""Rules that decide on e-values, and how they turn a p-value into one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from alphainvest.records import Guarantee
from alphainvest.rules.base import Rule
from alphainvest.rules.events import Floats, Usage


def calibrate(p_value: Floats, kappa: float | None = None) -> Floats:
    """E-values from p-values: κ·p^(κ − 1), or without κ its mean over κ from 0 to 1.

    Each form falls with p and integrates to 1, so a valid p-value gives a valid e-value (Vovk and
    Wang 2021).

    >>> calibrate(np.array([0.0, 0.01, 1.0]), kappa=0.5).tolist()
    [inf, 5.0, 0.5]
    """
    p = np.asarray(p_value, dtype=float)
    with np.errstate(all="ignore"):
        if kappa is not None:
            return np.asarray(kappa * p ** (kappa - 1))
        x = -np.log(p)
        mean: Floats = (np.expm1(x) - x) / (x * x)
        near_one = x < 1e-4
        mean[near_one] = 0.5 + x[near_one] * (1 / 6 + x[near_one] / 24)
        mean[p == 0] = np.inf
        return mean


@dataclass(frozen=True, kw_only=True)
class Calibrated(Rule):
    """A rule that compares 1/e with its levels. A test with no e-value gets a calibrated one."""

    decides_by = "e-value"

    kappa: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kappa is not None:
            self.check_number("kappa", 0, 1)

    def values(self, p_value: Floats, e_value: Floats | None) -> Floats:
        if e_value is None:
            e_value = calibrate(p_value, self.kappa)
        elif (missing := np.isnan(e_value)).any():
            e_value = np.where(missing, calibrate(p_value, self.kappa), e_value)
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / np.abs(e_value)  # An e-value of −0.0 must give +inf.

    def explain(self, facts: Mapping[str, float]) -> list[str]:
        needed = 1 / facts["level"] if facts["level"] > 0 else np.inf
        return [
            *super().explain(facts),
            f"A discovery needed an e-value of {needed:.4g} or more. A test with only a p-value "
            "gets a calibrated e-value, which is well below 1/p.",
        ]

    def promise(self, usage: Usage) -> Guarantee:
        assumption = "null e-values or p-values are valid, under any dependence"
        return Guarantee("FDR", assumption, any_dependence=True)

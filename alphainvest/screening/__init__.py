"""P-values from a model's scores, for alerts and screening of any kind."""

from alphainvest.screening.cases import screen
from alphainvest.screening.negatives import KnownNegatives

__all__ = ["KnownNegatives", "screen"]

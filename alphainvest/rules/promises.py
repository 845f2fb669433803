"""The assumptions that the published rules share, in the words that users see."""

from alphainvest.records import Guarantee
from alphainvest.rules.events import Usage

INDEPENDENT = "null p-values are valid and independent"
CONDITIONAL = "each null p-value is valid given all that was known at its start"
ANY = "null p-values are valid, under any dependence"
POSITIVE = "null p-values are valid, and independent or positively dependent (PRDS)"
AS_THEY_COME = "no test is ordered, left out or marked invalid by its own result"
NOT_STEERED = "no test is chosen or sized from its level or from earlier results"
CONSERVATIVE = "nulls are uniform or uniformly conservative"
CONVEX = f", and {CONSERVATIVE}"

TOGETHER = Usage.OVERLAP | Usage.GROUPS | Usage.LAGS
"""Uses in which a test starts before an earlier outcome may be used."""
ADAPTIVE = Usage.PEEKING | Usage.ABANDONS
"""Uses in which a test's own data may decide how it ends."""
DEPENDENT = Usage.GROUPS | Usage.LAGS | ADAPTIVE | Usage.CANCELS | Usage.CHANGES
"""Uses that no proof for independent tests covers."""


def fdr_or_mfdr(usage: Usage, weakens: Usage = DEPENDENT, also: str = "") -> Guarantee:
    """The guarantee of a monotone rule that keeps its spending within its rewards."""
    if usage & weakens:
        return Guarantee("mFDR", CONDITIONAL + also)
    if usage & Usage.OVERLAP:
        also += ", and finish times do not depend on the p-values"
    return Guarantee("FDR", INDEPENDENT + also)

"""What a stream's guarantee and advice depend on, and one statement for several streams."""

from collections.abc import Sequence
from dataclasses import dataclass

from alphainvest.errors import InputError
from alphainvest.records import ErrorBound, Guarantee
from alphainvest.rules.events import Usage


@dataclass(frozen=True, kw_only=True)
class StreamFacts:
    """Where one account of a stream stands. A replay has these facts too.

    Attributes:
        usage: Every use that has been made of the account.
        granted: The rewards that grants have added.
        retracted: The discoveries that have been retracted.
        highest_alpha: The highest alpha that the account has had, if that is not the rule's.
        tests: The tests that have started.
        running: The tests that are open now.
        wealth: The free wealth, which a retraction can leave below 0.
        next_level: What a test with no context would get now; None if the rule cannot say.
    """

    usage: Usage = Usage(0)  # noqa: RUF009
    granted: float = 0.0
    retracted: int = 0
    highest_alpha: float = 0.0
    tests: int = 0
    running: int = 0
    wealth: float = 0.0
    next_level: float | None = None


def pool(guarantees: Sequence[Guarantee]) -> Guarantee:
    """What holds for the discoveries of several streams, counted together.

    Expectations add, so the streams may depend on each other in any way.

    Args:
        guarantees: Each stream's own, as its status gives it.

    >>> from alphainvest.rules import make_rule
    >>> own = make_rule("paced").guarantee_for(StreamFacts())
    >>> print(pool([own, own, own]).bound)
    E[false discoveries] ≤ 0.05 · (E[discoveries] + 3)
    """
    if not guarantees:
        raise InputError("there are no streams to pool; name at least one")
    bounds = []
    for number, guarantee in enumerate(guarantees, 1):
        if guarantee.bound is None:
            raise InputError(
                f"stream {number} controls {guarantee.controls}, with no bound that adds up over "
                "streams; pool streams whose rule is contextual, cautious, paced or saffron"
            )
        bounds.append(guarantee.bound)
    alpha = max(bound.alpha for bound in bounds)
    allowance = sum(bound.allowance * (bound.alpha / alpha) for bound in bounds)
    assumptions = tuple(dict.fromkeys(each for bound in bounds for each in bound.assumptions))
    pooled = ErrorBound(alpha, allowance, assumptions)
    conservative = any(guarantee.conservative_nulls for guarantee in guarantees)
    joined = "; ".join(assumptions)
    return Guarantee("mFDR", joined, str(pooled), pooled, conservative_nulls=conservative)

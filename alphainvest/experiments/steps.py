"""What a change to an experiment asks of the ledger."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from alphainvest.experiments.state import Test
from alphainvest.records import Interval

Kind = Literal["finish", "abandon", "cancel", "retract"]
Bounds = Callable[[float], Interval | None]
"""From the level that the ledger gave a test, to its interval."""


@dataclass(slots=True)
class Ending:
    """The end of one of the ledger's tests, or a correction to it.

    Attributes:
        day: The day of the look that caused it.
        of_harm: Whether it ends the test for a harm that goes with `test`, and not `test` itself.
    """

    day: float
    kind: Kind
    test: Test
    of_harm: bool = False
    p_value: float | None = None
    reason: str | None = None
    bounds: Bounds | None = None

    @property
    def test_id(self) -> str:
        """The ledger's test that it ends."""
        return self.test.harm_id if self.of_harm else self.test.id


@dataclass(slots=True)
class Step:
    """One change to an experiment.

    Attributes:
        path: The new looks at each test, by its id, in the order of `Point`'s fields from `day` on.
    """

    endings: list[Ending] = field(default_factory=list)
    path: dict[str, list[tuple[Any, ...]]] = field(default_factory=dict)

    def finish(self, test: Test, day: float, bounds: Bounds) -> None:
        """End a test with its p-value."""
        self.endings.append(Ending(day, "finish", test, p_value=test.p_value, bounds=bounds))
        self._finish_harm(test, day)

    def veto(self, test: Test, day: float) -> None:
        """End an arm with no win and no reward, whatever its primary metric says."""
        self.endings.append(Ending(day, "abandon", test, reason=test.reason))
        self._finish_harm(test, day)

    def give_up(self, test: Test, kind: Kind, day: float = 0.0, harm_too: bool = True) -> None:
        """Abandon, cancel or retract a test, if the ledger has it."""
        if not test.started:
            return
        self.endings.append(Ending(day, kind, test, reason=test.reason))
        if harm_too and test.seeks_harm:
            self.endings.append(Ending(day, kind, test, of_harm=True, reason=test.reason))

    def _finish_harm(self, test: Test, day: float) -> None:
        if test.seeks_harm:
            p_value = 1.0 if test.harm_p_value is None else test.harm_p_value
            self.endings.append(Ending(day, "finish", test, of_harm=True, p_value=p_value))

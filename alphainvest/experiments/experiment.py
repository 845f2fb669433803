"""`Experiment`: what users call."""

import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from alphainvest.errors import ConflictError, InputError
from alphainvest.experiments import lifecycle, listing, looking, matching, single
from alphainvest.experiments.design import Design, checked_design, checked_number
from alphainvest.experiments.records import Forecast, Point, Verdict
from alphainvest.experiments.state import State
from alphainvest.experiments.steps import Step
from alphainvest.experiments.verdicts import verdict_of
from alphainvest.experiments.writer import Writer, find_state, start_writing
from alphainvest.inputs.values import check_name, check_text
from alphainvest.records import Explanation
from alphainvest.stream.pending import PendingWrite
from alphainvest.wording import shown

if TYPE_CHECKING:
    from alphainvest.stream import Stream


class Experiment:
    """One experiment of a stream, from its plan to its verdict. `stream.experiment` gives one.

    Each call that writes is one commit, returns the verdict, and is safe to send again.

    Args:
        stream: Where the experiment is kept.
        name: The experiment, as a daily table names it too.

    >>> import alphainvest as ai
    >>> stream = ai.open_stream("checkout", storage="sqlite://", rule="paced")
    >>> experiment = stream.experiment("one-click")
    >>> experiment.start(["B"], metric="orders", planned_size=80_000).verdict
    'keep running'
    >>> control = {"count": 20_000, "successes": 1_000}
    >>> print(experiment.look({"control": control, "B": {"count": 20_000, "successes": 1_250}}))
    one-click: Ship B: B improves orders (+25.0%).
    """

    def __init__(self, stream: "Stream", name: str) -> None:
        self.stream = stream
        stream.ledger.forget_unsent()  # only a write that succeeds creates the stream
        self.name = check_name(name, "the experiment's name")

    def __repr__(self) -> str:
        return f"<Experiment {self.name!r} of stream {self.stream.name!r}>"

    def plan(
        self,
        arms: Sequence[str] = (),
        *,
        effect: float | None = None,
        rate: float | None = None,
        std: float | None = None,
        power: float = 0.8,
        daily_units: float | None = None,
        **design: Any,
    ) -> Forecast:
        """The level, size and days to expect if the experiment started now. Nothing is stored.

        Args:
            arms: The treatment arms, without the control.
            effect: The treatment − control to detect. Leave it out to learn what
                `planned_size` detects.
            rate: The control's rate, for a primary metric that is 0 or 1.
            std: The standard deviation per unit, for any other.
            power: The chance of a win if the effect is real.
            daily_units: The units that all arms together get in a day.
            design: As for `start`.
        """
        from alphainvest.experiments.planning import Wish, forecast

        wish = Wish(effect, rate, std, power, daily_units)
        return forecast(self.stream, self.name, checked_design(design | {"arms": arms}), wish)

    def start(self, arms: Sequence[str] = (), **design: Any) -> Verdict:
        """Fix the experiment's design and levels before its data exist.

        Args:
            arms: The treatment arms, without the control.
            design: The fields of `Design`, such as `metric`, `guardrails`, `planned_size`,
                `longest` and `context`.

        Raises:
            ConflictError: It was started with another design, or has been given up.
        """
        wanted = checked_design(design | {"arms": arms})

        def work(pending: PendingWrite) -> Verdict:
            writer = start_writing(pending)
            stored = writer.find(self.name)
            state = looking.state_for(self.name, stored, wanted)
            if state is stored:
                lifecycle.check_same_start(state, wanted)
                return verdict_of(state)
            state.tests = matching.declared_tests(state)
            return _started(writer, state, "start")

        return self.stream.ledger.write(work)

    def look(self, data: Any, *, day: float | None = None, final: bool = False) -> Verdict:
        """Judge the totals since the start. With no plan, this look decides.

        Bad data end nothing: the verdict is "bad data" until a sound look comes.

        Args:
            data: Each arm's aggregates or units by its name; the same for each metric by its
                name; or a table, as `ab.analyse` reads it.
            day: Days since the start, if the data do not say. By default, by the clock.
            final: End the experiment now. If that is short of its plan, it needs more evidence.

        Raises:
            ConflictError: The data contradict the design, or a decision.
        """
        return self._look(data, day, final, restated=None)

    def restate(self, reason: str, data: Any = None, *, day: float | None = None) -> Verdict:
        """Let the totals shrink, as after bots were removed. What earlier looks spent stays spent.

        Args:
            reason: What was removed. The choice must not depend on the results.
            data: The new totals, as for `look`. Otherwise the next look or table brings them.
            day: As for `look`.
        """
        reason = _reason(reason, needed=True)
        if data is not None:
            return self._look(data, day, final=False, restated=reason)

        def change(_: Writer, state: State) -> Step:
            lifecycle.restate(state, reason)
            return Step()

        return self._change("restate", change)

    def verdict(self) -> Verdict:
        """Where the experiment stands, with each arm's effects and intervals."""
        return verdict_of(find_state(self.stream.ledger.begin().snapshot, self.name))

    def path(self) -> list[Point]:
        """Every look, with the score that would have won and the one that would have stopped it."""
        return listing.path(self.stream, self.name)

    def explain(self, *, stakes: bool = False) -> Explanation:
        """Why the verdict is what it is, and how much more traffic would settle it.

        Args:
            stakes: Also say how the rule arrived at each level, with its stakes and coins.
        """
        from alphainvest.experiments.explaining import explain

        return explain(self.stream, self.name, stakes)

    def cancel(self, reason: str | None = None, *, arm: str | None = None) -> Verdict:
        """Withdraw an experiment that never launched, and get its stake back.

        Args:
            reason: Kept in the ledger.
            arm: Only this arm.
        """
        return self._give_up(lifecycle.cancel, _reason(reason), arm)

    def abandon(self, reason: str | None = None, *, arm: str | None = None) -> Verdict:
        """Give up what is still running. Its stake is lost.

        Args:
            reason: Kept in the ledger.
            arm: Only this arm.
        """
        return self._give_up(lifecycle.abandon, _reason(reason), arm)

    def retract(self, reason: str, *, arm: str | None = None) -> Verdict:
        """Take back decisions that came from a data bug, and the reward of any win.

        Args:
            reason: The bug. It is kept in the ledger.
            arm: Only this arm.
        """
        return self._give_up(lifecycle.retract, _reason(reason, needed=True), arm)

    def restart(self, reason: str | None = None, **design: Any) -> Verdict:
        """Abandon what is still running, and start anew, on new units and with new levels.

        Args:
            reason: Kept in the ledger.
            design: Fields of `Design` that are to change. The others stay.
        """
        reason = _reason(reason)

        def work(pending: PendingWrite) -> Verdict:
            writer = start_writing(pending)
            state = writer.load_one(self.name)
            wanted = checked_design(vars(lifecycle.design_so_far(state)) | design)
            if lifecycle.is_fresh_restart(state, wanted):
                return verdict_of(state)
            following, step = lifecycle.restart(state, wanted, reason, time.time())
            writer.end(step.endings)
            writer.keep(state, "abandon", step)
            return _started(writer, following, "restart", reason=reason)

        return self.stream.ledger.write(work)

    def add_arm(
        self, arm: str, *, control: str | None = None, planned_size: float | None = None
    ) -> Verdict:
        """Add an arm. After the first look, it is valid only on units that nobody has seen.

        Args:
            arm: Its name.
            control: The name under which looks will give the control's units from now on.
                It is needed once the experiment has had a look.
            planned_size: Its own plan, if not that of the first arm.
        """
        arm = check_name(arm, "arm")
        control = None if control is None else check_name(control, "control")
        size = None if planned_size is None else checked_number(planned_size, "planned_size")

        def change(writer: Writer, state: State) -> Step:
            lifecycle.add_arm(state, arm, control, size)
            writer.adopt(state)
            writer.start(state)
            return Step()

        return self._change("add arm", change)

    def _look(self, data: Any, day: float | None, final: bool, restated: str | None) -> Verdict:
        """Take one look as one write. With a reason in `restated`, forget the earlier ones."""
        when = math.nan if day is None else checked_number(day, "day")
        if when < 0:
            raise InputError(f"day is {day}; it counts the days since the start, from 0")

        def work(pending: PendingWrite) -> Verdict:
            writer = start_writing(pending)
            stored = writer.load_one(self.name) if restated else writer.find(self.name)
            state = looking.state_for(self.name, stored, Design())
            lifecycle.check_not_given_up(state)
            seen = single.read(data, state, when, final)
            if restated is not None and not single.repeats_restatement(state, seen, restated):
                lifecycle.restate(state, restated)
            admitted = looking.admit(writer, state, seen)
            if admitted.conflicts:
                raise ConflictError(admitted.conflicts[0])
            if restated is None and single.is_older_look(pending.snapshot, admitted):
                return verdict_of(state)
            step = looking.take(writer, admitted)
            writer.finish(state, "look" if restated is None else "restate", step)
            return verdict_of(state)

        return self.stream.ledger.write(work)

    def _give_up(self, how: lifecycle.GivingUp, reason: str | None, arm: str | None) -> Verdict:
        """Cancel, abandon or retract one arm, or all. The name of `how` is the event's action."""
        arm = None if arm is None else check_name(arm, "arm")
        return self._change(
            how.__name__, lambda _, state: how(state, reason, lifecycle.tests_of(state, arm))
        )

    def _change(self, action: str, change: Callable[[Writer, State], Step]) -> Verdict:
        """Load the experiment, apply `change` to its state, and store it, all in one write."""

        def work(pending: PendingWrite) -> Verdict:
            writer = start_writing(pending)
            state = writer.load_one(self.name)
            writer.finish(state, action, change(writer, state))
            return verdict_of(state)

        return self.stream.ledger.write(work)


def _started(writer: Writer, state: State, action: str, **more: Any) -> Verdict:
    """Start a state's new tests, on tickets where there are any, and finish the write."""
    writer.adopt(state)
    writer.start(state)
    writer.finish(state, action, Step(), **more)
    return verdict_of(state)


def _reason(reason: Any, needed: bool = False) -> Any:
    if needed and (not isinstance(reason, str) or not reason.strip()):
        raise InputError(f"reason is {shown(reason)}; say what was wrong, for the ledger")
    return None if reason is None else check_text(str(reason), "reason")

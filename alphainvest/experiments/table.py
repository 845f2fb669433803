"""Decide a table of experiments, or of their daily looks, in time order and as one write."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from alphainvest.ab.results import Results
from alphainvest.context.outcomes import Outcome
from alphainvest.errors import ConflictError, InputError, refuse_misspelt_keywords
from alphainvest.experiments import (
    guarding,
    learning,
    looking,
    released,
    reporting,
    sources,
    verdicts,
)
from alphainvest.experiments.design import Design, checked_design, checked_number
from alphainvest.experiments.sources import Scheduled
from alphainvest.experiments.state import State
from alphainvest.experiments.steps import Ending
from alphainvest.experiments.writer import Writer
from alphainvest.inputs.guards import Trust
from alphainvest.inputs.values import check_name
from alphainvest.records import Progress
from alphainvest.stream.creating import scratch_write
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.snapshot import collector_paused
from alphainvest.wording import argument, listed, shown

if TYPE_CHECKING:
    from alphainvest.stream import Stream


@collector_paused()
def decide(
    results: Results,
    stream: "Stream | None" = None,
    *,
    longest: float = 1.0,
    win_worth: float | None = None,
    min_size: float | None = None,
    min_days: float = 0.0,
    history: Any = None,
    stagger: float = 7.0,
    trust: Trust = (),
    progress: Progress | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Take each experiment's new data. It is safe to run again, also on a table that has grown.

    One experiment's conflict or bad data holds up no other: see `attrs["problems"]`.

    Args:
        results: From `ab.analyse`.
        stream: Where the experiments are kept. With none, nothing is stored.
        longest: A promising arm may run to this multiple of its plan. Like the next three, it
            is for experiments that are new: a running one keeps what it began with.
        win_worth: What one real win is worth, in planned experiments' traffic. With it, an arm
            ends when going on is not worth the traffic.
        min_size: No arm wins or is stopped with fewer units than this.
        min_days: No arm wins or is stopped before this day.
        history: Other, earlier experiments, from `ab.analyse` with the same context. They give a
            head start to the stop lines and levels of arms with looks, and a stream keeps them.
            With no stream it may instead be a frame of p-values, as for `open_stream`.
        stagger: Days between the starts of experiments that have looks but no start time.
        trust: The guards to overrule: "order", "context", both in a list, or True for all.
        progress: Called with how many experiments are done, and how many there are.
        settings: With no stream, the rule and its options, as for `open_stream`.

    Returns:
        A row for each arm and metric, at the look that decided it or at its latest.
        docs/experiments.md describes the columns. `attrs` has the `rule`, `alpha`, `guarantee`,
        each experiment's `verdicts`, the `problems` by experiment, the `traffic`, and `notes`.

    Raises:
        InputError: Or `ConflictError`, if no experiment of the table could be taken.

    >>> from alphainvest import ab
    >>> arms = {"arm": ["A", "B"], "users": [9000, 9000], "conversions": [400, 560]}
    >>> decide(ab.analyse(arms), rule="paced").verdict.tolist()
    ['ship']
    """
    refuse_misspelt_keywords(decide, settings)
    if not isinstance(results, Results):
        raise InputError(f"decide takes the result of ab.analyse, not a {type(results).__name__}")
    if stream is not None:
        from alphainvest.stream import Stream  # with no stream, no database library is loaded

        if not isinstance(stream, Stream):
            raise InputError(f"stream is {shown(stream)}; give one from open_stream, or rule=")
        stream.ledger.forget_unsent()  # only a write that succeeds creates the stream
    if history is not None and not isinstance(history, Results):
        settings["history"] = history
        history = None
    if stream is not None and settings:
        raise InputError(f"the stream has its own settings, so {next(iter(settings))} cannot apply")
    if checked_number(stagger, "stagger") < 0:
        raise InputError(f"stagger is {stagger}; it must be 0 days or more")
    design = checked_design(
        {"longest": longest, "win_worth": win_worth, "min_size": min_size, "min_days": min_days}
    )
    table = list(sources.of_results(results))
    job = _Job(results, table, design, stagger, progress)
    objection = guarding.objection(results, trust)
    if objection and not _has_all(stream, job.table):
        raise objection
    if history is not None:
        job = replace(job, past=learning.read_history(history, job.table))
    if stream is None:
        writer = Writer(scratch_write("experiments", **settings))
        run = _Run(job, writer, may_guess=True)
        run.take_all()
        return run.report()  # the writer stays open, as nobody will read the experiments' events
    return _decide_in(stream, job)


def _decide_in(stream: "Stream", job: "_Job") -> pd.DataFrame:
    """Decide in a stored stream. The experiments that release 0.1 began go on as it took them."""
    results = job.results
    now = stream.ledger.begin()
    if now.settings.format < 2:
        if job.design != checked_design({}) or job.past:
            raise ConflictError(
                f"stream {shown(stream.name)} was stored by release 0.1, whose tests have no "
                "stopping options; upgrade it first"
            )
        results.as_released().refuse_guesses()
        return released.decide(results, stream, job.stagger, job.progress)
    # Whether an experiment has a plan is settled for each, as the stream may know it.
    guesses = {name: guess for name, guess in results.guesses.items() if name != "ended"}
    replace(results, guesses=guesses).refuse_guesses()
    earlier = released.begun_before_upgrade(now, job.table)
    old = None
    if earlier:
        old = released.decide(results, stream, job.stagger, progress=None, only=earlier)
    job = replace(job, table=[each for each in job.table if each.name not in earlier])

    def work(pending: PendingWrite) -> pd.DataFrame:
        run = _Run(job, Writer(pending))
        run.take_all()
        run.writer.close()
        return run.report()

    report = stream.ledger.write(work, quick=False)
    if old is None:
        return report
    whole = pd.concat([old, report], ignore_index=True)
    whole.attrs = report.attrs
    return whole


def _has_all(stream: "Stream | None", table: list[Scheduled]) -> bool:
    """Whether the stream has begun every experiment, so that their order is past changing."""
    if stream is None:
        return False
    now = stream.ledger.begin()
    names = {each.name for each in table}
    begun = {*now.snapshot.experiments(names), *released.begun_before_upgrade(now, table)}
    return names <= begun


@dataclass(frozen=True)
class _Job:
    """One call of `decide`.

    Attributes:
        design: The stopping options, for the experiments that are new.
        past: Earlier experiments for the learner, from `history`.
    """

    results: Results
    table: list[Scheduled]
    design: Design
    stagger: float
    progress: Progress | None
    past: Sequence[Outcome] = ()


@dataclass
class _Run:
    """A job's pass over its table. Endings wait in `due` for the starts that come first.

    Attributes:
        may_guess: Whether looks with no plan may be taken for a finished history.
        due: A heap of endings by their time. `count` numbers them, to keep ties in order.
        begun: Experiments whose starts are queued and whose looks are not yet taken, each with its
            start time.
        next_look: The time of the earliest look among those.
        passed_over: Each look that did not count, with the reason.
    """

    job: _Job
    writer: Writer
    may_guess: bool = False
    problems: dict[str, str] = field(default_factory=dict)
    states: list[State] = field(default_factory=list)
    due: list[tuple[float, int, Ending]] = field(default_factory=list)
    count: int = 0
    begun: list[tuple[looking.Admitted, Scheduled, float]] = field(default_factory=list)
    next_look: float = math.inf
    passed_over: list[str] = field(default_factory=list)

    def report(self) -> pd.DataFrame:
        """`decide`'s answer, after `take_all`."""
        found = reporting.report(self.writer.pending, self.states, self.job.table, self.problems)
        found.attrs["notes"][:0] = self._notes()
        return found

    def _notes(self) -> list[str]:
        """What the user should know was assumed or passed over."""
        results = self.job.results
        notes = list(results.notes)
        if self.may_guess:
            guesses = {name: guess for name, guess in results.guesses.items() if name != "name"}
            notes += [
                f"assumed that {guess}; see {argument(name)}" for name, guess in guesses.items()
            ]
        primary = {
            state.first_arm.metric: None
            for state in self.states
            if any(test.role == "other" for test in state.tests)
        }
        if primary:
            notes.append(
                f"only {listed([*primary])} can win, as an experiment's first metric is its "
                f"primary one; see {argument('metrics')}"
            )
        undated = [
            each for each in self.job.table if each.data.history and math.isnan(each.started)
        ]
        if len(undated) > 1:
            notes.append(
                f"experiments with no start time begin {self.job.stagger:g} days apart; "
                f"see {argument('stagger')}"
            )
        if self.passed_over:
            notes.append(
                f"looks passed over: {len(self.passed_over):,}, as in {self.passed_over[0]}"
            )
        return notes

    def take_all(self) -> None:
        """Take each experiment in order of start. Only if all are refused is that an error."""
        job = self.job
        table = job.table
        self.problems |= job.results.problems
        if job.past:
            self.writer.learner.take_history(job.past)
        stored = self.writer.load(each.name for each in table)
        self.writer.prefetch(table)
        refusals = []
        started = 0.0
        for done, experiment in enumerate(table, 1):
            if math.isnan(experiment.started):
                started += job.stagger
            else:
                started = experiment.started
            try:
                admitted = self._admit(experiment, stored.get(experiment.name))
            except (ConflictError, InputError) as error:
                refusals.append(error)
                self._refuse(experiment.name, error)
            else:
                self._begin(admitted, experiment, started)
            if job.progress:
                job.progress(done, len(table))
        if refusals and len(refusals) == len(table):
            raise refusals[0]
        self._advance_begun()
        self._end_until(math.inf)
        self.writer.flush()

    def _admit(self, experiment: Scheduled, stored: State | None) -> looking.Admitted:
        """Hold one experiment's rows against its stored state, or against a new one."""
        name = check_name(experiment.name, "an experiment")
        data = experiment.data
        if experiment.finished < experiment.started:
            raise InputError(f"experiment {shown(name)} ends before it starts; correct its dates")
        design = self.job.design
        if stored is None or not stored.groups:
            context = sources.shared_context(series.context for series in data.series)
            design = replace(design, context=context)
        state = looking.state_for(name, stored, design)
        return looking.admit(self.writer, state, data, self.may_guess)

    def _begin(self, admitted: looking.Admitted, experiment: Scheduled, started: float) -> None:
        """Queue an experiment's starts, after every ending that came before them.

        So its levels follow from just those decisions that were known when it started.
        """
        state = admitted.state
        if started >= self.next_look:
            self._advance_begun()
        self._end_until(started)
        looking.begin(self.writer, admitted)
        self.states.append(state)
        self.begun.append((admitted, experiment, started))
        days = (series.readings[0].day for series in admitted.matched.values())
        first_look = _when(min(days, default=math.inf), experiment, state, started)
        self.next_look = min(self.next_look, first_look)

    def _advance_begun(self) -> None:
        """No experiment ends before its first look, so all that start until then go together."""
        for admitted, experiment, started in self.begun:
            state = admitted.state
            step = looking.advance(self.writer, admitted)
            for ending in step.endings:
                self.count += 1
                time = _when(ending.day, experiment, state, started)
                heapq.heappush(self.due, (time, self.count, ending))
            self.writer.keep(state, "look", step)
            self.passed_over += [
                f"{shown(test)}: {point[-1]}"
                for test, points in step.path.items()
                for point in points
                if point[-1] is not None
            ]
            if problem := next(iter(admitted.conflicts), None) or verdicts.problem_of(state):
                self.problems[state.name] = problem
        self.begun.clear()
        self.next_look = math.inf

    def _refuse(self, name: str, error: Exception) -> None:
        """The experiment stays as it is stored. What was tried on its state is dropped."""
        self.problems[name] = str(error)
        self.states += self.writer.load([name]).values()

    def _end_until(self, time: float) -> None:
        """Hand the writer the endings that are due by this time, the earliest first."""
        while self.due and self.due[0][0] <= time:
            _, _, ending = heapq.heappop(self.due)
            self.writer.end([ending])


def _when(day: float, experiment: Scheduled, state: State, started: float) -> float:
    """A look's time on the table's clock. With no looks and no end date, it comes at once."""
    if not experiment.data.history:
        has_both = not math.isnan(experiment.started + experiment.finished)
        return experiment.finished if has_both else -math.inf
    origin = started if state.origin is None else state.origin
    return origin + state.offset + day

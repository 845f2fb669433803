"""`alphainvest experiment`: one experiment, from its plan to its verdict."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from alphainvest.cli import output, reading, verdicts
from alphainvest.cli.options import (
    Alpha,
    Json,
    RuleName,
    StoppingOptions,
    Storage,
    StreamName,
    parse_pairs,
    rule_settings,
    split_names,
)
from alphainvest.cli.parsing import Argument, Commands, Option
from alphainvest.errors import InputError

if TYPE_CHECKING:
    from alphainvest.experiments import Experiment

commands = Commands()
_verbs = Commands("experiment", help="Plan, start, look at and correct one experiment.")
commands.add_command(_verbs)


Name = Annotated[str, Argument("The experiment's name.", "EXPERIMENT")]
Reason = Annotated[str | None, Option("Why, for the ledger.", "TEXT")]
Cause = Annotated[str, Option("What was wrong with the data, for the ledger.", "TEXT")]
Arm = Annotated[str | None, Option("Only this arm.", "ARM", flags="--arm")]
Day = Annotated[float | None, Option("Days since the start.  [default: by the clock]", "N")]
Totals = Annotated[
    list[str] | None,
    Option("An arm's totals, as in B:count=900,successes=45. Repeat for each.", "ARM:A=1,B=2"),
]
Table = Annotated[str | None, Argument("The totals, as `alphainvest ab` reads them.", "FILE")]
Context = Annotated[
    list[str] | None, Option("A fact known before the outcome. Repeat for more.", "KEY=VALUE")
]


@dataclasses.dataclass(frozen=True)
class DesignOptions(StoppingOptions):
    """What is declared about an experiment before its data exist."""

    arms: Annotated[list[str] | None, Option("The arms, without the control.", "B,C")] = None
    control: Annotated[str | None, Option("The control arm.", "ARM")] = None
    metric: Annotated[str | None, Option("The primary metric, which alone wins.", "NAME")] = None
    other_metrics: Annotated[list[str] | None, Option("Metrics that win nothing.", "A,B")] = None
    guardrails: Annotated[list[str] | None, Option("Metrics that veto a win.", "A,B")] = None
    lower_is_better: Annotated[list[str] | None, Option("Their fall is a gain.", "A,B")] = None
    margin: Annotated[
        str | None, Option("The effect under the null, for non-inferiority.", "N|METRIC=N,…")
    ] = None
    split: Annotated[str | None, Option("The arms' planned weights.", "equal|ARM=N,…")] = None
    planned_size: Annotated[float | None, Option("Units in an arm and its control.", "N")] = None
    planned_days: Annotated[float | None, Option("The day on which the plan ends.", "N")] = None
    context: Context = None

    def given(self) -> dict[str, Any]:
        given = super().given()
        for name in given.keys() & {"arms", "other_metrics", "guardrails", "lower_is_better"}:
            given[name] = split_names(given[name])
        for name in given.keys() & {"margin", "split"}:
            text = given[name] if "=" in given[name] else f"={given[name]}"
            pairs = parse_pairs(split_names(text))
            given[name] = pairs.get("", pairs)
        if "context" in given:
            given["context"] = parse_pairs(given["context"])
        return given


@contextmanager
def _opened(stream: str, name: str, storage: str | None, **settings: Any) -> Iterator["Experiment"]:
    """An experiment of a stream. With no settings given, the stream must be there."""
    from alphainvest.stream import open_stream

    with open_stream(stream, storage, **(settings or {"create": False})) as opened:
        yield opened.experiment(name)


@_verbs.command()
def plan(
    stream: StreamName,
    name: Name,
    design: DesignOptions,
    effect: Annotated[float | None, Option("The treatment − control to detect.", "N")] = None,
    rate: Annotated[
        float | None, Option("The control's rate, if the metric is 0 or 1.", "N")
    ] = None,
    std: Annotated[float | None, Option("The standard deviation per unit, if not.", "N")] = None,
    power: Annotated[float, Option("The chance of a win if the effect is real.", "N")] = 0.8,
    daily_units: Annotated[float | None, Option("Units a day in all arms.", "N")] = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Show the level, size and days to expect. Nothing is stored."""
    with _opened(stream, name, storage, rule=None) as experiment:
        forecast = experiment.plan(
            effect=effect,
            rate=rate,
            std=std,
            power=power,
            daily_units=daily_units,
            **design.given(),
        )
    verdicts.show(forecast, json)


@_verbs.command()
def start(
    stream: StreamName,
    name: Name,
    design: DesignOptions,
    rule: RuleName = None,
    alpha: Alpha = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Fix an experiment's design and levels before its data exist."""
    settings = {"rule": None} | rule_settings(rule, alpha, None, None)
    with _opened(stream, name, storage, **settings) as experiment:
        verdicts.show_verdict(experiment.start(**design.given()), json)


@_verbs.command()
def look(
    stream: StreamName,
    name: Name,
    options: reading.TableOptions,
    file: Table = None,
    totals: Totals = None,
    day: Day = None,
    final: Annotated[bool, Option("End the experiment now.")] = False,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Judge the totals since the start. Bad data end nothing, and give the exit status 3."""
    data = _data(file, totals, options)
    if data is None:
        raise InputError("give the totals, in a file or with --totals for each arm")
    with _opened(stream, name, storage, rule=None) as experiment:
        found = experiment.look(data, day=day, final=final)
    verdicts.show_verdict(found, json)
    verdicts.exit_for({name: found.problem} if found.problem else {})


@_verbs.command()
def verdict(stream: StreamName, name: Name, storage: Storage = None, json: Json = False) -> None:
    """Show where an experiment stands."""
    with _opened(stream, name, storage) as experiment:
        verdicts.show_verdict(experiment.verdict(), json)


@_verbs.command()
def explain(
    stream: StreamName,
    name: Name,
    stakes: Annotated[bool, Option("Show the rule's arithmetic.")] = False,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Say why the verdict is what it is, and how much more traffic would settle it."""
    with _opened(stream, name, storage) as experiment:
        verdicts.show(experiment.explain(stakes=stakes), json)


@_verbs.command()
def path(stream: StreamName, name: Name, storage: Storage = None, json: Json = False) -> None:
    """List every look, with the scores that would have won and stopped."""
    with _opened(stream, name, storage) as experiment:
        verdicts.show_path(experiment.path(), json)


@_verbs.command()
def cancel(
    stream: StreamName,
    name: Name,
    reason: Reason = None,
    arm: Arm = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Withdraw an experiment that never launched, and get its stake back."""
    with _opened(stream, name, storage) as experiment:
        verdicts.show_verdict(experiment.cancel(reason, arm=arm), json)


@_verbs.command()
def abandon(
    stream: StreamName,
    name: Name,
    reason: Reason = None,
    arm: Arm = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Give up what is still running. Its stake is lost."""
    with _opened(stream, name, storage) as experiment:
        verdicts.show_verdict(experiment.abandon(reason, arm=arm), json)


@_verbs.command()
def retract(
    stream: StreamName,
    name: Name,
    reason: Cause,
    arm: Arm = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Take back decisions that came from a data bug, and the reward of any win."""
    with _opened(stream, name, storage) as experiment:
        verdicts.show_verdict(experiment.retract(reason, arm=arm), json)


@_verbs.command()
def restart(
    stream: StreamName,
    name: Name,
    design: DesignOptions,
    reason: Reason = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Abandon what is still running, and start anew on new units. Options change the design."""
    with _opened(stream, name, storage) as experiment:
        verdicts.show_verdict(experiment.restart(reason, **design.given()), json)


@_verbs.command()
def add_arm(
    stream: StreamName,
    name: Name,
    arm: Annotated[str, Argument("The new arm's name.")],
    control: Annotated[
        str | None, Option("What looks will call the control's units from now on.", "NAME")
    ] = None,
    planned_size: Annotated[float | None, Option("If not the first arm's.", "N")] = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Add an arm. After the first look it needs a control of its own."""
    with _opened(stream, name, storage) as experiment:
        found = experiment.add_arm(arm, control=control, planned_size=planned_size)
    verdicts.show_verdict(found, json)


@_verbs.command()
def restate(
    stream: StreamName,
    name: Name,
    reason: Cause,
    options: reading.TableOptions,
    file: Table = None,
    totals: Totals = None,
    day: Day = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Let the totals shrink, as after bots were removed. Give them now, or with the next look."""
    data = _data(file, totals, options)
    with _opened(stream, name, storage) as experiment:
        verdicts.show_verdict(experiment.restate(reason, data, day=day), json)


@_verbs.command("list")
def list_experiments(
    stream: StreamName,
    verdict: Annotated[str | None, Option("Only this verdict, such as ship.", "WORDS")] = None,
    context: Annotated[list[str] | None, Option("Only with this context.", "KEY=VALUE")] = None,
    since: Annotated[str | None, Option("Only those that started then or later.", "DATE")] = None,
    until: Annotated[str | None, Option("Only those that started before.", "DATE")] = None,
    matching: Annotated[str | None, Option("Only names that hold this text.", "TEXT")] = None,
    after: Annotated[str | None, Option("Go on after this experiment.", "NAME")] = None,
    limit: Annotated[int, Option("The most to show.", "N")] = 100,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """List a stream's experiments with their verdicts, newest first."""
    from alphainvest.experiments import page
    from alphainvest.stream import open_stream

    wanted: dict[str, Any] = {"since": since, "until": until, "matching": matching, "after": after}
    with open_stream(stream, storage, create=False) as opened:
        found = page(opened, verdict=verdict, context=parse_pairs(context), limit=limit, **wanted)
    verdicts.show_page(found, json)


@_verbs.command()
def pool(
    streams: Annotated[list[str], Argument("Each team's stream.", "STREAM...")],
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Show several streams under one statement."""
    from alphainvest.experiments import pooled
    from alphainvest.stream import open_stream

    with ExitStack() as stack:
        opened = [stack.enter_context(open_stream(name, storage, create=False)) for name in streams]
        found = pooled(opened)
    if not json:
        rows = [(each.name, each.alpha, each.tests, each.discoveries) for each in found.streams]
        output.print_rows(["stream", "alpha", "tests", "discoveries"], rows)
    verdicts.show(found, json)


def _data(file: str | None, totals: list[str] | None, options: reading.TableOptions) -> Any:
    """A look's data: a table, or the totals of each arm, perhaps as METRIC/ARM."""
    if file is not None:
        if totals:
            raise InputError("give the totals once: in a file, or with --totals")
        from alphainvest.ab.columns import LABELS

        return options.read_table(file, LABELS)
    by_metric: dict[str, dict[str, Any]] = {}
    for text in totals or []:
        label, colon, pairs = text.rpartition(":")
        if not colon:
            raise InputError(f"'{text}' names no arm; write it as B:count=900,successes=45")
        metric, _, arm = label.rpartition("/")
        by_metric.setdefault(metric, {})[arm] = parse_pairs(split_names(pairs))
    if "" in by_metric and len(by_metric) > 1:
        raise InputError("some totals name their metric and some do not; write METRIC/ARM for all")
    return by_metric.get("", by_metric) or None

"""Commands that decide one test of a stored stream."""

import math
import re
import sys
from dataclasses import asdict
from datetime import timedelta
from typing import Annotated, Any

import alphainvest as ai
from alphainvest.cli import options, output
from alphainvest.cli.parsing import Argument, Commands, Option

commands = Commands()

TestId = Annotated[str, Argument("The test's id.", "ID")]
PValue = Annotated[float | None, Argument("The test's p-value.", "P_VALUE")]
PValueOption = Annotated[float | None, Option("The same as P_VALUE.", flags="--p-value")]
EValue = Annotated[float | None, Option("An e-value, in place of a p-value.")]
Group = Annotated[str | None, Option("Shared by tests that depend on each other.")]
Facts = Annotated[
    list[str] | None,
    Option(
        "A fact known before the outcome. Give several with commas, or as a JSON object.",
        "NAME=VALUE",
        flags="--context -c",
    ),
]
PriorWeight = Annotated[float | None, Option("How much to favour the test; 1 is usual.")]
PenaltyWeight = Annotated[float | None, Option("For weighted-gai++.")]
Reason = Annotated[str | None, Option("Kept in the ledger.")]
_NEXT_PAIR = re.compile(r",(?=\s*[\w.-]+=)")
# So that a negative p-value reaches our own check, and is not taken for an option.
_NUMBERS = {"ignore_unknown_options": True}


@commands.command("test", context_settings=_NUMBERS)
def decide(
    name: options.StreamName,
    test_id: TestId,
    p_value: PValue = None,
    p_option: PValueOption = None,
    e_value: EValue = None,
    context: Facts = None,
    group: Group = None,
    lag: Annotated[int | None, Option("How many tests before it this depends on.")] = None,
    prior_weight: PriorWeight = None,
    penalty_weight: PenaltyWeight = None,
    storage: options.Storage = None,
    rule: options.RuleName = None,
    alpha: options.Alpha = None,
    seed: options.Seed = None,
    option: options.RuleOptions = None,
    json: options.Json = False,
) -> None:
    """Decide one test, creating the stream if need be."""
    _refuse_options(name, test_id)
    p_value, facts = _one(p_value, p_option, e_value), parse_facts(context)
    inputs: dict[str, Any] = {"prior_weight": prior_weight, "penalty_weight": penalty_weight}
    inputs["lag"] = lag
    settings = options.rule_settings(rule, alpha, seed, option)
    with _open(name, storage, settings, list(facts or ())) as stream:
        _show(stream.test(test_id, p_value, facts, group, e_value=e_value, **inputs), json)


@commands.command()
def start(
    name: options.StreamName,
    ids: Annotated[list[str], Argument("Several need --group.", "ID...")],
    context: Facts = None,
    group: Group = None,
    prior_weight: PriorWeight = None,
    penalty_weight: PenaltyWeight = None,
    storage: options.Storage = None,
    rule: options.RuleName = None,
    alpha: options.Alpha = None,
    seed: options.Seed = None,
    option: options.RuleOptions = None,
    json: options.Json = False,
) -> None:
    """Fix a test's level before its data exists, creating the stream if need be."""
    facts = parse_facts(context)
    weights = {"prior_weight": prior_weight, "penalty_weight": penalty_weight}
    if len(ids) > 1 and group is None:
        raise ai.InputError("several ids start as one group; name it with --group")
    settings = options.rule_settings(rule, alpha, seed, option)
    with _open(name, storage, settings, list(facts or ())) as stream:
        if len(ids) == 1:
            _show(stream.start(ids[0], facts, group, **weights), json)
        else:
            _show_all(stream.start_group(group or "", ids, facts, **weights), json)


@commands.command(context_settings=_NUMBERS)
def finish(
    name: options.StreamName,
    test_id: TestId,
    p_value: PValue = None,
    p_option: PValueOption = None,
    e_value: EValue = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Decide a started test."""
    _refuse_options(name, test_id)
    with ai.open_stream(name, storage, create=False) as stream:
        _show(stream.finish(test_id, _one(p_value, p_option, e_value), e_value=e_value), json)


@commands.command()
def abandon(
    name: options.StreamName,
    test_id: Annotated[str | None, Argument("The test's id.", "ID")] = None,
    reason: Reason = None,
    older_than: Annotated[
        float | None,
        Option("In place of ID: all that ran longer.", "DAYS", least=0, most=36_500),
    ] = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Give up a started test, or all stale ones. Their stakes are lost."""
    with ai.open_stream(name, storage, create=False) as stream:
        if test_id is not None and older_than is None:
            _show(stream.abandon(test_id, reason), json)
        elif test_id is None and older_than is not None and not math.isnan(older_than):
            _show_all(stream.abandon_stale(timedelta(days=older_than)), json)
        else:
            raise ai.InputError("give either a test's ID or --older-than DAYS")


@commands.command()
def cancel(
    name: options.StreamName,
    test_id: TestId,
    reason: Reason = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Withdraw a started test that never launched, and get its stake back."""
    with ai.open_stream(name, storage, create=False) as stream:
        _show(stream.cancel(test_id, reason), json)


@commands.command()
def retract(
    name: options.StreamName,
    test_id: TestId,
    reason: Annotated[str, Option("What was wrong with the data.")],
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Take back a decision that came from faulty data, with any reward that it earned."""
    with ai.open_stream(name, storage, create=False) as stream:
        _show(stream.retract(test_id, reason), json)


def _open(name: str, storage: str | None, settings: dict[str, Any], keys: list[str]) -> "ai.Stream":
    from alphainvest.cli.reading import load_history

    if "history" in settings:
        # As in `feed` and `replay`, a history's context is the columns that --context names.
        settings = load_history(settings, keys) | {"context": keys}
    return ai.open_stream(name, storage, **settings)


def _refuse_options(*arguments: str) -> None:
    for argument in arguments:
        if argument.startswith("-") and "--" not in sys.argv:
            raise ai.InputError(f"there is no option {argument}; if it is a name, put -- before it")


def _one(argument: float | None, option: float | None, e_value: float | None) -> float | None:
    if argument is not None and option is not None:
        raise ai.InputError("the p-value is given twice; give it once")
    if argument is None and option is None and e_value is None:
        raise ai.InputError("the p-value is missing; give it after the id")
    return option if argument is None else argument


def parse_facts(items: list[str] | None) -> Any:
    if items and len(items) == 1 and items[0].lstrip().startswith("{"):
        return options.parse_pairs([f"context={items[0]}"])["context"]
    pairs = [pair for item in items or [] for pair in _NEXT_PAIR.split(item)]
    return options.parse_pairs(pairs)


def _show(record: Any, json: bool) -> None:
    if json:
        output.print_json(record)
    else:
        output.print_fields(asdict(record))


def _show_all(records: list[Any], json: bool) -> None:
    if json:
        output.print_json(records)
    else:
        rows = [(each.id, each.level, each.wealth) for each in records]
        output.print_rows(["id", "level", "wealth"], rows)

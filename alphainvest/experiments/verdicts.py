"""An experiment's state as a verdict, in words that a product manager can act on."""

import math
from datetime import UTC, datetime

from alphainvest.experiments.readings import NO_READING, SECONDS_PER_DAY, known
from alphainvest.experiments.records import Advice, Result, Role, Verdict
from alphainvest.experiments.state import State, Test, opened

_MOST_ARMS_NAMED = 4


def advice(state: State) -> Advice:
    """What to do about an experiment. A win on one arm stands whatever befalls the others.

    With no win, a veto comes first, then bad data, so that neither hides behind an arm that is
    still running.
    """
    arms = state.primaries
    outcomes = {test.outcome for test in arms}
    if "win" in outcomes:
        return "ship"
    if "vetoed" in outcomes:
        return "guardrail breached"
    if "retracted" in outcomes or any(test.troubled for test in arms):
        return "bad data"
    return "keep running" if "running" in outcomes else "do not ship"


def problem_of(state: State) -> str | None:
    """What is wrong with the latest data of the first test that waits for better."""
    # An arm that waits for its guardrail says so itself.
    troubled = (test for test in state.tests if test.troubled and test.role != "guardrail")
    return next((test.reason for test in troubled), None)


def verdict_of(state: State) -> Verdict:
    """All that is known of an experiment."""
    results: dict[Role, list[Result]] = {"primary": [], "other": [], "guardrail": []}
    for test in state.tests:
        results[test.role].append(result_of(test))
    furthest = max(results["primary"], key=lambda result: result.units or 0)
    winner = best_winner(state)
    return Verdict(
        experiment=state.name,
        verdict=advice(state),
        summary=summary_of(state),
        ship=None if winner is None else shipped_arm(winner),
        status=state.stage,
        run=state.run,
        context=state.design.context,
        plan=state.tests[0].plan,
        started_at=started_at(state),
        units=furthest.units,
        day=furthest.day,
        progress=furthest.progress,
        arms=tuple(results["primary"]),
        others=tuple(results["other"]),
        guardrails=tuple(results["guardrail"]),
        problem=problem_of(state),
    )


def started_at(state: State) -> datetime:
    """When the run started: by its data's dates if they have any, and else by the clock."""
    seconds = state.started_at
    if state.origin is not None and state.dated:
        seconds = (state.origin + state.offset) * SECONDS_PER_DAY
    return datetime.fromtimestamp(seconds, UTC)


def result_of(test: Test) -> Result:
    """One test, for its user."""
    last = test.last or NO_READING
    return Result(
        id=test.id,
        arm=test.arm,
        metric=test.metric,
        outcome=test.outcome,
        level=test.level,
        p_value=test.p_value,
        effect=known(last.effect),
        relative_effect=known(last.relative_effect),
        std_error=known(last.std_error),
        interval=opened(test.interval),
        margin=test.margin,
        higher_is_better=test.side > 0,
        units=last.whole_units,
        planned_size=test.plan.size if test.plan else None,
        day=known(last.day),
        progress=test.progress,
        win_chance=test.win_chance,
        more_units=test.more_units,
        leader=test.ranking.leader if test.ranking else None,
        best_arm=best_arm(test),
        reason=test.reason,
    )


def best_arm(test: Test) -> str | None:
    """Among arms that differ, the one that beats each of the others at the test's level."""
    ranking = test.ranking
    if ranking is None or test.outcome != "win" or test.level is None:
        return None
    return ranking.leader if ranking.p_value <= test.level else None


def best_winner(state: State) -> Test | None:
    """Of the arms that won, the one with the largest gain."""
    winners = [test for test in state.primaries if test.outcome == "win"]
    return max(winners, key=_gain, default=None)


def shipped_arm(test: Test) -> str:
    """The name of the arm that a win is about."""
    if test.ranking:
        return test.ranking.leader
    return test.arm or "the treatment"


def summary_of(state: State) -> str:
    """The verdict in a sentence or two, with a word on each arm if they are few."""
    arms = state.primaries
    if (winner := best_winner(state)) is not None:
        opening = f"Ship {shipped_arm(winner)}"
        if winner.ranking and not best_arm(winner):
            opening += " if you must choose now"
        arms = [winner, *(test for test in arms if test is not winner)]
    else:
        opening = advice(state).capitalize()
        arms = sorted(arms, key=lambda test: not (test.outcome == "vetoed" or test.troubled))
    clauses = [arm_in_words(test, state) for test in arms[:_MOST_ARMS_NAMED]]
    if len(arms) > _MOST_ARMS_NAMED:
        clauses.append(f"there are {len(arms) - _MOST_ARMS_NAMED:,} more arms")
    harmed = [test for test in state.tests if test.role == "other" and test.outcome == "harm"]
    for test in harmed[:_MOST_ARMS_NAMED]:
        clauses.append(f"{name_of(test)} harms {change_of(test)}")
    distinct = dict.fromkeys(clauses)
    return f"{opening}: {'; '.join(distinct)}."


def arm_in_words(test: Test, state: State) -> str:
    """What has become of one arm."""
    name = name_of(test)
    because = f" ({test.reason})" if test.reason else ""
    if test.troubled:
        return f"{name} waits for sound data{because}"
    match test.outcome:
        case "running":
            return _running(test)
        case "win":
            return _won(test)
        case "harm":
            beyond = f", beyond the margin of {test.margin:+g}" if test.margin else ""
            return f"{name} harms {change_of(test)}{beyond}"
        case "vetoed":
            breached = next(
                each for each in state.tests if each.arm == test.arm and each.outcome == "breached"
            )
            return f"{name} harms the guardrail {change_of(breached)}, so it must not ship"
        case "stopped":
            return f"{name} was stopped, as a win on {change_of(test)} is too unlikely to wait for"
        case "no win":
            return _not_won(test)
    return f"{name} was {test.outcome}{because}"


def _won(test: Test) -> str:
    """What a win shows: that arms differ, that one is no worse than a margin, or that it gains."""
    if (ranking := test.ranking) is not None:
        differ = f"the arms differ on {metric_of(test)}"
        if best_arm(test):
            return f"{differ}, and {ranking.leader} is clearly the best"
        return (
            f"{differ}, but no best arm is clear: {ranking.leader} leads, and "
            f"{ranking.runner_up} may be as good"
        )
    name = name_of(test)
    change = change_of(test)
    if test.margin * test.side < 0:
        return f"{name} is no worse than the margin of {test.margin:+g} on {change}"
    if test.margin:
        return f"{name} improves {change}, by more than the margin of {test.margin:+g}"
    return f"{name} improves {change}"


def _not_won(test: Test) -> str:
    """What an arm that reached its end failed to show. It never says that there is no effect."""
    if test.across:
        return f"no arm clearly differs on {metric_of(test)}"
    if test.margin:
        return f"{name_of(test)} does not clear the margin of {test.margin:+g} on {change_of(test)}"
    return f"{name_of(test)} shows no clear gain on {change_of(test)}"


def _running(test: Test) -> str:
    """How far a running arm has come, and its chance of a win if the stopping rule gives one."""
    if test.last is None or test.progress is None:
        return f"{name_of(test)} has no data to judge yet"
    words = f"{name_of(test)} is at {test.progress:.0%} of its plan"
    if test.win_chance is None:
        return words
    return f"{words}, with {chance_in_words(test.win_chance)} chance of a win"


def chance_in_words(chance: float) -> str:
    """A probability, without a certainty that it lacks."""
    if chance < 0.01:
        return "under a 1%"
    if chance > 0.99:
        return "over a 99%"
    percent = f"{chance:.0%}"
    if percent.startswith(("8", "11%", "18%")):
        return f"an {percent}"
    return f"a {percent}"


def name_of(test: Test) -> str:
    """What a sentence calls a test's arm."""
    if test.across:
        return "the experiment"
    return test.arm or "the treatment"


def metric_of(test: Test) -> str:
    """What a sentence calls a test's metric."""
    return test.metric if test.metric not in ("", "metric") else "the metric"


def change_of(test: Test) -> str:
    """The metric with its measured change, such as "orders (−28.0%)"."""
    last = test.last
    if last is not None and math.isfinite(last.relative_effect):
        return f"{metric_of(test)} ({last.relative_effect:+.1%})"
    if last is not None and math.isfinite(last.effect):
        return f"{metric_of(test)} ({last.effect:+.3g})"
    return metric_of(test)


def _gain(test: Test) -> float:
    """The measured effect, signed so that positive is better, to rank the winners by."""
    if test.last is None:
        return 0.0
    size = known(test.last.effect) or known(test.last.relative_effect) or 0.0
    return test.side * size

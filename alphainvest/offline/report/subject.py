"""What a report is about: one rule's decisions on one history, and what other rules would do."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.guards import Trust, was_decided
from alphainvest.inputs.table import TestTable, as_frame, check_tests
from alphainvest.offline.lineup import (
    Rules,
    Verdicts,
    decide_each,
    line_up,
)
from alphainvest.offline.replay import replay
from alphainvest.records import Guarantee, Progress
from alphainvest.rules import rule_class
from alphainvest.worth.appraisal import Appraisal

if TYPE_CHECKING:
    from alphainvest.stream import Stream

_FACTS = {"rule", "alpha", "guarantee", "tests"}
"""What a replay says of itself in `attrs`."""


@dataclass(frozen=True)
class Subject:
    """Decided tests.

    Attributes:
        table: The same tests, checked.
        settings: The rule's options that the reader should know of.
        stream: The name of the stored stream, if the decisions are its own.
        appraisal: For a stream, its tests with all that its experiments know of them.
    """

    tests: pd.DataFrame
    table: TestTable
    rule: str
    alpha: float
    guarantee: Guarantee
    features: Mapping[str, float]
    settings: Mapping[str, Any] = field(default_factory=dict)
    stream: str | None = None
    advice: tuple[str, ...] = ()
    appraisal: Appraisal | None = None


def subject_of(
    source: Any, context: Any, settings: dict[str, Any], progress: Progress | None, trust: Trust
) -> Subject:
    """A stream's or a replay's own decisions; any other tests are replayed first."""
    if callable(getattr(source, "status", None)):
        return _of_stream(source, context, settings)
    tests = as_frame(source)
    about = tests.attrs
    if about.get("by") in tests and tests[about["by"]].nunique() > 1:
        raise InputError(f"a report is about one stream; choose the rows of one {about['by']}")
    decided = about.keys() >= _FACTS and was_decided(tests)
    if decided and context is None and not settings:
        if about["tests"] != len(tests):
            raise InputError(
                f"these are {len(tests):,} rows of a replay of {about['tests']:,}, and its "
                "guarantee covers only the whole; give rule= to replay these rows by themselves"
            )
        known = about.get("features", {})
        context = [name for name in tests.columns if str(name).removeprefix("context.") in known]
        table = check_tests(tests, context, trust=True)
    else:
        settings = {name: about[name] for name in ("rule", "alpha") if decided} | settings
        table = check_tests(source, context, trust=trust)
        tests = replay(replace(table, given=table.frame), progress=progress, **settings)
        table = replace(table, frame=tests, given=tests)
        about = tests.attrs
    shown = {key: settings[key] for key in settings if key not in ("rule", "alpha", "history")}
    features = about.get("features", {})
    return Subject(tests, table, about["rule"], about["alpha"], about["guarantee"], features, shown)


def _of_stream(stream: "Stream", context: Any, settings: dict[str, Any]) -> Subject:
    from alphainvest.experiments.appraising import appraise

    tests = stream.history()
    status = stream.status()
    stored = {**status.settings, "rule": status.rule, "alpha": status.alpha}
    for name, value in ({**settings, "context": context}).items():
        if value is not None and value != stored.get(name):
            raise InputError(
                f"a report on the stream '{status.name}' shows its stored decisions, so it takes "
                f"no other {name}; to try that, report on its history, as a frame or a file"
            )
    return Subject(
        tests,
        check_tests(tests, tests.attrs.get("context"), trust=True),
        status.rule,
        status.alpha,
        status.guarantee,
        stream.features(),
        {name: value for name, value in status.settings.items() if name != "alpha"},
        status.name,
        status.advice,
        appraise(stream),
    )


def rivals(subject: Subject, rules: Rules) -> list[Verdicts]:
    """The subject's own decisions, then those of the other rules at their default settings."""
    own = Verdicts(
        subject.rule,
        subject.tests["rejected"].to_numpy(bool),
        subject.guarantee,
        online=rule_class(subject.rule).final,
    )
    if isinstance(rules, list | tuple) and not rules:
        return [own]
    entries = line_up(rules, subject.alpha, subject.settings.get("seed", 0), {})
    others = [entry for entry in entries if entry.label != subject.rule]
    return [own, *decide_each(subject.table, others)]

"""A stream's settings as its log records them, and the rules that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from alphainvest.context.learning import Model
from alphainvest.engine.decider import Decider
from alphainvest.engine.prior import Prior
from alphainvest.errors import ConflictError, InputError, StorageError
from alphainvest.rules import Rule, make_rule, rule_class
from alphainvest.stream.events import CHANGE, CREATE, HISTORY, Tally, dump, load, note_step
from alphainvest.stream.hashes import check_link
from alphainvest.stream.snapshot import Snapshot
from alphainvest.wording import shown

FORMAT = 2
"""What a new stream's calls mean. A stream of format 1 keeps its meaning until it is upgraded."""

_SIDE_RULE, _SIDE_VERSION = "paced", 2


class Settings(NamedTuple):
    """What a creation or a change records.

    Attributes:
        version: Of the rule. Its levels never change within one version.
        settings: Every option of the rule, defaults included.
        format: What the stream's calls mean; see `FORMAT`. Release 0.1 did not record it.
        history: Which past tests the learner started from, in words.
    """

    rule: str
    version: int
    settings: dict[str, Any]
    history: str | None = None
    format: int = 1

    @classmethod
    def of(cls, rule: Rule, history: str | None, format: int = FORMAT) -> "Settings":
        """A rule's settings, as they will read back from the log."""
        return cls(rule.name, rule.version, _as_stored(rule), history, format)

    def make_rule(self, **options: object) -> Rule:
        """The rule, with these options in place of the stored ones.

        Raises:
            StorageError: A later release of alphainvest wrote these settings.
        """
        versions = rule_class(self.rule).versions()
        if self.version not in versions or self.format > FORMAT:
            raise StorageError(
                f"the stream uses version {self.version} of {self.rule} in format {self.format}, "
                "which this release of alphainvest does not have; upgrade alphainvest"
            )
        return make_rule(self.rule, version=self.version, **(self.settings | options))


class Wanted(NamedTuple):
    """What the caller of `open_stream` asked for. What is left out may be anything.

    Attributes:
        options: The rule's options that were given a value, alpha and seed among them.
        history: The past tests to learn from, in the words of `Settings.history`.
        prior: Those tests themselves.
    """

    options: dict[str, Any]
    rule: str | None = None
    history: str | None = None
    prior: Prior | None = None


@dataclass
class Setup:
    """What never changes in one stored stream, and so is worked out once.

    Attributes:
        origin: The hash of the stream's first event.
        first: The settings that it was created with.
        prior: Its separate history, once `load_prior` has read that.
        models: The last model that was loaded, under a hash of all stored models. So one from a
            transaction that was rolled back is never taken for another.
    """

    origin: bytes
    first: Settings
    prior: Prior | None = None
    models: dict[tuple[Decider, str, int], Model] = field(default_factory=dict)
    _deciders: dict[str | None, Decider] = field(default_factory=dict)
    _side_deciders: dict[float, Decider] = field(default_factory=dict)

    @classmethod
    def read(cls, snapshot: Snapshot, wanted: Wanted) -> "Setup":
        """A stored stream's setup, from its first event and its tally.

        Raises:
            ConflictError: What the caller wanted contradicts the settings in force.
        """
        creation = snapshot.note(note_step(CREATE))
        check_link(snapshot.head.name, b"", creation)
        first = Settings(**load(creation.detail))
        setup = cls(origin=creation.hash, first=first)
        tally = snapshot.tally()
        if wanted.prior is not None and wanted.history != setup.first.history:
            # Which of a history's columns are context is settled when the stream is created.
            stored = setup.load_prior(snapshot)
            if stored is not None and stored.has_tests_of(wanted.prior):
                wanted = wanted._replace(history=None)
        rule = _rule_as_wanted(snapshot.head.name, setup.settings(tally), wanted)
        setup.remember(tally, Decider(rule))
        return setup

    def settings(self, tally: Tally) -> Settings:
        """The settings in force."""
        if tally.settings is None:
            return self.first
        return Settings(**tally.settings)

    def decider(self, tally: Tally) -> Decider:
        """The rule in force, with its learner."""
        found = self._deciders.get(dump(tally.settings))
        if found is not None:
            return found
        rule = self.settings(tally).make_rule()
        return self.remember(tally, Decider(rule))

    def remember(self, tally: Tally, decider: Decider) -> Decider:
        """Keep a decider, which may have options that no log can hold, such as a policy."""
        self._deciders[dump(tally.settings)] = decider
        return decider

    def decider_at(self, snapshot: Snapshot, seq: int) -> Decider:
        """The rule that was in force at an earlier event."""
        for number in reversed(range(snapshot.tally().changes)):
            change = snapshot.note(note_step(CHANGE, number))
            if change.seq < seq:
                return self.decider(Tally(settings=load(change.detail)))
        return self.decider(Tally())

    def side_decider(self, alpha: float) -> Decider:
        """The rule of the side account."""
        if alpha not in self._side_deciders:
            rule = make_rule(_SIDE_RULE, version=_SIDE_VERSION, alpha=alpha)
            self._side_deciders[alpha] = Decider(rule)
        return self._side_deciders[alpha]

    def load_prior(self, snapshot: Snapshot) -> Prior | None:
        """The separate history that the stream was created with."""
        if self.prior is None and self.first.history is not None:
            note = snapshot.note(note_step(HISTORY))
            self.prior = Prior.load(note.data or b"")
        return self.prior


def check_storable(rule: Rule) -> None:
    """Refuse a rule whose decisions could change after they were stored."""
    if not rule.final:
        raise InputError(
            f"{rule.name} can change a decision later, but a stored stream's decisions are final; "
            "use it in replay, or choose another rule"
        )


def without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given a value."""
    return {name: value for name, value in options.items() if value is not None}


def _as_stored(rule: Rule) -> dict[str, Any]:
    """A rule's options after a trip through JSON, so that they compare equal to logged ones."""
    return load(dump(rule.settings))


def _rule_as_wanted(name: str, stored: Settings, wanted: Wanted) -> Rule:
    """The stored rule, with those of the caller's options that no log can hold.

    Raises:
        ConflictError: The caller wants a setting that differs from the stored one.
    """

    def check_same(setting: str, old: object, new: object, way_out: str) -> None:
        if new is not None and new != old:
            difference = f"{setting} {shown(old)}, not {shown(new)}"
            raise ConflictError(f"stream {name!r} has {difference}; {way_out}")

    fixed = "that is fixed when a stream is created, so leave it out or use another name"
    changeable = "opening never changes a setting, so leave it out, or use change"
    wanted_rule = wanted.rule and rule_class(wanted.rule).name
    check_same("rule", stored.rule, wanted_rule, fixed)
    check_same("history", stored.history, wanted.history, fixed)
    wanted_alpha = wanted.options.get("alpha")
    check_same("alpha", stored.settings["alpha"], wanted_alpha, changeable)
    rule = stored.make_rule(**wanted.options)
    for setting, value in _as_stored(rule).items():
        check_same(setting, stored.settings.get(setting, value), value, changeable)
    return rule

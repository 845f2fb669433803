"""Changes to a stream's account that its owner asks for: grants, and new settings."""

from typing import Any

from alphainvest.errors import ConflictError, InputError, LimitError
from alphainvest.inputs import values
from alphainvest.rules import Rule, make_rule
from alphainvest.stream.events import CHANGE, GRANT, load, note_step
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.settings import FORMAT, Settings
from alphainvest.wording import shown

MAX_GRANT = 1e6
MAX_CHANGES = 10_000


def grant(pending: PendingWrite, rewards: object, reason: object) -> None:
    """Add wealth. The reason names the grant, so that sending it again adds nothing.

    Raises:
        ConflictError: An earlier grant had this reason and another amount.
    """
    amount = values.check_amount(rewards, "rewards")
    if not 0 < amount <= MAX_GRANT:
        raise InputError(f"rewards is {amount:g}; it must be above 0 and at most {MAX_GRANT:,.0f}")
    name = values.check_name(reason, "reason")
    earlier = pending.snapshot.find(note_step(GRANT), name)
    if earlier is None:
        pending.add_note(GRANT, number=0, detail={"rewards": amount}, name=name)
        return
    stored = load(earlier.detail)["rewards"]
    if stored != amount:
        raise ConflictError(
            f"the grant {shown(name)} was of {stored:g} rewards, not {amount:g}; "
            "give a new grant a reason of its own"
        )


def change(pending: PendingWrite, options: dict[str, Any]) -> None:
    """Give alpha or the rule's options new values.

    A `max_level` that equals alpha is taken for the default, and so moves with alpha.
    """
    old = pending.settings
    if not options:
        raise InputError("nothing was given to change; name alpha or one of the rule's options")
    for fixed in options.keys() & {"name", "rule", "version"}:
        raise InputError(f"a stream's {fixed} cannot be changed; upgrade moves to a later version")
    follows_alpha = old.settings.get("max_level") == old.settings["alpha"]
    if "alpha" in options and follows_alpha:
        options = {"max_level": None} | options
    _move_to(pending, old.make_rule(**options), old.format)


def upgrade(pending: PendingWrite) -> None:
    """Move to the latest version of the rule, and to today's meaning of each call."""
    old = pending.settings
    versions = type(pending.rule).versions()
    is_latest = old.version == versions[-1]
    rule = pending.rule if is_latest else make_rule(old.rule, **old.settings)
    _move_to(pending, rule, FORMAT)


def _move_to(pending: PendingWrite, rule: Rule, format: int) -> None:
    """Log the rule's settings unless they are in force already, so that a retry adds nothing."""
    settings = Settings.of(rule, pending.settings.history, format)
    if settings == pending.settings:
        return
    if pending.tally.changes >= MAX_CHANGES:
        raise LimitError(f"the settings have changed {MAX_CHANGES:,} times; that is the limit")
    usage = rule.usage_of_change(pending.rule)
    pending.add_note(CHANGE, pending.tally.changes, settings._asdict())
    if pending.tally.tests:
        pending.add_usage(usage)

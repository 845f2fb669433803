"""Whether a test that is sent again comes with the same data, and the conflict if it does not."""

import math
from typing import NamedTuple, NoReturn

from alphainvest.errors import ConflictError
from alphainvest.inputs.values import WEIGHTS, normal_name
from alphainvest.rules import Rule
from alphainvest.stream.events import INVALID, STATUS, Detail, load
from alphainvest.wording import shown
from alphainvest_storage.rows import Event

_TRUTH_VALUES = {"true": "1", "false": "0"}


class Sent(NamedTuple):
    """One row of `Operations`, with the fields that are compared with the log."""

    kind: str
    id: str
    p_value: float | None
    e_value: float | None
    group: str | None
    context: str | None
    detail: Detail


def check_same_opening(sent: Sent, opening: Event, rule: Rule) -> None:
    """Refuse a start with another group, context, lag or weight than the stored one.

    These fixed the test's level, so the stored answer would not be the answer to this call.
    A weight that the rule does not use made no difference, and is not compared.
    """
    if opening.kind == INVALID:
        refuse_final(sent.id, opening)
    group = opening.group_id
    # Format 1 stored a group's name as it was given.
    if sent.group != group and sent.group != normal_name(group or ""):
        conflict(sent.id, f"has group {group!r}, but now comes with {sent.group!r}")
    if sent.context != opening.context:
        _check_same_context(sent, opening)
    if sent.detail or opening.detail:
        detail = load(opening.detail)
        weights = [weight for weight in WEIGHTS if weight in rule.terms]
        for name in ("lag", *weights):
            old = detail.get(name)
            new = sent.detail.get(name)
            if old != new:
                conflict(sent.id, f"has {name} {old}, but now comes with {new}")


def check_same_result(sent: Sent, outcome: Event) -> None:
    """Refuse a second result for a finished test: it would be a second chance at its level."""
    if _alike(sent.p_value, outcome.p_value) and _alike(sent.e_value, outcome.e_value):
        return
    old = result_in_words(outcome)
    new = result_in_words(sent)
    conflict(
        sent.id,
        f"has {old}, but now comes with {new}. "
        "To look at a running test more than once, use peek with a sequential test",
    )


def same_cell(first: object, second: object) -> bool:
    """Whether two values of a context are the same data, however a file has typed them.

    >>> same_cell(3.0, "3"), same_cell(1.0, "TRUE"), same_cell("cart", "search")
    (True, True, False)
    """
    return _loosely(first) == _loosely(second)


def is_word(cell: object) -> bool:
    """Whether a value of a context is text that stands for no number."""
    return isinstance(_loosely(cell), str)


def result_in_words(test: Event | Sent) -> str:
    """A test's result for a message, such as "p_value 0.03"."""
    parts = []
    if test.p_value is not None:
        parts.append(f"p_value {test.p_value}")
    if test.e_value is not None:
        parts.append(f"e_value {test.e_value}")
    return " and ".join(parts)


def refuse_final(test: str, ending: Event) -> NoReturn:
    """Refuse to go on with a test that is invalid, abandoned, cancelled or retracted."""
    status = STATUS[ending.kind]
    conflict(test, f"is {status}, which is final; run it anew under another id")


def conflict(test: str, problem: str) -> NoReturn:
    """Raise a `ConflictError`. `problem` goes on from the test's name as a sentence."""
    raise ConflictError(f"test {shown(test)} {problem}")


def _check_same_context(sent: Sent, opening: Event) -> None:
    """The two texts differ, but may do so only in the order of keys or the spelling of values."""
    stored = load(opening.context)
    context = load(sent.context)
    for key in sorted({*stored, *context}):
        old = stored.get(key)
        new = context.get(key)
        if not same_cell(old, new):
            problem = f"has context {key} = {old!r}, but now comes with {new!r}"
            if old is None or new is None:
                problem += "; give the same context each time"
            conflict(sent.id, problem)


def _alike(sent: float | None, stored: float | None) -> bool:
    """The same data gives other last digits when its sums are taken in another order."""
    if sent is None or stored is None:
        return sent == stored
    return math.isclose(sent, stored, rel_tol=1e-9)


def _loosely(cell: object) -> object:
    """A column's type can change as its file grows, so 3 and "3" are the same data."""
    if not isinstance(cell, str):
        return cell
    text = _TRUTH_VALUES.get(cell.lower(), cell)
    try:
        number = float(text)
    except ValueError:
        return normal_name(cell)
    if math.isnan(number):
        return cell  # as a number it would differ from itself
    return number

"""What should happen to tests: one operation as a record, or many as columns.

An operation is a request, and an event is what the log keeps once it is granted. Single calls make
records, and a table makes columns directly, so that a long one needs no record for each row.
The rest of the package works on the columns.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np

from alphainvest.context.table import Context, Record
from alphainvest.errors import InputError, LimitError
from alphainvest.inputs.evidence import EvidenceColumns, findings, out_of_reach
from alphainvest.inputs.values import MAX_JSON_CHARACTERS, WEIGHTS
from alphainvest.records import Evidence
from alphainvest.stream.events import START, Detail, dump
from alphainvest.wording import shown

OF_OPENINGS = ("lag", "lagged", "together", *WEIGHTS)
"""The details that a test declares at its start, and that its ending does not repeat."""

NOTHING: Detail = {}
"""The empty context or detail, which all operations that have none share."""

Key = TypeVar("Key")


class Operation(NamedTuple):
    """One thing that should happen to one test. Its values have been checked.

    Attributes:
        kind: The kind of event that it asks for.
        detail: Whatever the event keeps as JSON, such as a weight, a reason or a look.
        evidence: Where the p-value came from. Its effect and interval are stored with a decision.
        joined: Whether the test starts together with the one before it, as one group.
        side: Whether a test that starts here belongs to the side account.
        spelling: The id as the caller spelt it, if that differs.
    """

    kind: str
    id: str
    p_value: float | None = None
    e_value: float | None = None
    group: str | None = None
    context: Record = NOTHING
    detail: Detail = NOTHING
    joined: bool = False
    evidence: Evidence | None = None
    side: bool = False
    spelling: str | None = None


class Outcomes(NamedTuple):
    """What the rule made of some operations, a column for each fact.

    Attributes:
        position: The test's number in its account; None for an invalid test.
        stake: The wealth that was set aside for the test.
        wealth: The main account's free wealth just after the operation.
        terms: The numbers that went into a level, as stored. Only a start has them.
    """

    position: list[int | None]
    level: list[float]
    stake: list[float]
    rejected: list[bool]
    wealth: list[float]
    terms: list[bytes | None]


class Source(ABC):
    """Where operations came from. It gives what is quicker to work out for many rows at once."""

    @abstractmethod
    def context(self, rows: list[int]) -> Context:
        """These rows' contexts, as the learner takes them."""

    def findings(self, operations: "Operations", outcomes: Outcomes) -> Mapping[int, Any]:
        """What the log keeps of the operations' evidence, by the operation's index."""
        return {}

    def check_new(self, rows: list[int]) -> None:
        """Refuse what may be answered as a repeat, but must not be stored anew."""
        return


class Edit(NamedTuple):
    """An operation made from another, for `Operations.edited`.

    Attributes:
        of: The other's index.
        changes: The cells in which it differs, by column.
    """

    of: int
    changes: Mapping[str, Any] = NOTHING


_COLUMNS = ("kind", "id", "p_value", "e_value", "group", "context", "detail", "joined", "row")


@dataclass
class Operations:
    """Operations in the order in which they happen, with a column for each field of `Operation`.

    Attributes:
        context: As JSON, as the log keeps it.
        row: Where each came from in `source`.
        implied_groups: Whether the groups were found in a table, and not named by the caller.
    """

    kind: list[str]
    id: list[str]
    p_value: list[float | None]
    e_value: list[float | None]
    group: list[str | None]
    context: list[str | None]
    detail: list[Detail]
    joined: list[bool]
    row: list[int]
    source: Source
    implied_groups: bool = False

    def __len__(self) -> int:
        return len(self.kind)

    @classmethod
    def of(cls, records: Sequence[Operation]) -> "Operations":
        """The columns of some records."""
        return cls(
            kind=[each.kind for each in records],
            id=[each.id for each in records],
            p_value=[each.p_value for each in records],
            e_value=[each.e_value for each in records],
            group=[each.group for each in records],
            context=[bounded_json(each.context, "context") for each in records],
            detail=[each.detail for each in records],
            joined=[each.joined for each in records],
            row=list(range(len(records))),
            source=_Records(records),
        )

    def edited(self, edits: Sequence[Edit]) -> "Operations":
        """An operation for each edit: so they can be dropped, repeated and changed at once."""
        indexes = [edit.of for edit in edits]
        columns: dict[str, Any] = {}
        for name in _COLUMNS:
            column = getattr(self, name)
            columns[name] = list(map(column.__getitem__, indexes))
        for index, edit in enumerate(edits):
            for name, cell in edit.changes.items():
                columns[name][index] = cell
        return replace(self, **columns)


def runs(keys: Sequence[Key]) -> Iterator[tuple[Key, slice]]:
    """Each stretch of equal keys, and where it lies.

    >>> list(runs("aab"))
    [('a', slice(0, 2, None)), ('b', slice(2, 3, None))]
    """
    first = 0
    for key, members in groupby(keys):
        count = len(list(members))
        yield key, slice(first, first + count)
        first += count


def bounded_json(value: object, what: str) -> str | None:
    """A context or a look as the log keeps it.

    Raises:
        LimitError: It is too long. The message calls it `what`.
    """
    text = dump(value)
    if text is not None and len(text) > MAX_JSON_CHARACTERS:
        raise LimitError(
            f"{what} takes {len(text):,} characters as JSON; the limit is {MAX_JSON_CHARACTERS:,}"
        )
    return text


def stored_findings(
    evidence: EvidenceColumns,
    rows: Sequence[int],
    indexes: Sequence[int],
    operations: Operations,
    outcomes: Outcomes,
) -> dict[int, dict[str, Any]]:
    """What the log keeps of some evidence beside its p-values: effects, intervals and directions.

    An interval depends on the test's level, so this can be worked out only after the rule has run.

    Args:
        rows: The rows of `evidence` that are wanted.
        indexes: The operation that each of those rows belongs to.

    Returns:
        The details that are known, by the operation's index.
    """
    p_value = [operations.p_value[index] for index in indexes]
    level = [outcomes.level[index] for index in indexes]
    rejected = [outcomes.rejected[index] for index in indexes]
    found = findings(evidence, rows, p_value, level, rejected)
    chosen = np.asarray(rows, np.int64)
    intervals = map(_interval, found.low.tolist(), found.high.tolist())
    null_values = evidence.null_value[chosen].tolist()
    columns = {
        "method": evidence.method[chosen].tolist(),
        "effect": evidence.effect[chosen].tolist(),
        "relative_effect": evidence.relative_effect[chosen].tolist(),
        "std_error": evidence.std_error[chosen].tolist(),
        "null_value": [value or None for value in null_values],  # 0 goes without saying
        "direction": found.direction.tolist(),
        "interval": list(intervals),
    }
    details = {}
    signs = evidence.better[chosen].tolist()
    cells_and_signs = zip(*columns.values(), signs, strict=True)
    for index, (*cells, better) in zip(indexes, cells_and_signs, strict=True):
        named = zip(columns, cells, strict=True)
        detail = {name: cell for name, cell in named if _known(cell)}
        if better and ("effect" in detail or "relative_effect" in detail):
            detail["higher_is_better"] = better > 0
        details[index] = detail
    return details


def _known(cell: object) -> bool:
    return cell is not None and cell == cell  # NaN differs from itself


def _interval(low: float, high: float) -> list[float | str] | None:
    """An interval as the log keeps it; None if an end is not known."""
    if not (_known(low) and _known(high)):
        return None
    return [_end(low), _end(high)]


def _end(bound: float) -> float | str:
    """JSON has no infinity, so an open end is kept as text."""
    if math.isinf(bound):
        return str(bound)
    return bound


class _Records(Source):
    """The source of operations that came as records."""

    def __init__(self, records: Sequence[Operation]) -> None:
        self._records = records

    def context(self, rows: list[int]) -> Context:
        contexts = [self._records[row].context for row in rows]
        return Context.from_records(contexts)

    def findings(self, operations: Operations, outcomes: Outcomes) -> Mapping[int, Any]:
        given = {}
        for index, row in enumerate(operations.row):
            # A start has no result yet, and a release comes from no record.
            if operations.kind[index] == START or row < 0:
                continue
            evidence = self._records[row].evidence
            if evidence is not None and operations.p_value[index] is not None:
                given[index] = evidence
        if not given:
            return {}
        columns = EvidenceColumns.of(list(given.values()))
        details = stored_findings(
            columns,
            rows=range(len(given)),
            indexes=list(given),
            operations=operations,
            outcomes=outcomes,
        )
        for index, evidence in given.items():
            level = outcomes.level[index]
            details[index] |= _remarks(evidence, level, outcomes.rejected[index])
        return details

    def check_new(self, rows: list[int]) -> None:
        for row in rows:
            record = self._records[row]
            check_valid(record.id, record.evidence)


def check_valid(test: object, evidence: Evidence | None) -> None:
    """Refuse evidence from a method that gives no valid p-value."""
    if evidence is not None and evidence.refused:
        raise InputError(f"test {shown(test)} has no valid p-value: {evidence.refused}")


def _remarks(evidence: Evidence, level: float, rejected: bool) -> dict[str, Any]:
    """What was tested and how, and why a test had no chance at its level, if it had none."""
    remarks: dict[str, Any] = {"null": evidence.null, "adjusted": evidence.adjusted}
    if not rejected:
        remarks["reason"] = out_of_reach(evidence.smallest_p_value, level)
    return {name: remark for name, remark in remarks.items() if remark}

"""A separate history of past tests, from which a learner starts."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from alphainvest.context.learning import Past
from alphainvest.context.table import Context, Record
from alphainvest.errors import InputError, LimitError
from alphainvest.rules.events import Floats
from alphainvest.wording import shown

MAX_HISTORY_TESTS = 50_000
"""Of a longer history only this many, the latest, are used."""
MAX_HISTORY_BYTES = 256 << 20
"""The most that a stored history may take as JSON."""
_ROUNDING = 1e-9
"""P-values this close are taken for one that was rounded."""

_WHY = "The learner sees a history's outcomes, so it must hold only other tests"


@dataclass(frozen=True)
class Prior:
    """Finished tests in order of start.

    Attributes:
        ids: None if the history has none.
        stream: The name of the stream that they were just read from, if any. It is not stored.
    """

    ids: list[str] | None
    p_values: list[float]
    records: list[Record]
    stream: str | None = None

    @classmethod
    def read(cls, history: Any, context: Any = None, trust: Any = ()) -> "Prior":
        """From a frame or a stream. With no `context`, every column not our own is context."""
        from alphainvest.inputs.guards import check_trust
        from alphainvest.inputs.names import OWN_COLUMNS
        from alphainvest.inputs.table import as_frame, check_tests

        stream = history.name if hasattr(history, "within") else None
        try:
            if stream is not None:
                history = history.history(limit=MAX_HISTORY_TESTS, newest_first=True)[::-1]
                trust = True  # Its tests are stored, and past correcting.
            frame = as_frame(history)
            if context is None:
                context = [name for name in frame.columns if name not in OWN_COLUMNS]
            wanted = [context] if isinstance(context, str) else list(context)
            present = [name for name in wanted if name in frame]
            if wanted and not present:
                raise InputError(f"it has none of the context columns {shown(wanted)}")
            # The learner sees a history all at once, so its order and groups cannot matter.
            trusted = check_trust(trust) | {"order"}
            table = check_tests(frame.assign(group=None, batch=None), present, trust=trusted)
            rows = np.arange(len(table))[table.order.rows]
            rows = rows[~np.isnan(table.p_value[rows])][-MAX_HISTORY_TESTS:]
            table = check_tests(table.frame.iloc[rows], present, trust=True)
            ids = table.ids if "id" in frame else None
            return cls(ids, table.p_value.tolist(), list(table.records()), stream)
        except InputError as error:
            raise type(error)(f"history: {error}") from None

    @classmethod
    def load(cls, stored: bytes) -> "Prior":
        """From what `dump` gave."""
        unpacker = zlib.decompressobj()
        text = unpacker.decompress(stored, MAX_HISTORY_BYTES + 1)
        _check_size(text)
        return cls(*orjson.loads(text))

    def has_tests_of(self, other: "Prior") -> bool:
        """Whether both are the same tests, whatever context each has."""
        return (self.ids, self.p_values) == (other.ids, other.p_values)

    def text(self) -> bytes:
        """The history as JSON."""
        return orjson.dumps([self.ids, self.p_values, self.records])

    def dump(self) -> bytes:
        """The history as the ledger keeps it."""
        return zlib.compress(_check_size(self.text()), 1)

    @cached_property
    def past(self) -> Past | None:
        """The tests as a learner takes them; None if there are none."""
        count = len(self.p_values)
        position, context = np.arange(1, count + 1), Context.for_fitting(self.records)
        past = Past(position, np.array(self.p_values), np.empty((count, 0)), context)
        return past if count else None

    @cached_property
    def _by_id(self) -> dict[str, float]:
        return dict(zip(self.ids or [], self.p_values, strict=False))

    def check_apart(self, ids: list[str] | None, p_values: Floats) -> None:
        """Refuse tests that are in the history too: by id and p-value, or failing ids, by p."""
        if ids is None or self.ids is None:
            self._check_apart_without_ids(p_values)
            return
        gaps = []
        for test, p_value in zip(ids, p_values.tolist(), strict=True):
            earlier = self._by_id.get(test)
            if earlier is None:
                continue
            # Two strong effects can both have tiny p-values, so those must agree exactly.
            gap = abs(earlier - p_value)
            if gap == 0 or (gap <= _ROUNDING and 1e-4 < p_value < 1 - 1e-4):
                raise InputError(
                    f"test {shown(test)} with p_value {p_value} is in the history too. {_WHY}"
                )
            if 0.01 < p_value < 0.99:
                gaps.append(gap)
        # Ids may be reused for other tests, but then their p-values hardly ever agree.
        agreeing = sum(gap <= 0.005 for gap in gaps)
        if agreeing >= max(5, 0.8 * len(gaps)):
            raise InputError(
                f"{agreeing:,} of these tests are in the history too, with the same id and the "
                f"same p_value but for rounding. {_WHY}"
            )

    @cached_property
    def _unrepeated(self) -> Floats:
        return _unrepeated(np.array(self.p_values))

    def _check_apart_without_ids(self, p_values: Floats) -> None:
        # Rounded or discrete p-values coincide by chance; long ones, or nearly all, do not.
        ours = _unrepeated(p_values)
        shared = np.intersect1d(ours, self._unrepeated, assume_unique=True)
        long = np.sum((shared > 1e-9) & (shared != shared.round(9)))
        most = max(20, 0.8 * min(len(ours), len(self._unrepeated)))
        if long < 3 and len(shared) < most:
            shared = _nearly_shared(ours, self._unrepeated)
        if long >= 3 or len(shared) >= most:
            raise InputError(
                f"{len(shared):,} of these p-values are in the history too. {_WHY}; "
                "if they are other tests, give both tables an id column"
            )


def _unrepeated(values: Floats) -> Floats:
    distinct, counts = np.unique(values, return_counts=True)
    return np.compress(counts == 1, distinct)


def _nearly_shared(ours: Floats, theirs: Floats) -> Floats:
    """The values of one sorted array that the other has too, but for rounding."""
    fewer, more = sorted((ours, theirs), key=len)
    close = np.searchsorted(more, fewer + _ROUNDING) > np.searchsorted(more, fewer - _ROUNDING)
    # Tiny p-values are all close, so they count only if most of the others are.
    telling = fewer > 1e-6
    return fewer[close] if np.sum(close & telling) >= max(10, 0.8 * telling.sum()) else fewer[:0]


def _check_size(text: bytes) -> bytes:
    if len(text) > MAX_HISTORY_BYTES:
        raise LimitError(
            f"the history takes more than {MAX_HISTORY_BYTES >> 20} MB; "
            "give it fewer tests or fewer context columns"
        )
    return text

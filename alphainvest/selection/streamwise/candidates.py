"""Candidates in blocks of columns, from a table, a wide file or a generator."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.values import check_context
from alphainvest.regression.encoding import Floats, listing
from alphainvest.regression.inputs import Design, design
from alphainvest.selection import parallel
from alphainvest.selection.problem import Family, family_design
from alphainvest.selection.streamwise.wide import SLAB_CELLS, WideFile, too_wide
from alphainvest.tables import find_column, read_table
from alphainvest.tables.rows import numbered

Facts = Mapping[str, float | str]
"""One candidate's checked context."""

_NO_FACTS: Facts = {}
_BLOCK_CELLS = 250_000
"""A block of this size stays in the processor's cache while it is tested."""
_SLAB_COLUMNS = 4096
"""Each column that is being read from Parquet has a buffer, however few its rows."""


class Block(NamedTuple):
    """Candidates that follow each other. `values` has a column for each."""

    names: Sequence[str]
    values: Floats
    facts: Sequence[Facts]


@dataclass(frozen=True)
class Candidates:
    """The response, and the candidates in their order.

    Attributes:
        model: Has the response; and every candidate too, if `whole`.
        count: How many there are, if that is known beforehand.
    """

    model: Design
    blocks: Iterator[Block]
    count: int | None
    whole: bool


def read_candidates(X: Any, y: Any, data: Any, family: Family, context: Any) -> Candidates:
    """The candidates of anything that `streaming` takes."""
    is_formula = isinstance(X, str) and (data is not None or isinstance(y, pd.DataFrame))
    if isinstance(X, str | os.PathLike) and not is_formula:
        X = WideFile(X) if too_wide(X) else read_table(X)
    if isinstance(X, WideFile):
        return _from_file(X, y, family, context)
    if isinstance(X, Iterator):
        model = _response(y, family)
        blocks = _from_generator(X, model, _Context(context, None))
        return Candidates(model, blocks, count=None, whole=False)
    model = family_design(X, y, data, family)
    known = _Context(context, list(dict.fromkeys(model.sources)))
    return Candidates(model, _blocks(model, known), len(model.terms), whole=True)


class _Context:
    """The facts that the user gave, by a candidate's name or by its place."""

    def __init__(self, context: Any, names: Sequence[str] | None) -> None:
        self._records: list[Facts] = []
        self._place: dict[str, int] = {}
        self._in_order = False
        if context is None:
            return
        frame = _context_frame(context)
        self._records = [check_context(record) for record in frame.to_dict("records")]
        self._in_order = pd.api.types.is_integer_dtype(frame.index)
        if self._in_order:
            if names is not None and len(names) != len(frame):
                raise InputError(f"context has {len(frame):,} rows for {len(names):,} candidates")
            return
        self._place = {str(name): row for row, name in enumerate(frame.index.tolist())}
        if len(self._place) < len(frame):
            raise InputError(f"context has {listing(frame.index[frame.index.duplicated()])} twice")
        if names is not None and self._place.keys().isdisjoint(names):
            raise InputError(
                f"context is about {listing(self._place, 3)}, but the candidates are "
                f"{listing(names, 3)}; give their names as its index"
            )

    def of(self, name: str) -> Facts:
        """The facts of one candidate. Candidates must be asked for in their order."""
        if self._in_order and self._place.setdefault(name, len(self._place)) >= len(self._records):
            raise InputError(f"context has {len(self._records):,} rows, but more candidates came")
        row = self._place.get(name)
        return _NO_FACTS if row is None else self._records[row]


def _context_frame(context: Any) -> pd.DataFrame:
    if isinstance(context, Mapping) and all(isinstance(v, Mapping) for v in context.values()):
        return pd.DataFrame.from_dict(dict(context), orient="index")
    if isinstance(context, Mapping) and all(map(np.isscalar, context.values())):
        context = pd.Series(context)
    try:
        frame = pd.DataFrame(context)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"context must be a table with a row for each candidate: {error}"
        ) from None
    return frame.rename(columns=lambda name: "family" if name == 0 else str(name))


def _response(y: Any, family: Family) -> Design:
    """A design that stands for the response alone."""
    if y is None or isinstance(y, str):
        raise InputError("candidates from a generator need the response's values as y")
    return family_design(np.zeros(np.shape(y)[:1]), y, None, family)


def _width(model: Design) -> int:
    return int(np.clip(_BLOCK_CELLS // len(model.y), 64, 1024))


def _blocks(model: Design, context: _Context) -> Iterator[Block]:
    for part in parallel.blocks(len(model.terms), _width(model)):
        facts = [context.of(source) for source in model.sources[part]]
        yield Block(model.terms[part], model.X[:, part], facts)


def _given_rows(model: Design) -> int:
    return len(model.y) if model.kept is None else len(model.kept)


def _checked(frame: pd.DataFrame, model: Design) -> Design:
    """More candidates for the same rows. It is too late to leave out a row with a gap."""
    if len(frame) != _given_rows(model):
        raise InputError(f"the candidates have {len(frame):,} rows, and y {_given_rows(model):,}")
    if model.kept is not None:
        frame = numbered(frame)[model.kept]
    return design(frame, model.y, missing="error")


def _from_file(file: WideFile, y: Any, family: Family, context: Any) -> Candidates:
    names = file.names
    if isinstance(y, str):
        response = find_column(names, y)
        names = [name for name in names if name != response]
        y = file.read([response])[response]
    model = _response(y, family)
    known = _Context(context, names)
    width = min(SLAB_CELLS // _given_rows(model), _SLAB_COLUMNS)
    parts = parallel.blocks(len(names), max(width, _width(model)))
    slabs = (file.read(names[part]) for part in parts)
    blocks = (block for slab in slabs for block in _blocks(_checked(slab, model), known))
    return Candidates(model, blocks, len(names), whole=False)


def _from_generator(items: Iterator[Any], model: Design, context: _Context) -> Iterator[Block]:
    columns = _columns(items, _given_rows(model))
    while batch := list(islice(columns, _width(model))):
        names, values, own_facts = zip(*batch, strict=True)
        if all(column.dtype.kind in "biuf" for column in values):
            frame = pd.DataFrame(np.array(values, float).T, columns=names, copy=False)
        else:
            frame = pd.DataFrame(dict(enumerate(values))).set_axis(names, axis=1)
        part = _checked(frame, model)
        own = dict(zip(names, own_facts, strict=True))
        facts = [{**context.of(source), **own[source]} for source in part.sources]
        yield Block(part.terms, part.X, facts)


class _Column(NamedTuple):
    name: str
    values: np.ndarray
    facts: Facts


def _columns(items: Iterator[Any], rows: int) -> Iterator[_Column]:
    """Each column that a generator gives, copied in case it reuses its array."""
    seen: set[str] = set()
    for item in items:
        for name, values, facts in _unpack(item):
            name = f"x{len(seen) + 1}" if name is None else str(name)
            if name in seen:
                raise InputError(f"two candidates are named '{name}'; each is tested only once")
            seen.add(name)
            if np.shape(values) != (rows,):
                shape = np.shape(values)
                raise InputError(f"'{name}' has the shape {shape}, but y has {rows:,} rows")
            yield _Column(name, np.array(values), check_context(facts))


def _unpack(item: Any) -> list[tuple[Any, Any, Any]]:
    """The name, values and context of each column of one item."""
    if isinstance(item, tuple) and len(item) in (2, 3):
        return [(item[0], item[1], item[2] if len(item) == 3 else None)]
    if isinstance(item, pd.Series):
        return [(item.name, item, None)]
    if isinstance(item, pd.DataFrame) and not isinstance(item.columns, pd.RangeIndex):
        return [(name, column, None) for name, column in item.items()]
    if np.ndim(item) == 2:
        return [(None, column, None) for column in np.asarray(item).T]
    return [(None, item, None)]

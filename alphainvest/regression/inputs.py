"""Arrays, data frames or a formula, checked once and turned into a matrix."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from alphainvest.errors import InputError, LimitError
from alphainvest.regression import encoding
from alphainvest.regression.encoding import Floats, Indices, listing
from alphainvest.regression.formula import Formula, Term
from alphainvest.regression.settings import require_choice
from alphainvest.tables.columns import find_column
from alphainvest.tables.rows import row_numbers

MAX_CELLS = 500_000_000
MAX_SIZE = 1e100


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A response and its predictors, with no missing value and no intercept column.

    Attributes:
        X: The predictors, with a column for each term.
        y: The response.
        terms: The names of the columns.
        sources: For each term, the variable or interaction that it comes from.
        response: The name of y.
        notes: What was done to the data, such as rows left out.
        kept: Which of the given rows are here; None if all are.
    """

    X: Floats
    y: Floats
    terms: tuple[str, ...]
    sources: tuple[str, ...]
    response: str
    notes: tuple[str, ...] = ()
    kept: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Design('{self.response}' on {listing(self.terms)}; {len(self.y):,} rows)"

    def names(self, columns: Any) -> list[str]:
        """The names of some terms.

        Args:
            columns: Their positions, or a mask.

        >>> design([[1, 5], [2, 3], [4, 4]], [1, 3, 2]).names([1])
        ['x2']
        """
        return [self.terms[j] for j in np.arange(len(self.terms))[columns]]

    def only(self, columns: Sequence[int]) -> "Design":
        """The same rows with fewer terms.

        Args:
            columns: The positions of the terms to keep.

        >>> design([[1, 5], [2, 3], [4, 4]], [1, 3, 2]).only([1])
        Design('y' on 'x2'; 3 rows)
        """
        return replace(
            self,
            X=self.X[:, list(columns)],
            terms=tuple(self.terms[j] for j in columns),
            sources=tuple(self.sources[j] for j in columns),
        )

    def positions(self, chosen: Any) -> Indices:
        """The sorted positions of some terms.

        Args:
            chosen: The terms by name, by variable, by position or by a mask.

        >>> design([[1, 5], [2, 3], [4, 4]], [1, 3, 2]).positions("x2").tolist()
        [1]
        """
        items: list[Any] = [chosen] if np.isscalar(chosen) or chosen is None else list(chosen)
        if len(items) == len(self.terms) and all(isinstance(i, bool | np.bool_) for i in items):
            return np.flatnonzero(items)
        found: set[int] = set()
        for item in items:
            if isinstance(item, int | np.integer) and not isinstance(item, bool):
                matches = [int(item)] if 0 <= item < len(self.terms) else []
            else:
                matches = self._named(str(item))
            if not matches:
                raise InputError(f"there is no term '{item}'; the terms are {listing(self.terms)}")
            found.update(matches)
        return np.array(sorted(found), dtype=np.intp)

    def _named(self, name: str) -> list[int]:
        pairs = list(enumerate(zip(self.terms, self.sources, strict=True)))
        exact = [j for j, names in pairs if name in names]
        loose = (name.casefold(), f"c({name.casefold()})")
        return exact or [j for j, names in pairs if any(n.casefold() in loose for n in names)]


def design(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    missing: Literal["drop", "error"] = "drop",
) -> Design:
    """Check and encode a model's data. Every method takes these arguments, or the result.

    Args:
        X: An array or data frame of predictors, or a formula.
        y: The response, or its name in the frame `X`.
        data: The frame that a formula refers to. It may also be given in the place of `y`.
        missing: Whether rows with a missing value are left out, with a note, or are an error.

    >>> frame = pd.DataFrame({"y": [1, 3, 2, 5], "a": [1, 2, 4, 3], "b": list("uvuv")})
    >>> design("y ~ log(a) + b", frame).terms
    ('log(a)', 'b[v]')
    """
    if isinstance(X, Design):
        return X
    require_choice("missing", missing, ("drop", "error"))
    if isinstance(X, str):
        frame = y if data is None else data
        if not isinstance(frame, pd.DataFrame):
            raise InputError("a formula needs a data frame: pass it as data=")
        formula = Formula(_labelled(frame)).read(X)
        used = dict.fromkeys(name for term in formula.terms for name in term)
        if formula.response in used:
            raise InputError(f"'{formula.response}' is on both sides of the formula")
        frame = pd.DataFrame({name: formula.variables[name].array for name in used}, frame.index)
        response = formula.variables[formula.response].rename(formula.response)
        return _build(frame, response, formula.terms, missing)
    frame, response = _frame_and_response(X, y)
    return _build(frame, response, [(name,) for name in frame.columns.tolist()], missing)


def binary(model: Design) -> Design:
    """The same design with a response of 0 and 1, where 1 is the larger of its two values."""
    values = np.unique(model.y)
    if len(values) != 2:
        raise InputError(
            f"'{model.response}' has {len(values):,} different values; a logistic model needs two"
        )
    if values.tolist() == [0, 1]:
        return model
    note = f"The event is {model.response} = {values[1]:g}."
    return replace(model, y=(model.y == values[1]).astype(float), notes=(*model.notes, note))


def _labelled(frame: pd.DataFrame) -> pd.DataFrame:
    unnamed = isinstance(frame.columns, pd.RangeIndex)
    names = [f"x{name + 1}" if unnamed else str(name) for name in frame.columns.tolist()]  # type: ignore[operator]
    _require_unique(names)
    return frame.set_axis(names, axis=1)


def _require_unique(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"more than one column is named {listing(repeated)}; rename them")


def _frame_and_response(X: Any, y: Any) -> tuple[pd.DataFrame, "pd.Series[Any]"]:
    if y is None:
        raise InputError("the response y is missing; pass its values or its column's name")
    try:
        frame = pd.DataFrame(X, copy=False)
        columns = None if isinstance(y, str) else pd.DataFrame(y, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must be a table and y one column of values: {error}") from None
    frame = _labelled(frame)
    if columns is None:
        name = find_column(frame, y)
        return frame.drop(columns=name), frame[name]
    if columns.shape != (len(frame), 1):
        raise InputError(f"X has {len(frame):,} rows, but y has the shape {np.shape(y)}")
    labelled = pd.DataFrame | pd.Series
    if isinstance(X, labelled) and isinstance(y, labelled) and not X.index.equals(y.index):
        raise InputError("X and y have different indexes; align them, or pass y.to_numpy()")
    name = columns.columns[0]
    return frame, columns.iloc[:, 0].rename(name if isinstance(name, str) else "y")


def _build(
    frame: pd.DataFrame, response: "pd.Series[Any]", terms: list[Term], missing: str
) -> Design:
    if not terms:
        raise InputError("the model has no predictor; name at least one")
    name = str(response.name)
    y, notes = _response(response, name)
    names, rows = frame.columns.tolist(), row_numbers(frame)
    if len(terms[-1]) == 1 and all(map(encoding.is_number, set(frame.dtypes))):
        nullable = not all(isinstance(each, np.dtype) for each in set(frame.dtypes))
        X = (frame.astype(np.float64) if nullable else frame).to_numpy(dtype=np.float64)
        keep, dropped = _complete(np.isnan(X), np.isnan(y), [*names, name], rows, missing)
        X, sources = X[keep], names
    else:
        columns = {name: encoding.typed(frame[name]) for name in names}
        gaps = np.array([pd.isna(values) for values in columns.values()]).T
        keep, dropped = _complete(gaps, np.isnan(y), [*names, name], rows, missing)
        unsure = [k for k, v in columns.items() if "NA" in getattr(v, "categories", ())]
        if unsure:
            notes.append(f"'NA' counts as a category, not as missing, in {listing(unsure)}.")
        try:
            X, names, sources = _encode({k: v[keep] for k, v in columns.items()}, terms)
        except InputError as error:
            raise type(error)(". ".join([str(error), *dropped])) from None
    y, rows = y[keep], rows[keep]
    _require_finite(X, names, rows)
    _require_finite(y[:, None], [name], rows)
    if y.min() == y.max():
        raise InputError(f"'{name}' is {y[0]:g} in every row, so there is nothing to explain")
    kept = keep if dropped else None
    return Design(X, y, tuple(names), tuple(sources), name, (*notes, *dropped), kept)


def _response(values: "pd.Series[Any]", name: str) -> tuple[Floats, list[str]]:
    is_text = not encoding.is_number(values.dtype)
    if is_text and values.dropna().astype(str).str.lower().nunique() == 2:
        coded = encoding.typed(values)
        if isinstance(coded, pd.Categorical):
            coded = coded.remove_unused_categories()
            note = f"{name} counts as 1 for '{coded.categories[1]}' and 0 for the other value."
            return np.where(coded.codes < 0, np.nan, coded.codes.astype(float)), [note]
        return coded, []
    return encoding.as_numbers(values), []


def _complete(
    gaps: Any, no_y: Any, names: list[str], numbers: Any, missing: str
) -> tuple[Any, list[str]]:
    """The rows to keep, and a note on the others."""
    keep, notes, cause = slice(None), [], ""
    rows = len(no_y)
    if gaps.any() or no_y.any():
        counts = np.append(gaps.sum(axis=0), no_y.sum())
        worst = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        where = ", ".join(f"'{names[j]}' ({counts[j]:,})" for j in worst[:6])
        where += ", ..." * (len(worst) > 6)
        keep = ~(gaps.any(axis=1) | no_y)
        if missing == "error":
            raise InputError(f"row {numbers[np.argmin(keep)]}: values are missing in {where}")
        rows, cause = int(np.count_nonzero(keep)), f"; values are missing in {where}"
        notes = [f"Left out {len(no_y) - rows:,} of {len(no_y):,} rows{cause}."]
    if rows < 3:
        raise InputError(f"there are {rows} complete rows, and a model needs at least 3{cause}")
    return keep, notes


def _encode(columns: dict[str, Any], terms: list[Term]) -> tuple[Floats, list[str], list[str]]:
    """As in R, a category loses its first level if the model has the term without it."""
    present: set[frozenset[str]] = {frozenset(term) for term in terms} | {frozenset()}
    rows = len(next(iter(columns.values())))
    names: list[str] = []
    sources: list[str] = []
    blocks = []
    for term in terms:
        width = math.prod(len(getattr(columns[name], "categories", "1")) for name in term)
        if rows * (len(names) + min(width, rows ** len(term))) > MAX_CELLS:
            raise LimitError(
                f"with '{':'.join(term)}' the model has more than {MAX_CELLS:,} cells; "
                "use fewer columns or categories"
            )
        labels, block = [""], np.ones((1, rows))
        for name in term:
            parts, values = [name], columns[name]
            if isinstance(values, pd.Categorical):
                has_baseline = frozenset(term) - {name} in present
                parts, values = encoding.indicators(values, name, has_baseline)
            labels = [f"{a}:{b}" if a else b for a in labels for b in parts]
            block = (block[:, None] * np.atleast_2d(values.T)).reshape(-1, rows)
        names += labels
        sources += [":".join(term)] * len(labels)
        blocks.append(block)
    _require_unique(names)
    return np.concatenate(blocks).T, names, sources


def _require_finite(values: Floats, names: Sequence[str], rows: Any) -> None:
    if not (values.min() > -MAX_SIZE and values.max() < MAX_SIZE):
        row, column = np.argwhere(~(np.abs(values) < MAX_SIZE))[0]
        raise InputError(
            f"row {rows[row]}: '{names[column]}' is {values[row, column]:g}; "
            f"it must be a finite number below {MAX_SIZE:g} in size"
        )

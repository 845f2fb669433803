"""Text as the numbers, booleans or labels that it spells."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from alphainvest.errors import InputError
from alphainvest.tables.cells import (
    EXACT_INTEGERS,
    Column,
    as_text,
    from_series,
    holds_any,
    text_bytes,
    whole_if_possible,
)
from alphainvest.tables.rows import ANSWERS, place
from alphainvest.wording import PADDING, argument

MISSING = pa.array(
    [
        *("", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "nan", "<na>", "null", "none", "\\n"),
        *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
    ]
)
"""What stands for no value among numbers or dates. Among labels only an empty cell does."""

_MISSING = frozenset(MISSING.to_pylist())
_GLANCE = 4
_CODE = r"^(0\d+|\d{16,})$"
_CURRENCY = "[$€£¥] ?"
_OTHER_MARK = {".": ",", ",": "."}
_NULL = pa.scalar(None, pa.string())


def _grammar(mark: str) -> str:
    apart = f"[{_OTHER_MARK[mark]} '’]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({apart}\d{{3}})+)"
    digits = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)"
    return rf"(?i)^[-+]?({_CURRENCY})?({digits}(e[-+]?\d+| ?%| ?[$€£¥])?|inf|infinity)$"


_GRAMMAR = {mark: _grammar(mark) for mark in _OTHER_MARK}
_COMPILED = {mark: re.compile(pattern) for mark, pattern in _GRAMMAR.items()}


def decimal_mark(name: str | None) -> str | None:
    """The character for "point" or "comma"."""
    marks = {None: None, ".": ".", ",": ",", "point": ".", "comma": ","}
    if name not in marks:
        raise InputError(
            f"{argument('decimal', name)} is no decimal mark; it must be point or comma"
        )
    return marks[name]


def tidy(text: Column) -> Column:
    """Text with no padding and one spelling of each accent. An empty cell becomes null."""
    # As signed bytes, spaces, controls and all that is not ASCII come below the printable.
    lowest = min(
        (np.frombuffer(p, np.int8).min(initial=127) for p in text_bytes(text)), default=127
    )
    if lowest <= ord(" "):
        text = pc.utf8_trim(text, PADDING)
    if lowest < 0:
        text = _normalise(text, "NFC")
    if pc.min(pc.binary_length(text)).as_py() == 0:
        text = pc.if_else(pc.equal(text, ""), _NULL, text)
    return text


def _normalise(text: Column, form: Any) -> Column:
    # Arrow's utf8_normalize decomposes but does not compose.
    distinct = pc.unique(text.filter(pc.invert(pc.string_is_ascii(text))))
    normal = pa.array([unicodedata.normalize(form, v) for v in distinct.to_pylist()], text.type)
    if normal.equals(distinct):
        return text
    return pc.coalesce(normal.take(pc.index_in(text, distinct)), text)


def without_missing(text: Column) -> Column:
    """Null in place of "NA" and the like."""
    return pc.if_else(pc.is_in(pc.utf8_lower(text), MISSING), _NULL, text)


def _plain(text: Column) -> Column:
    """ASCII in place of full-width digits, thin spaces and the minus sign."""
    return without_missing(pc.replace_substring(_normalise(text, "NFKC"), "−", "-"))


def _fits(plain: Column, mark: str) -> Column:
    return pc.match_substring_regex(plain, _GRAMMAR[mark])


def _may_fit(cells: list[str | None], mark: str) -> bool:
    """A glance that spares most columns the work of a full reading."""
    words = (cell for cell in cells if cell and cell.isascii() and cell.lower() not in _MISSING)
    return all(_COMPILED[mark].match(word) for word in words)


def _glance(text: Column) -> list[str | None]:
    """The first cells: more of them, the more that a full reading would cost."""
    cells: list[str | None] = text.slice(0, _GLANCE + len(text) // 5000).to_pylist()
    return cells


def to_integers(text: Column) -> Column | None:
    """Whole numbers, if every cell is plain digits that a float would hold exactly."""
    if not all(cell is None or cell.removeprefix("-").isdecimal() for cell in _glance(text)):
        return None
    if holds_any(text, b"xX") or (pc.max(pc.binary_length(text)).as_py() or 0) > 15:
        return None
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.int64())
    return None


def to_floats(text: Column, mark: str) -> Column | None:
    """Correctly rounded numbers, if every cell is one when `mark` is the decimal mark."""
    if not _may_fit(_glance(text), mark):
        return None
    if mark == "." and not holds_any(text, b",% '/AaNn#"):
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.float64())
    plain = _plain(text)
    if not pc.all(_fits(plain, mark), min_count=0).as_py():
        return None
    # Moving the point in the text keeps 4.35% exactly equal to 0.0435.
    for old, new in ((_OTHER_MARK[mark], ""), (mark, "."), ("%", "e-2")):
        if old != new and holds_any(plain, old.encode()):
            plain = pc.replace_substring(plain, old, new)
    if holds_any(plain, b" '$\xc2\xe2"):
        plain = pc.replace_substring_regex(plain, "[ '’$€£¥]", "")
    return plain.cast(pa.float64())


def readings(text: Column, marks: str = ".,") -> dict[str, Column]:
    """The column as numbers, under each decimal mark that fits it; "" if it shows no mark."""
    if not holds_any(text, b".,\xef"):
        numbers = to_floats(text, ".")
        return {} if numbers is None else {"": numbers}
    found = {mark: to_floats(text, mark) for mark in marks}
    fitting = {mark: numbers for mark, numbers in found.items() if numbers is not None}
    return {"": fitting["."]} if len(fitting) == 2 and fitting["."].equals(found[","]) else fitting


def as_quantity(text: Column, numbers: Column) -> Column:
    """`numbers` in their narrowest type; or the text, if it holds codes, such as 007."""
    if numbers.null_count == len(numbers):
        return text
    numbers = whole_if_possible(numbers)
    if pa.types.is_integer(numbers.type):
        is_padded = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
        suspects = text.filter(is_padded)
    else:
        suspects = text.filter(np.abs(numbers.to_numpy(zero_copy_only=False)) >= EXACT_INTEGERS)
    codes = len(suspects) and pc.any(pc.match_substring_regex(suspects, _CODE)).as_py()
    return text if codes else numbers


def to_booleans(text: Column) -> Column | None:
    """Booleans, if every cell is true or false in any letter case."""
    glance = {cell.lower() for cell in text.slice(0, _GLANCE).to_pylist() if cell}
    if glance - _MISSING - {"true", "false"}:
        return None
    lower = without_missing(pc.utf8_lower(text))
    if not pc.all(pc.is_in(lower, pa.array(["true", "false", None], text.type))).as_py():
        return None
    return pc.equal(lower, "true") if lower.null_count < len(lower) else None


def flags_as_numbers(series: "pd.Series[Any]") -> "pd.Series[Any]":
    """A column of true and false, or yes and no, as 1 and 0; any other as it is.

    >>> flags_as_numbers(pd.Series(["Yes", "no", None])).tolist()
    [1.0, 0.0, nan]
    """
    if pd.api.types.is_numeric_dtype(series):
        return series
    words = [word for word in ANSWERS if len(word) > 1 and word.isalpha()]
    for part in (series.iloc[:_GLANCE], series):
        lower = without_missing(pc.utf8_lower(series_text(part)))
        found = pc.index_in(lower, pa.array(words, lower.type))
        if found.null_count > lower.null_count:
            return series
    if found.null_count == len(found):
        return series
    meanings = pa.array([ANSWERS[word] for word in words], pa.float64())
    flags = meanings.take(found).to_numpy(zero_copy_only=False)
    return pd.Series(flags, series.index, name=series.name)


def parse_numbers(series: "pd.Series[Any]", decimal: str | None = None) -> "pd.Series[float]":
    """A column as floats, with NaN where it is empty; or an error that names the row at fault.

    >>> parse_numbers(pd.Series(["0,5", "12 %", "NA"])).tolist()
    [0.5, 0.12, nan]
    """
    if pd.api.types.is_numeric_dtype(series):
        return series.astype("float64")
    text = series_text(series)
    marks = decimal_mark(decimal) or ".,"
    found = readings(text, marks)
    if len(found) > 1:
        at = pc.index(pc.not_equal(found["."], found[","]), True).as_py()
        raise InputError(
            f"{place(series, at)} is '{text[at]}', which is {found['.'][at].as_py():g} with a "
            f"decimal point and {found[','][at].as_py():g} with a decimal comma; "
            f"say which with {argument('decimal', 'point')} or {argument('decimal', 'comma')}"
        )
    if not found:
        raise _not_a_number(series, text, marks)
    values = next(iter(found.values())).to_numpy(zero_copy_only=False)
    return pd.Series(values, series.index, name=series.name)


def numbers_or_labels(series: "pd.Series[Any]") -> "pd.Series[Any]":
    """A column that may hold either, such as a predictor.

    A few bad cells must not turn a column of numbers into categories, so they raise an error.
    """
    if not (pd.api.types.is_string_dtype(series.dtype) and len(series)):
        return series
    text = series_text(series)
    sample = _plain(text.take(np.linspace(0, len(text) - 1, min(len(text), 1000), dtype=int)))
    share = pc.mean(pc.or_(*(_fits(sample, mark) for mark in _GRAMMAR))).as_py() or 0
    if share < 0.8 or pc.any(pc.match_substring_regex(text, _CODE)).as_py():
        return series
    try:
        return parse_numbers(series)
    except InputError as error:
        way_out = argument("text_columns", [series.name])
        raise InputError(f"{error}. If the column holds labels, read it with {way_out}") from None


def series_text(series: "pd.Series[Any]") -> Column:
    """A column of a data frame as tidy text."""
    return tidy(as_text(from_series(series)))


def _not_a_number(series: "pd.Series[Any]", text: Column, marks: str) -> InputError:
    plain = _plain(text)
    fits = max((_fits(plain, mark) for mark in marks), key=lambda fit: pc.sum(fit).as_py() or 0)
    at = pc.index(fits, False).as_py()
    value = text[at].as_py()
    if re.match(r"(p\s*)?[<>≤≥]", value, re.IGNORECASE):
        advice = "which is a bound; write the exact value, or the bound alone if that is safe"
    elif any(_fits(plain.slice(at, 1), mark)[0].as_py() for mark in _GRAMMAR):
        advice = "but the column's decimal mark is the other one; use one mark throughout"
    elif at == 0 and pc.all(fits.slice(1)).as_py():
        advice = "which is not a number; correct it, or delete the row if it holds units"
    else:
        advice = "which is not a number; correct it"
    return InputError(f"{place(series, at)} is {value[:60]!r}, {advice}")

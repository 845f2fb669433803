"""Text as the numbers, booleans or labels that it spells.

The same text can be two numbers: 1,234 is over a thousand if the decimal mark is a point, and just
over one if it is a comma. So `readings` gives a column under each mark that fits all its cells, and
the caller chooses or asks. Functions named `to_...` work on Arrow columns and return None if some
cell does not fit. Those that take a pandas Series raise an error that names the row.
"""

import re
import unicodedata
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from alphainvest.errors import InputError
from alphainvest.tables.cells import (
    EXACT_INTEGERS,
    Column,
    anywhere,
    as_text,
    first_place,
    from_series,
    holds_any,
    longest_bytes,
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

MISSING_WORDS = frozenset(MISSING.to_pylist())
_GLANCE = 4
_SAMPLE = 1000
_CODE = r"^(0\d+|\d{16,})$"  # Digits that a number would not keep: a leading zero, or too many.
_CURRENCY = "[$€£¥] ?"
_OTHER_MARK = {".": ",", ",": "."}
_NULL = pa.scalar(None, pa.string())


def _grammar(mark: str) -> str:
    """The pattern of a number with this decimal mark, with any thousands marks, currency or %."""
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
    """Text with no padding and one spelling of each accent. An empty cell becomes null.

    Each step runs only if the column's bytes show a need, so a clean column is not copied.
    """
    # As signed bytes, spaces, controls and all that is not ASCII come below the printable.
    lowest = min(map(_lowest_byte, text_bytes(text)), default=127)
    if lowest <= ord(" "):
        text = pc.utf8_trim(text, PADDING)
    if lowest < 0:
        text = _normalise(text, "NFC")
    if pc.min(pc.binary_length(text)).as_py() == 0:
        text = pc.if_else(pc.equal(text, ""), _NULL, text)
    return text


def _lowest_byte(piece: bytes) -> int:
    return int(np.frombuffer(piece, np.int8).min(initial=127))


def _normalise(text: Column, form: Literal["NFC", "NFKC"]) -> Column:
    """Unicode's normal form, worked out in Python once for each distinct cell that is not ASCII.

    Arrow's utf8_normalize decomposes but does not compose.
    """
    is_accented = pc.invert(pc.string_is_ascii(text))
    distinct = pc.unique(text.filter(is_accented))
    spellings = [unicodedata.normalize(form, cell) for cell in distinct.to_pylist()]
    normal = pa.array(spellings, text.type)
    if normal.equals(distinct):
        return text
    respelt = normal.take(pc.index_in(text, distinct))
    return pc.coalesce(respelt, text)


def without_missing(text: Column) -> Column:
    """Null in place of "NA" and the like."""
    return pc.if_else(pc.is_in(pc.utf8_lower(text), MISSING), _NULL, text)


def _plain(text: Column) -> Column:
    """ASCII in place of full-width digits, thin spaces and the minus sign."""
    return without_missing(pc.replace_substring(_normalise(text, "NFKC"), "−", "-"))


def _fits(plain: Column, mark: str) -> Column:
    """For each cell, whether it is a number with this decimal mark; null where it is missing."""
    return pc.match_substring_regex(plain, _GRAMMAR[mark])


def _may_fit(cells: list[str | None], mark: str) -> bool:
    """A glance that spares most columns the work of a full reading."""
    words = (
        cell for cell in cells if cell and cell.isascii() and cell.lower() not in MISSING_WORDS
    )
    return all(_COMPILED[mark].match(word) for word in words)


def _glance(text: Column) -> list[str | None]:
    """The first cells: more of them, the more that a full reading would cost."""
    count = _GLANCE + len(text) // 5000
    cells: list[str | None] = text.slice(0, count).to_pylist()
    return cells


def to_integers(text: Column) -> Column | None:
    """Whole numbers, if every cell is plain digits that a float would hold exactly."""
    for cell in _glance(text):
        if cell is not None and not cell.removeprefix("-").isdecimal():
            return None
    # Arrow would read 0x1F as a number.
    if holds_any(text, b"xX") or longest_bytes(text) > 15:
        return None
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.int64())
    return None


def to_floats(text: Column, mark: str) -> Column | None:
    """Correctly rounded numbers, if every cell is one when `mark` is the decimal mark.

    >>> to_floats(pa.array(["1.234,5", "12 %", "n/a"]), ",").to_pylist()
    [1234.5, 0.12, None]
    """
    if not _may_fit(_glance(text), mark):
        return None
    # Arrow reads plain numbers itself. These bytes show that some cell needs more care.
    if mark == "." and not holds_any(text, b",% '/AaNn#"):
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.float64())
    plain = _plain(text)
    if not pc.all(_fits(plain, mark), min_count=0).as_py():
        return None
    # Moving the point in the text keeps 4.35% exactly equal to 0.0435.
    respellings = {_OTHER_MARK[mark]: "", mark: ".", "%": "e-2"}
    for old, new in respellings.items():
        if old != new and holds_any(plain, old.encode()):
            plain = pc.replace_substring(plain, old, new)
    if holds_any(plain, b" '$\xc2\xe2"):  # The last two begin ’, €, £ and ¥ in UTF-8.
        plain = pc.replace_substring_regex(plain, "[ '’$€£¥]", "")
    return plain.cast(pa.float64())


def readings(text: Column, marks: str = ".,") -> dict[str, Column]:
    """The column as numbers, under each decimal mark that fits it; "" if it shows no mark.

    >>> found = readings(pa.array(["1,234", "56"]))
    >>> found["."].to_pylist(), found[","].to_pylist()
    ([1234.0, 56.0], [1.234, 56.0])
    """
    if not holds_any(text, b".,\xef"):  # The last begins the full-width marks.
        numbers = to_floats(text, ".")
        return {} if numbers is None else {"": numbers}
    found = {}
    for mark in marks:
        numbers = to_floats(text, mark)
        if numbers is not None:
            found[mark] = numbers
    if len(found) == 2 and found["."].equals(found[","]):
        return {"": found["."]}
    return found


def as_quantity(text: Column, numbers: Column) -> Column:
    """`numbers` in their narrowest type; or the text, if it holds codes, such as 007.

    Args:
        text: A column of tidy text.
        numbers: One of its `readings`.
    """
    if numbers.null_count == len(numbers):
        return text
    numbers = whole_if_possible(numbers)
    if pa.types.is_integer(numbers.type):
        has_several_digits = pc.greater(pc.binary_length(text), 1)
        is_suspect = pc.and_(pc.starts_with(text, "0"), has_several_digits)
    else:
        is_suspect = np.abs(numbers.to_numpy(zero_copy_only=False)) >= EXACT_INTEGERS
    suspects = text.filter(is_suspect)
    if len(suspects) and _holds_codes(suspects):
        return text
    return numbers


def _holds_codes(text: Column) -> bool:
    return anywhere(pc.match_substring_regex(text, _CODE))


def to_booleans(text: Column) -> Column | None:
    """Booleans, if every cell is true or false in any letter case."""
    glance = {cell.lower() for cell in text.slice(0, _GLANCE).to_pylist() if cell}
    if glance - MISSING_WORDS - {"true", "false"}:
        return None
    lower = without_missing(pc.utf8_lower(text))
    allowed = pa.array(["true", "false", None], text.type)
    if not pc.all(pc.is_in(lower, allowed)).as_py():
        return None
    if lower.null_count == len(lower):
        return None
    return pc.equal(lower, "true")


def flags_as_numbers(series: "pd.Series[Any]") -> "pd.Series[Any]":
    """A column of true and false, or yes and no, as 1 and 0; any other as it is.

    >>> flags_as_numbers(pd.Series(["Yes", "no", None])).tolist()
    [1.0, 0.0, nan]
    """
    if pd.api.types.is_numeric_dtype(series):
        return series
    words = [word for word in ANSWERS if len(word) > 1 and word.isalpha()]
    for part in (series.iloc[:_GLANCE], series):  # The first cells rule most columns out.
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

    Args:
        series: Numbers, or text that may have thousands marks, a currency sign or a % sign.
        decimal: The decimal mark, "point" or "comma", if no number shows it.

    >>> parse_numbers(pd.Series(["0,5", "12 %", "NA"])).tolist()
    [0.5, 0.12, nan]
    """
    if pd.api.types.is_numeric_dtype(series):
        return series.astype("float64")
    text = series_text(series)
    marks = decimal_mark(decimal) or ".,"
    found = readings(text, marks)
    if len(found) > 1:
        raise _mark_in_doubt(series, text, found)
    if not found:
        raise _not_a_number(series, text, marks)
    (numbers,) = found.values()
    values = numbers.to_numpy(zero_copy_only=False)
    return pd.Series(values, series.index, name=series.name)


def numbers_or_labels(series: "pd.Series[Any]") -> "pd.Series[Any]":
    """A column that may hold either, such as a predictor.

    A few bad cells must not turn a column of numbers into categories, so they raise an error.
    """
    if not (pd.api.types.is_string_dtype(series.dtype) and len(series)):
        return series
    text = series_text(series)
    if _share_of_numbers(text) < 0.8 or _holds_codes(text):
        return series
    try:
        return parse_numbers(series)
    except InputError as error:
        way_out = argument("text_columns", [series.name])
        raise InputError(f"{error}. If the column holds labels, read it with {way_out}") from None


def series_text(series: "pd.Series[Any]") -> Column:
    """A column of a data frame as tidy text."""
    return tidy(as_text(from_series(series)))


def _share_of_numbers(text: Column) -> float:
    """The share of an even sample's filled cells that are numbers, with either decimal mark."""
    count = len(text)
    rows = np.linspace(0, count - 1, min(count, _SAMPLE), dtype=int)
    sample = _plain(text.take(rows))
    return float(pc.mean(_fits_either(sample)).as_py() or 0)


def _fits_either(plain: Column) -> Column:
    return pc.or_(_fits(plain, "."), _fits(plain, ","))


def _mark_in_doubt(series: "pd.Series[Any]", text: Column, found: dict[str, Column]) -> InputError:
    """The error for a column with two `readings`, shown at the first cell where they differ."""
    at = first_place(pc.not_equal(found["."], found[","]), True)
    with_point = found["."][at].as_py()
    with_comma = found[","][at].as_py()
    return InputError(
        f"{place(series, at)} is '{text[at]}', which is {with_point:g} with a "
        f"decimal point and {with_comma:g} with a decimal comma; "
        f"say which with {argument('decimal', 'point')} or {argument('decimal', 'comma')}"
    )


def _not_a_number(series: "pd.Series[Any]", text: Column, marks: str) -> InputError:
    """The error for the first cell that is no number under the mark that fits most cells."""
    plain = _plain(text)
    by_mark = [_fits(plain, mark) for mark in marks]
    fits = max(by_mark, key=lambda fit: pc.sum(fit).as_py() or 0)
    at = first_place(fits, False)
    value = text[at].as_py()
    if re.match(r"(p\s*)?[<>≤≥]", value, re.IGNORECASE):
        advice = "which is a bound; write the exact value, or the bound alone if that is safe"
    elif anywhere(_fits_either(plain.slice(at, 1))):
        advice = "but the column's decimal mark is the other one; use one mark throughout"
    elif at == 0 and pc.all(fits.slice(1)).as_py():
        advice = "which is not a number; correct it, or delete the row if it holds units"
    else:
        advice = "which is not a number; correct it"
    return InputError(f"{place(series, at)} is {value[:60]!r}, {advice}")

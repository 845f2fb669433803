"""The aggregates of many arms, as one array for each field, and their checks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alphainvest.errors import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Texts = NDArray[np.object_]
"""A message or a label for each row, or None."""
Totals = dict[str, Floats]
"""Field name -> its value in each arm. NaN is a value that was not given."""
Refuse = Callable[[Mask, Callable[[int], str]], None]
"""Raises an error if any arm is marked. The function says what is wrong with one of them."""

DENOMINATOR = ("denominator_mean", "denominator_variance", "denominator_covariance")
COVARIATE = ("covariate_mean", "covariate_variance", "covariate_covariance")
MOMENTS = (
    *("count", "successes", "mean", "variance", "skewness"),
    *DENOMINATOR,
    *COVARIATE,
    "cross_covariance",
)
FIELDS = (*MOMENTS, "std", "sum", "sum_squares", "sum_cubes")
"""What may be said of an arm. Variances and covariances divide by count − 1."""

ROUNDING = 1e-13
"""A variance this small, beside the terms that were subtracted to get it, is zero."""
_LARGEST = 1e100
_MOST_UNITS = 1e15
_SQUARES = ("variance", "std", "sum_squares", "denominator_variance", "covariate_variance")


def complete(given: Mapping[str, Floats], refuse: Refuse) -> Totals:
    """Check the given fields, and derive each arm's moments from any of their forms."""
    missing = np.full(len(given["count"]), np.nan)
    field = {name: given.get(name, missing) for name in FIELDS}

    def require(name: str, need: str, wrong: Mask) -> None:
        if wrong.any():
            refuse(wrong, lambda at: f"{name} is {field[name][at]:.12g}; it must be {need}")

    with np.errstate(all="ignore"):
        _check_ranges(given, require)
        count = field["count"]
        rate = field["successes"] / count
        mean = _first_known(rate, field["mean"], field["sum"] / count)
        binomial = rate * (1 - rate) * count / (count - 1)
        variance = _first_known(binomial, field["variance"], field["std"] ** 2)
        skewness = field["skewness"]
        if "sum_squares" in given:
            raw = field["sum_squares"]
            squares = raw - mean * mean * count
            require("sum_squares", "at least sum² / count", squares < -1e-6 * raw)
            spread = np.where(squares <= ROUNDING * raw, 0.0, squares / (count - 1))
            variance = _first_known(variance, spread)
        if "sum_cubes" in given:
            cubes = field["sum_cubes"] - count * mean**3
            cubes -= 3 * mean * variance * (count - 1)
            skewness = _first_known(skewness, skewness_of(count, variance, cubes))
        variance = np.where(variance <= (1e-14 * mean) ** 2, 0.0, variance)
        for other in ("denominator", "covariate"):
            name = f"{other}_covariance"
            if name in given:
                limit = 1.001 * np.sqrt(variance * field[f"{other}_variance"]) + 1e-12
                need = "a covariance, no larger than the product of the standard deviations"
                require(name, need, abs(field[name]) > limit)
    derived = {"mean": mean, "variance": variance, "skewness": skewness}
    return {name: field[name] for name in MOMENTS} | derived


def skewness_of(count: Floats, variance: Floats, cubes: Floats) -> Floats:
    """The sample skewness, as pandas and spreadsheets give it, from cubes about the mean."""
    scale = cubes_per_skewness(count, variance)
    return np.where(scale == 0, 0.0, cubes / scale)


def cubes_per_skewness(count: Floats, variance: Floats) -> Floats:
    """The sum of cubes about the mean of a sample whose skewness is 1."""
    return (count - 1) * (count - 2) / count * variance**1.5


def take(totals: Totals, rows: Indices | Mask) -> Totals:
    """Some of the arms."""
    return {name: values[rows] for name, values in totals.items()}


def without_skewness(totals: Totals) -> Totals:
    """The totals as release 0.1 knew them."""
    return totals | {"skewness": np.full(len(totals["count"]), np.nan)}


def stack(parts: list[Totals]) -> Totals:
    """Several sets of arms as one. A field that a set lacks is NaN there."""

    def values(part: Totals, name: str) -> Floats:
        return part[name] if name in part else np.full(len(part["count"]), np.nan)

    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([values(part, name) for part in parts]) for name in names}


def finite(value: Any, name: str) -> float:
    """An argument as a number, or an error that names it."""
    try:
        number = np.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = np.nan
    if not abs(number) < _LARGEST:
        raise InputError(f"{name} is {value!r:.40}; it must be a finite number, under 1e100")
    return number


def no_texts(size: int) -> Texts:
    """Rows that have no message yet."""
    return np.full(size, None, object)


def has_text(texts: Texts) -> Mask:
    """Which rows have a message."""
    return texts.astype(bool)


def numbered(*keys: Indices | Floats) -> tuple[Indices, Indices]:
    """A number for each combination of the keys, ascending with them, and where each first is."""
    order = np.lexsort(keys[::-1])
    new = np.zeros(len(order), bool)
    new[:1] = True
    for key in keys:
        new[1:] |= np.diff(key[order]) != 0
    number = np.empty(len(order), np.intp)
    number[order] = new.cumsum() - 1
    return number, order[new]


def members(group: Indices) -> list[Indices]:
    """The positions in each group, where groups are numbered from 0."""
    ends = np.bincount(group).cumsum()
    return np.split(np.argsort(group, kind="stable"), ends[:-1])


def _first_known(*choices: Floats) -> Floats:
    result = choices[0]
    for choice in choices[1:]:
        result = np.where(np.isnan(result), choice, result)
    return result


def _check_ranges(given: Mapping[str, Floats], require: Callable[[str, str, Mask], None]) -> None:
    for name, values in given.items():
        require(name, "a finite number, under 1e100", abs(values) >= _LARGEST)
        if name in ("count", "successes"):
            outside = (values < 0) | (values > _MOST_UNITS)
            fractional = abs(values - values.round()) > 1e-6
            require(name, "a whole number from 0 to 10¹⁵", outside | fractional)
        elif name in _SQUARES:
            require(name, "0 or more", values < 0)
    if "successes" in given:
        need = "at most the count; for several events per unit, give their mean and variance"
        require("successes", need, given["successes"] > given["count"])

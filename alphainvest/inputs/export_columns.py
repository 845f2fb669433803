"""The columns of a platform's export, and the tests that its reader makes of them."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.pandas_versions import TEXT
from alphainvest.tables.columns import ROW_NAMES, column_key, find_column, matching_columns
from alphainvest.tables.rows import EMPTY, YES, answers, place
from alphainvest.tables.times import parse_times, serial_dates
from alphainvest.tables.values import parse_numbers, series_text

EXPERIMENT_NAMES = ("experiment", "experiment_id", "experiment_name", "experiment_key")
METRIC_NAMES = ("metric", "metric_name", "metric_id")


class ExportColumns:
    """An export's columns, loosely named. One that is absent reads as empty.

    A method that takes several names reads the first of them that the export has.

    Args:
        frame: The export.
        name: The experiment, if no column gives it.
        day_first: Whether 01/02/2024 is in February.
        experiment_names: The columns that may name the experiment.

    Attributes:
        experiment: Each row's experiment.
        named: Whether that comes from a column.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        name: str,
        day_first: bool | None,
        experiment_names: tuple[str, ...],
    ) -> None:
        self.frame = frame
        self.day_first = day_first
        self.named = bool(self.find(*experiment_names))
        self.experiment = self.labels(*experiment_names).fillna(name)

    def find(self, *names: str) -> str | None:
        """The export's own spelling of a column; None if it has none of these."""
        for name in names:
            if matching_columns(self.frame.columns, [name]):
                return find_column(self.frame, name)
        return None

    def text(self, *names: str) -> "pd.Series[Any]":
        """A column as tidy text, even if it looks like numbers."""
        values = None
        if column := self.find(*names):
            values = series_text(self.frame[column]).to_pandas().array
        return pd.Series(values, self.frame.index, dtype=TEXT)

    def labels(self, *names: str) -> "pd.Series[Any]":
        """Text that tells tests apart, and so may have no empty cell."""
        text = self.text(*names)
        column = self.find(*names)
        empty = text.isna()
        if column and empty.any():
            where = place(self.frame[column], int(empty.argmax()))
            raise InputError(f"{where} is empty; fill it in")
        return text

    def times(self, column: str) -> "pd.Series[Any]":
        """A column that `find` gave, as times, or as numbers if they are no spreadsheet's dates."""
        return serial_dates(parse_times(self.frame[column], self.day_first))

    def numbers(self, name: str) -> "pd.Series[float]":
        """A column as floats. A cell that is neither empty nor a number is an error."""
        if column := self.find(name):
            return parse_numbers(self.frame[column])
        return pd.Series(np.nan, self.frame.index)

    def hints(self, name: str) -> "pd.Series[float]":
        """Numbers that no decision rests on, so that a cell which is none is passed over."""
        return pd.to_numeric(self.text(name), errors="coerce").astype(float)

    def flag(self, name: str, *, default: bool) -> "pd.Series[bool]":
        """Whether each cell says yes. An empty one counts as `default`."""
        said = answers(self.text(name))
        is_yes = said == YES
        if default:
            is_yes |= said == EMPTY
        return pd.Series(is_yes, self.frame.index, bool)

    def before(self, name: str, results: tuple[str, ...]) -> list[str]:
        """The columns ahead of one, where platforms put what the results are broken down by.

        Args:
            name: The column at which the platform's own ones begin.
            results: The beginnings of the platform's other columns, in case they were moved.
        """
        end = list(self.frame).index(find_column(self.frame, name))
        ahead = self.frame.columns[:end]
        usual_names = (*EXPERIMENT_NAMES, *METRIC_NAMES, ROW_NAMES, "Unnamed: 0")
        known = matching_columns(ahead, usual_names)
        others = [column for column in ahead if column not in known]
        return [column for column in others if not column_key(column).startswith(results)]

    def tests(
        self, p_value: "pd.Series[float]", arm: "pd.Series[Any]", **more: object
    ) -> pd.DataFrame:
        """A test for each row, with the columns that `exports` needs of every platform.

        Args:
            p_value: NaN where the platform gives none.
            arm: What is compared with the control.
            **more: Columns, or single values, to add or to use in place of the usual ones.
        """
        wrong = (p_value < 0) | (p_value > 1)
        if wrong.any():
            at = int(wrong.argmax())
            where = place(p_value, at)
            raise InputError(f"{where} is {p_value.iloc[at]:g}; it must be between 0 and 1")
        usual = {
            "experiment": self.experiment,
            "metric": self.labels(*METRIC_NAMES).fillna("metric"),
            "arm": arm.fillna("treatment"),
            "p_value": p_value,
            "effect": np.nan,
            "relative_effect": np.nan,
            "std_error": np.nan,
            "null_value": 0.0,
            "higher_is_better": True,
            "alternative": "two-sided",
            "status": "finished",
            "reason": pd.Series(None, p_value.index, dtype=TEXT),
            "position": np.arange(len(p_value)),
        }
        tests = pd.DataFrame(usual | more)
        errors = tests["std_error"].fillna(_implied_errors(tests))
        return tests.assign(std_error=errors)


def _implied_errors(tests: pd.DataFrame) -> "pd.Series[float]":
    """The standard errors at which z-tests give these p-values for these effects."""
    p_value = tests["p_value"]
    is_two_sided = tests["alternative"] == "two-sided"
    tail = p_value.mask(is_two_sided, p_value / 2)
    usable = (tail > 0) & (tail < 1) & (tail != 0.5)
    z = tail[usable].map(NormalDist().inv_cdf).astype(float)
    distance = tests["effect"] - tests["null_value"]
    errors: pd.Series[float] = (distance / z).abs()
    return errors.where(errors > 0)

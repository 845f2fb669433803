"""A table of aggregates, with a row for each arm or each pair of arms, as a list of arms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from alphainvest.ab import names, wide
from alphainvest.ab.columns import Sheet
from alphainvest.ab.labels import Coded, refuse
from alphainvest.ab.metrics import Choice, Chosen
from alphainvest.ab.ranks import Histogram
from alphainvest.ab.totals import FIELDS, Indices, Mask, Totals, complete, stack, take
from alphainvest.errors import InputError
from alphainvest.tables.columns import column_key

_ROUNDED_RATE = 0.006


@dataclass(frozen=True)
class Arms:
    """An entry for each experiment, metric, arm and look.

    Attributes:
        sheet: The table.
        experiment: Each entry's experiment.
        arm: Its arm, with codes in the arms' natural order.
        metric: Its position among the chosen metrics.
        chosen: The metrics.
        totals: Its aggregates.
        row: Its position in the sheet.
        outcomes: The columns that hold results, and so may not be context.
        columns: All columns that the totals were read from.
        paired: Whether the first half of the entries are the controls of the second half.
        histograms: For rank tests, the units' values by metric and row.
        blanks: Where units lack values, a message by metric and row.
    """

    sheet: Sheet
    experiment: Coded
    arm: Coded
    metric: Indices
    chosen: Chosen
    totals: Totals
    row: Indices
    outcomes: list[str]
    columns: list[str] = field(default_factory=list)
    paired: bool = False
    histograms: Mapping[tuple[int, int], Histogram] = field(default_factory=dict)
    blanks: Mapping[tuple[int, int], str] = field(default_factory=dict)

    def take(self, entries: Mask) -> "Arms":
        """Some of the entries. Of a pair, both must be taken or neither."""
        return replace(
            self,
            experiment=self.experiment.take(entries),
            arm=self.arm.take(entries),
            metric=self.metric[entries],
            totals=take(self.totals, entries),
            row=self.row[entries],
        )

    def place(self, at: int | np.intp) -> str:
        """An entry's row, for a message."""
        return self.sheet.row(self.row[at])

    def histogram(self, at: int | np.intp) -> Histogram:
        """The values of an entry whose metric has a rank test."""
        return self.histograms[self._key(at)]

    def blank_among(self, entries: Indices, name: str) -> str:
        """Says which of some entries lacks a field."""
        blank = np.isnan(self.totals[name][entries])
        at = entries[blank.argmax()]
        what = "result" if name == "mean" else name
        usual = f"{self.place(at)}: the {what} is missing; fill it in"
        return self.blanks.get(self._key(at), usual)

    def subject(self, at: int | np.intp) -> str:
        """An entry's experiment and metric, for a message."""
        return describe(self.experiment[at], self.chosen.metrics[self.metric[at]].name)

    def refuse(self, wrong: Mask, problem: Callable[[int], str]) -> None:
        """Leave out the experiments of the wrong entries, if there are any."""
        refuse(self.experiment, wrong, problem)

    def _key(self, at: int | np.intp) -> tuple[int, int]:
        return int(self.metric[at]), int(self.row[at])


def describe(experiment: str, metric: str) -> str:
    """What a message is about."""
    return f"experiment '{experiment}', metric '{metric}'"


def layout_of(sheet: Sheet) -> str:
    """Whether a row is one unit, one arm, or a control and its treatment."""
    if sheet.holds_pairs:
        return "pairs"
    if "count" in sheet.chosen:
        return "arms"
    if sheet.candidates("unit"):
        return "units"
    described = wide.described(sheet).values()
    if not (counts := sheet.candidates("count")):
        return "arms" if any("count" in fields for fields in described) else "units"
    outcome = any(sheet.candidates(name) for name in ("successes", "mean", "sum"))
    sure = column_key(counts[0]) in map(column_key, names.SURE_COUNTS)
    return "arms" if outcome or sure or described else "units"


def read_arm_rows(sheet: Sheet, choice: Choice) -> Arms:
    """A row is one arm. Metrics are told apart by a column of labels, or have their own columns."""
    size = len(sheet.frame)
    if any(sheet.find(role) for role in ("metric", "mean", "sum")):
        chosen, metric, rows = _metric_rows(sheet, choice)
        columns = [_fields(sheet, side="")]
        given = _numbers(sheet, columns[0], rows)
    else:
        chosen, columns = wide.choose(sheet, choice)
        for fields in columns:
            if "count" not in fields:
                fields["count"] = sheet.require("count")
        given = stack([_numbers(sheet, fields, slice(None)) for fields in columns])
        rows = np.tile(np.arange(size), len(columns))
        metric = np.arange(len(columns)).repeat(size)
    arm = sheet.labels(sheet.require("arm"), fold=True).in_natural_order().take(rows)
    experiment = sheet.experiment.take(rows)
    return checked(Arms(sheet, experiment, arm, metric, chosen, given, rows, *_sources(columns)))


def read_pair_rows(sheet: Sheet, choice: Choice) -> Arms:
    """A row is a control and its treatment, in columns such as count_c and count_t."""
    chosen, metric, rows = _metric_rows(sheet, choice)
    columns = [_fields(sheet, f"_{side}") for side in names.SIDES]
    given = stack([_numbers(sheet, fields, rows) for fields in columns])
    treated = sheet.labels(sheet.find("arm"), "treatment", fold=True).in_natural_order()
    controls = np.full(len(rows), len(treated.values))
    arm = Coded(np.concatenate([controls, treated.codes[rows]]), [*treated.values, "control"])
    rows, metric = np.tile(rows, 2), np.tile(metric, 2)
    experiment = sheet.experiment.take(rows)
    arms = Arms(
        sheet, experiment, arm, metric, chosen, given, rows, *_sources(columns), paired=True
    )
    return checked(arms)


def checked(arms: Arms) -> Arms:
    """With the totals completed. An impossible value leaves its experiment out."""

    def where(at: int) -> str:
        place = f"{arms.place(at)}, {arms.subject(at)}"
        if not arms.paired:
            return place
        return f"{place}, {'control' if 2 * at < len(arms.row) else 'treatment'}"

    def refuse_entries(wrong: Mask, problem: Callable[[int], str]) -> None:
        arms.refuse(wrong, lambda at: f"{where(at)}: {problem(at)}")

    return replace(arms, totals=complete(arms.totals, refuse_entries))


def _metric_rows(sheet: Sheet, choice: Choice) -> tuple[Chosen, Indices, Indices]:
    """The chosen metrics, and the metric and position of each row that has one of them."""
    default = choice.decisive[0].name if choice.decisive else "metric"
    # The rows' own order may have come from sorting by the result, so it cannot order a group.
    labels = sheet.labels(sheet.find("metric"), default).in_natural_order()
    chosen = choice.among(sheet.all_labels("metric") or labels.values, labels.values)
    position = {metric.name: at for at, metric in enumerate(chosen.metrics)}
    metric = np.array([position.get(name, -1) for name in labels.values])[labels.codes]
    rows = np.flatnonzero(metric >= 0)
    return chosen, metric[rows], rows


def _fields(sheet: Sheet, side: str) -> wide.Fields:
    """The column of each field, where all metrics share their columns."""
    fields = {"count": sheet.require(f"count{side}")}
    for name in FIELDS:
        if (column := sheet.find(name + side)) is not None:
            fields[name] = column
    centre = fields.get("mean") or fields.get("sum")
    if centre is None and "successes" not in fields:
        raise wide.no_outcome(sheet, [])
    if not wide.is_testable(fields):
        raise InputError(
            f"'{centre}' has no variance, so it cannot be tested: add a column "
            f"variance{side}, std{side} or sum_squares{side}, or give a row for each unit"
        )
    if centre is not None and "successes" in fields:
        _require_one_outcome(sheet, fields, centre)
    return fields


def _require_one_outcome(sheet: Sheet, fields: wide.Fields, centre: str) -> None:
    """Successes beside a mean that is not their rate are two metrics, and one would be lost."""
    count = sheet.numbers(fields["count"])
    total = sheet.numbers(centre)
    if "mean" in fields:
        total = total * count
    sheet.refuse(
        abs(total - sheet.numbers(fields["successes"])) > _ROUNDED_RATE * count,
        f"'{fields['successes']}' and '{centre}' describe different metrics; "
        "give each metric its own row, named in a column 'metric'",
    )


def _numbers(sheet: Sheet, fields: wide.Fields, rows: Indices | slice) -> Totals:
    return {name: sheet.numbers(column)[rows] for name, column in fields.items()}


def _sources(columns: list[wide.Fields]) -> tuple[list[str], list[str]]:
    """The columns of outcomes; and those with the counts."""
    used = [item for fields in columns for item in fields.items()]
    return [column for name, column in used if name != "count"], [column for _, column in used]

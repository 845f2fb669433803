"""Which arms of a table are compared with which, and what share of the units each should have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from alphainvest.ab import names
from alphainvest.ab.columns import Sheet
from alphainvest.ab.layouts import Arms
from alphainvest.ab.splits import TableSplit, parse_split, read_split
from alphainvest.ab.totals import Floats, Indices, Mask, numbered
from alphainvest.errors import InputError
from alphainvest.wording import argument, listed


@dataclass(frozen=True)
class Pairing:
    """The tests of a table, as positions among its arms.

    Attributes:
        cell: For each arm, a number shared by the arms of one experiment, metric and look.
        is_control: For each arm.
        head: For each test, its treatment; for a test across all arms, the first of them.
        control: For each test, or −1 if it has none.
        across: For each test, whether it compares all arms of its cell, which have no control.
    """

    cell: Indices
    is_control: Mask
    head: Indices
    control: Indices
    across: Mask

    def take(self, tests: Indices) -> "Pairing":
        """Some of the tests."""
        chosen = self.head[tests], self.control[tests], self.across[tests]
        return Pairing(self.cell, self.is_control, *chosen)

    def controls_first(self, arms: Arms) -> Indices:
        """The arms by cell, in the order in which a split gives their weights."""
        return np.lexsort((arms.arm.codes, ~self.is_control, self.cell))


def pair(sheet: Sheet, arms: Arms, day: Floats, control: Any, any_arm: bool) -> Pairing:
    """Each arm against its control; all arms at once, where three or more have no control."""
    entries = np.arange(len(arms.row))
    if arms.paired:
        if any_arm or control is not None:
            raise InputError(
                "each row holds its own control, so "
                f"{argument('control')} and {argument('any_arm')} do not fit"
            )
        controls, treatments = entries.reshape(2, -1)
        across = np.zeros(len(controls), bool)
        return Pairing(np.tile(controls, 2), entries < len(controls), treatments, controls, across)
    present = numbered(arms.experiment.codes, arms.metric, arms.arm.codes)[1]
    _refuse_lone_arms(arms, present)
    baseline = np.full(len(arms.experiment.values), -1)
    if control is not None and not any_arm:
        baseline[:] = _arm_code(sheet, arms, control, "control")
    elif not any_arm:
        baseline = _controls(arms, present)
    baseline = baseline[arms.experiment.codes]
    cell, first = numbered(arms.experiment.codes, arms.metric, day)
    is_control = arms.arm.codes == baseline
    control_of = np.full(len(first), -1)
    control_of[cell[is_control]] = entries[is_control]
    head = entries[np.where(baseline < 0, entries == first[cell], ~is_control)]
    return Pairing(cell, is_control, head, control_of[cell[head]], baseline[head] < 0)


def planned_weights(sheet: Sheet, arms: Arms, pairing: Pairing, split: TableSplit) -> Floats | None:
    """Each entry's weight in the stated split, or NaN; None if no split is stated."""
    split = parse_split(split)
    if isinstance(split, Mapping):
        return _named_weights(sheet, arms, split)
    if isinstance(split, str):
        return read_split(split, len(arms.row))
    if split is not None:
        return _ordered_weights(arms, pairing, read_split(split, np.size(split), unused=True))
    if (column := sheet.find("split")) is not None:
        return _column_weights(sheet, column, arms, pairing)
    return None


def _refuse_lone_arms(arms: Arms, present: Indices) -> None:
    metric = numbered(arms.experiment.codes[present], arms.metric[present])[0]
    alone = np.zeros(len(arms.row), bool)
    alone[present] = np.bincount(metric)[metric] == 1
    arms.refuse(
        alone, lambda at: f"{arms.subject(at)}: there is no other arm than '{arms.arm[at]}'"
    )


def _controls(arms: Arms, present: Indices) -> Indices:
    """Each experiment's control arm, or −1."""
    labels = arms.arm.values
    distinct = present[numbered(arms.experiment.codes[present], arms.arm.codes[present])[1]]
    experiment, arm = arms.experiment.codes[distinct], arms.arm.codes[distinct]
    rank = np.array([names.control_rank(label) for label in labels])[arm]
    # A word such as "control" marks an arm only if no other arm has it.
    worded = rank == names.CONTROL_BY_WORD
    rank[worded & (np.bincount(experiment, worded)[experiment] > 1)] = names.NO_CONTROL
    order = np.lexsort((arm, rank, experiment))
    found, start, size = np.unique(experiment[order], return_index=True, return_counts=True)
    first, second = order[start], order[start + 1]
    named = rank[first] < names.NO_CONTROL
    # Of two numbered arms, such as v1 and v2, the first is the control.
    stem = np.array([re.sub(r"\d+", "#", names.key(label)) for label in labels])[arm]
    unclear = ~named & (size == 2) & (stem[first] != stem[second])
    rival = dict(zip(distinct[first[unclear]].tolist(), distinct[second[unclear]], strict=True))
    arms.refuse(
        np.isin(np.arange(len(arms.row)), list(rival)),
        lambda at: (
            f"experiment '{arms.experiment[at]}' has the arms "
            f"{listed([arms.arm[at], arms.arm[rival[at]]])}; say which is the control with "
            f"{argument('control')}, or compare them with none with {argument('any_arm', True)}"
        ),
    )
    baseline = np.full(len(arms.experiment.values), -1)
    baseline[found] = np.where(named | (size == 2), arm[first], -1)
    return baseline


def _arm_code(sheet: Sheet, arms: Arms, wanted: Any, purpose: str) -> int:
    """An arm's code. One that only left-out experiments have gets a code that no entry has."""
    labels = arms.arm.values
    keys = [names.folded(label) for label in (*labels, *sheet.all_labels("arm"))]
    if (key := names.folded(str(wanted))) not in keys:
        raise InputError(f"{purpose}: there is no arm '{wanted}'; the arms are {listed(labels)}")
    return min(keys.index(key), len(labels))


def _named_weights(sheet: Sheet, arms: Arms, split: Mapping[Any, float]) -> Floats:
    stated = read_split(list(split.values()), len(split), unused=True)
    present = set(map(names.folded, arms.arm.values))
    weights = np.full(len(arms.arm.values) + 1, np.nan)
    for name, weight in zip(split, stated, strict=True):
        # An arm that was to have no units need have no rows.
        if weight > 0 or names.folded(str(name)) in present:
            weights[_arm_code(sheet, arms, name, "split")] = weight
    found: Floats = weights[arms.arm.codes]
    arms.refuse(
        np.isnan(found),
        lambda at: f"the split has no weight for the arm '{arms.arm[at]}'; give one for every arm",
    )
    return found


def _ordered_weights(arms: Arms, pairing: Pairing, weights: Floats) -> Floats:
    sizes = np.bincount(pairing.cell)
    size = sizes[pairing.cell]
    too_many = len(weights) > max(sizes.max(), 2)
    arms.refuse(
        (size > len(weights)) | too_many,
        lambda at: (
            f"{arms.subject(at)} has {size[at]} arms, but the split has {len(weights)} weights; "
            "give 'equal', or a weight for each arm by name"
        ),
    )
    place = np.argsort(pairing.controls_first(arms)) - (sizes.cumsum() - sizes)[pairing.cell]
    # With an arm absent, it is not known whose weight is whose.
    return np.where(size == len(weights), weights[place], np.nan)


def _column_weights(sheet: Sheet, column: str, arms: Arms, pairing: Pairing) -> Floats:
    """An arm's planned weight; in a row with both arms, the treatment's share."""
    weight = sheet.numbers(column)[arms.row]
    wrong, need = (weight < 0) | np.isinf(weight), "0 or more"
    if arms.paired:
        wrong, need = (weight <= 0) | (weight >= 1), "the treatment's share, between 0 and 1"
    arms.refuse(
        wrong,
        lambda at: f"{arms.place(at)}: {column} is {weight[at]:g}; it must be {need}",
    )
    return np.where(pairing.is_control & arms.paired, 1 - weight, weight)

"""The guards of any table of tests, run on a table of experiments."""

import pandas as pd

from alphainvest.ab.results import Results
from alphainvest.errors import InputError
from alphainvest.experiments.sources import OWN_CONTEXT
from alphainvest.inputs.guards import Trust, check_trust
from alphainvest.inputs.names import CONTEXT_PREFIX
from alphainvest.inputs.sortedness import MIN_DISTINCT
from alphainvest.wording import argument


def objection(results: Results, trust: Trust) -> InputError | None:
    """Why the experiments' order or context would void the guarantee; None if neither would.

    The error is returned and not raised, as it does not apply to experiments that the stream has
    already begun.
    """
    trusted = check_trust(trust)
    if len(results.estimates.table) < MIN_DISTINCT:
        return None
    from alphainvest.inputs.arrange import Reading
    from alphainvest.inputs.table import check_tests

    tests = _latest_looks(results)
    if "context" not in trusted:
        context = [name for name in tests.columns if name.startswith(CONTEXT_PREFIX)]
        as_spelt = Reading(text_columns=context)
        table = check_tests(tests, context, trust="order", reading=as_spelt, may_be_stored=True)
        if table.objection:
            return table.objection
    if "order" not in trusted and check_tests(tests, may_be_stored=True).objection:
        return InputError(
            "the experiments, or their arms, are sorted by their results or by something that "
            "follows them, which voids the guarantee. Add a column of start dates, or put the rows "
            "in the order in which they were launched, or of their names. If this order was fixed "
            f"before any result was known, say so with {argument('trust', 'order')}"
        )
    return None


def _latest_looks(results: Results) -> pd.DataFrame:
    """Each test that can be decided, in the order in which it would be."""
    estimates = results.estimates
    table, timing = estimates.table, estimates.timing
    tests = table[["p_value", "effect", "relative_effect"]]
    tests = tests.assign(group=table["experiment"].cat.codes)
    if timing["started"].isna().all() and timing["finished"].notna().all():
        tests = tests.assign(finished_at=timing["finished"])
    context = estimates.context.drop(columns=list(OWN_CONTEXT), errors="ignore")
    tests = tests.join(context.add_prefix(CONTEXT_PREFIX))
    is_latest = ~table["test"].duplicated(keep="last")
    return tests[is_latest & ~table["guardrail"] & table["p_value"].notna()]

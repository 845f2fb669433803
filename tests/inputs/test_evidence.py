import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from alphainvest import Evidence, ab
from alphainvest.inputs.evidence import EvidenceColumns, findings
from alphainvest.inputs.table import check_tests


@pytest.mark.parametrize(
    ("facts", "direction"),
    [
        ({"effect": 1.0}, "gain"),
        ({"effect": 1.0, "higher_is_better": False}, "harm"),
        ({"effect": 1.0, "higher_is_better": None}, None),
        ({"effect": -1.0, "null_value": -2.0}, "gain"),
        ({"relative_effect": -0.1}, "harm"),
        ({"effect": np.inf}, None),
    ],
)
def test_a_discovery_has_the_same_direction_alone_and_in_a_table(facts, direction):
    alone = EvidenceColumns.of([Evidence(0.001, **facts)])
    table = check_tests([{"p_value": 0.001, **facts}])
    for columns in (alone, table.evidence):
        found = findings(columns, [0, 0], [0.001] * 2, [0.01, 1e-4], [True, False])
        assert found.direction.tolist() == [direction, None]


def test_an_interval_is_given_only_where_it_agrees_with_the_decision():
    def bounds(rows, levels):
        return 3 - norm.isf(levels / 2), 3 + norm.isf(levels / 2)

    p = 2 * norm.sf(3)
    table = check_tests(pd.DataFrame({"p_value": [p] * 4, "effect": 3.0}), bounds=bounds)
    levels, rejected = [0.05, 0.001, 0.001, 0.0], [True, False, True, False]
    found = findings(table.evidence, range(4), table.p_value, levels, rejected)
    np.testing.assert_allclose(found.low, [1.040036, -0.290527, np.nan, np.nan], atol=1e-6)


def test_one_test_keeps_its_own_interval():
    result = ab.proportions({"count": 1000, "successes": 100}, {"count": 1000, "successes": 150})
    found = findings(EvidenceColumns.of([result]), [0], [result.p_value], [0.01], [True])
    assert (found.low[0], found.high[0]) == result.interval(0.01)


def test_a_column_of_words_named_effect_is_no_evidence():
    assert check_tests({"p_value": [0.1], "effect": ["missense"]}).evidence is None

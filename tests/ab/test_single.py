import numpy as np
import pandas as pd
import pytest
import tea_tasting as tt
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats import oneway, proportion

from alphainvest import InputError, ab
from tests.ab.simulated import users

SIDES = ["two-sided", "greater", "less"]
rng = np.random.default_rng(1)
A, B, C = rng.lognormal(0, 1, 300), rng.lognormal(0.2, 0.6, 80), rng.lognormal(0, 1, 150)


def rate(successes, count):
    return {"count": count, "successes": successes}


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("margin", [0, -0.3])
def test_means_match_scipy(side, margin):
    welch, student = (stats.ttest_ind(B - margin, A, equal_var=e, alternative=side) for e in (0, 1))
    found = ab.welch(A, B, alternative=side, margin=margin)
    assert found.p_value == pytest.approx(welch.pvalue, rel=1e-10)
    assert found.interval(0.01) == pytest.approx(np.add(welch.confidence_interval(0.99), margin))
    assert found.relative_effect == pytest.approx(B.mean() / A.mean() - 1)
    assert found.std_error == pytest.approx(np.hypot(stats.sem(A), stats.sem(B)))
    summaries = (pd.Series(x).describe() for x in (A, B))
    sturdy = ab.means(*summaries, alternative=side, margin=margin)
    assert sturdy.p_value == pytest.approx(max(welch.pvalue, student.pvalue), rel=1e-10)
    ends = sorted([welch.pvalue, student.pvalue])
    corrected = ab.means(A, B, alternative=side, margin=margin).p_value
    assert ends[0] - 1e-12 <= corrected <= ends[1] + 1e-12


def test_with_equal_arms_the_default_is_welch():
    assert ab.means(A[:80], B).p_value == pytest.approx(ab.welch(A[:80], B).p_value, rel=1e-12)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: {
            "count": len(x),
            "mean": x.mean(),
            "variance": x.var(ddof=1),
            "skewness": stats.skew(x, bias=False),
            "std": None,
        },
        lambda x: {
            "count": len(x),
            "mean": x.mean(),
            "std": x.std(ddof=1),
            "skew": pd.Series(x).skew(),
        },
        lambda x: {
            "count": len(x),
            "sum": x.sum(),
            "sum_squares": x @ x,
            "sum_cubes": (x**3).sum(),
        },
    ],
)
def test_aggregates_give_what_rows_give(form):
    assert ab.from_aggregates(form(A), form(B)).p_value == pytest.approx(ab.means(A, B).p_value)


@pytest.mark.parametrize("side", SIDES)
@given(st.integers(0, 12), st.integers(1, 12), st.integers(12, 10**6), st.integers(13, 3000))
def test_small_counts_get_fishers_test(side, x, y, n, m):
    table = [[y, m - y], [x, n - x]]
    tails = {s: stats.fisher_exact(table, s).pvalue for s in SIDES[1:]}
    expected = tails.get(side, min(1, 2 * min(tails.values())))
    found = ab.proportions(rate(x, n), rate(y, m), alternative=side)
    assert (found.method, found.p_value) == ("exact", pytest.approx(expected, rel=1e-6))


def test_the_exact_interval_is_that_of_the_melded_betas():
    draws = np.random.default_rng(0).beta(
        [[9], [4], [10], [3]], [[32], [57], [31], [58]], (4, 400_000)
    )
    expected = np.quantile(draws[0] - draws[1], 0.025), np.quantile(draws[2] - draws[3], 0.975)
    assert ab.proportions(rate(3, 60), rate(9, 40)).interval() == pytest.approx(expected, abs=2e-3)


def test_rates_of_none_and_all_differ():
    assert ab.proportions([0] * 10, [1] * 10).p_value == pytest.approx(2 / 184756)


@pytest.mark.parametrize("margin", [0, -0.02, 0.05])
def test_plain_rates_match_statsmodels_score_test(margin):
    found = ab.proportions(rate(200, 2000), rate(130, 1000), margin=margin, plain=True)
    if margin == 0:
        expected = proportion.proportions_ztest([130, 200], [1000, 2000])[1]
    else:
        grid = np.linspace(0.06, 0.2, 400_001)
        fit = stats.binom.logpmf(200, 2000, grid) + stats.binom.logpmf(130, 1000, grid + margin)
        p, q = grid[fit.argmax()], grid[fit.argmax()] + margin
        error = np.sqrt(p * (1 - p) / 2000 + q * (1 - q) / 1000)
        expected = 2 * stats.norm.sf(abs(0.03 - margin) / error)
    assert found.p_value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("test", "second", "metric"),
    [
        (ab.ratio, "sessions", tt.RatioOfMeans("orders", "sessions")),
        (ab.cuped, "before", tt.Mean("orders", "before")),
    ],
)
def test_ratio_and_cuped_match_tea_tasting(test, second, metric):
    data = users(np.random.default_rng(2), lift=0.02)
    theirs = tt.Experiment(m=metric).analyze(data)["m"]
    ours = test(*(arm[["orders", second]] for _, arm in data.groupby("variant")), plain=True)
    assert (ours.p_value, ours.effect, ours.relative_effect, *ours.interval()) == pytest.approx(
        (theirs.pvalue, theirs.effect_size, theirs.rel_effect_size, *theirs[3:5]), rel=1e-8
    )


def test_a_constant_covariate_changes_nothing():
    found = ab.cuped((A, np.full(300, 0.1)), (B, np.full(80, 0.1)))
    summaries = (pd.Series(x).describe() for x in (A, B))
    assert found.p_value == pytest.approx(ab.means(*summaries).p_value)


@pytest.mark.parametrize("side", SIDES)
def test_ranks_match_scipy(side):
    a, b = A.round(), B.round()
    theirs = stats.mannwhitneyu(b, a, alternative=side)
    plain = ab.rank(a, b, alternative=side, plain=True)
    assert plain.p_value == pytest.approx(theirs.pvalue)
    assert plain.effect == pytest.approx(theirs.statistic / 24_000 - 0.5)
    expected = max(theirs.pvalue, stats.brunnermunzel(b, a, alternative=side).pvalue)
    histograms = (dict(zip(*np.unique(x, return_counts=True), strict=True)) for x in (a, b))
    assert ab.rank(*histograms, alternative=side).p_value == pytest.approx(expected, rel=0.01)


def test_any_arm_matches_the_textbook_tests():
    welch = oneway.anova_oneway([A, B, C], use_var="unequal").pvalue
    assert ab.any_arm([A, B, C], plain=True).p_value == pytest.approx(welch)
    assert ab.any_arm([A, B, C]).p_value >= max(welch, stats.f_oneway(A, B, C).pvalue) - 1e-12
    table, arms = [[30, 970], [55, 945], [41, 859]], [rate(30, 1000), rate(55, 1000), rate(41, 900)]
    pearson, g = (stats.chi2_contingency(table, lambda_=power).pvalue for power in (1, 0))
    assert ab.any_arm(arms, plain=True).p_value == pytest.approx(pearson)
    assert ab.any_arm(arms).p_value == pytest.approx(max(pearson, g))
    least = stats.fisher_exact([[8, 92], [1, 199]], "greater").pvalue
    assert ab.any_arm([rate(0, 100), rate(8, 100), rate(1, 100)]).p_value == pytest.approx(
        6 * least
    )


TESTS = {
    "means": lambda **o: ab.means(A, B, **o),
    "means, mirrored": lambda **o: ab.means(-B, -A[:40], **o),
    "means, a skewed small arm": lambda **o: ab.means(C, A[:60] ** 2, **o),
    "exact rank": lambda **o: ab.rank(A[:25], B[:20], **o),
    "rank": lambda **o: ab.rank(A, B, **o),
    "exact": lambda **o: ab.proportions(rate(2, 900), rate(7, 300), **o),
    "exact, no events": lambda **o: ab.proportions(rate(0, 900), rate(4, 300), **o),
    "rates": lambda **o: ab.proportions(rate(200, 2000), rate(135, 1000), **o),
    "look": lambda **o: ab.sequential(A, B + 1, planned_size=900, **o),
    "last look": lambda **o: ab.sequential(A, B + 0.6, planned_size=380, **o),
}


@pytest.mark.parametrize("name", TESTS)
@pytest.mark.parametrize("side", SIDES)
def test_an_interval_excludes_the_null_just_when_the_test_rejects(name, side):
    found = TESTS[name](alternative=side)
    p = found.p_value
    for level in (1e-12, 0.001, 0.05, 0.7, p, np.nextafter(p, 0)):
        if level < 1:
            low, high = found.interval(level)
            assert (not low <= 0 <= high) == (p <= level)


@pytest.mark.parametrize("name", [name for name in TESTS if name != "rates"])
@pytest.mark.parametrize("side", SIDES)
def test_a_bound_is_the_margin_at_which_p_is_the_level(name, side):
    low, high = TESTS[name](alternative=side).interval(0.002)
    for bound in {"two-sided": (low, high), "greater": (low,), "less": (high,)}[side]:
        assert TESTS[name](alternative=side, margin=bound).p_value == pytest.approx(0.002, rel=1e-4)


def test_context_does_not_depend_on_the_outcome():
    assert ab.means(A, B).context == ab.means(A * 9, -B).context == {"units": 380}
    assert ab.sequential(A, B, planned_size=999).context == {"planned_size": 999}


def test_only_a_stated_split_can_be_mismatched():
    arms = rate(500, 10_000), rate(700, 10_600)
    assert stats.chisquare([10_000, 10_600]).pvalue < 0.001
    assert ab.proportions(*arms).invalid is None
    assert ab.proportions(*arms, split=[1, 1.06]).invalid is None
    assert ab.proportions(rate(5, 10_000), rate(7, 10_400), split="equal").invalid is None
    assert (
        "'buy': sample-ratio mismatch" in ab.proportions(*arms, split="equal", name="buy").invalid
    )
    assert "mismatch" in ab.means(A, [], split="equal").invalid


@pytest.mark.parametrize(
    ("control", "treatment", "message"),
    [
        ([0.1] * 7, [0.1] * 9, "metric 'm': the metric is constant"),
        ([], [1, 2], "metric 'm': an arm has no units"),
        ([3], [1, 2], "only one unit"),
        ({"count": 9, "mean": 1}, [1, 2], "metric 'm': an arm's variance is missing"),
        ([1, np.nan, 2], [1, 2], "control: 1 of 3 values are missing"),
        ([1, 2], ["a"], "treatment: the values must be numbers"),
        ([[1, 2]], [1, 2], "one value for each unit"),
        (rate(12, 10), rate(1, 10), "control: successes is 12"),
        (rate(0.2, 10), rate(1, 10), "whole number"),
        (rate(1, 10), {"count": "many"}, "treatment: count is 'many'"),
        (rate(1, 10), {"successes": 1}, "treatment: count is missing"),
        (rate(1, 10), {"size": 5}, "'size' is no aggregate"),
        ({"count": 9, "mean": 1, "variance": -1}, [1, 2], "variance is -1"),
        ({"count": 9, "sum": 90, "sum_squares": 5}, [1, 2], "sum_squares is 5"),
    ],
)
def test_bad_arms_are_named(control, treatment, message):
    with pytest.raises(InputError, match=message):
        ab.means(control, treatment, name="m")


def test_a_ratio_that_never_varies_is_constant():
    with pytest.raises(InputError, match="constant"):
        ab.ratio((A * 0.3, A), (B * 0.3, B))


numbers = st.one_of(st.none(), st.integers(0, 50), st.floats(), st.sampled_from([1e-300, 1e99]))
aggregates = st.fixed_dictionaries(
    {"count": st.integers(0, 10**6), "mean": numbers, "variance": numbers},
    optional=dict.fromkeys(["successes", "sum"], numbers),
)


@given(aggregates, aggregates, st.sampled_from([None, 1000]))
def test_any_aggregates_give_a_p_value_or_a_message(control, treatment, plan):
    try:
        found = ab.from_aggregates(control, treatment, planned_size=plan)
    except InputError:
        return
    assert 0 <= found.p_value <= 1
    assert not np.isnan(found.interval() or 0).any()


@pytest.mark.parametrize(
    "summarise",
    [
        lambda values: values.describe(),
        lambda values: values.agg(["count", "mean", "var"]),
        lambda values: {"N": len(values), "Mean": values.mean(), "SD": values.std(), "sum": pd.NA},
    ],
)
def test_aggregates_from_pandas_are_not_taken_for_units(summarise):
    arms = pd.Series([1.0, 4, 2, 6, 3]), pd.Series([5.0, 9, 7, 8])
    assert ab.means(*map(summarise, arms)).p_value == pytest.approx(ab.means(*arms).p_value)


def test_labelled_units_stay_units_and_doubtful_aggregates_are_refused():
    lettered = pd.Series([1.0, 4, 2], index=["l", "m", "n"])
    assert ab.means(lettered, lettered + 2).p_value == ab.means([1, 4, 2], [3, 6, 4]).p_value
    with pytest.raises(InputError, match="needs each unit's value"):
        ab.rank(lettered.describe(), lettered.describe())
    with pytest.raises(InputError, match="gives the count a second time"):
        ab.proportions(*[{"users": 90, "visitors": 99, "conversions": 5}] * 2)

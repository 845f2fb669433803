import numpy as np
import pytest
from scipy import integrate, stats

from alphainvest import InputError, ab


def look(size, z, **options):
    control = {"count": size // 2, "mean": 0, "variance": 1}
    treatment = control | {"mean": z * 2 / np.sqrt(size)}
    return ab.sequential(control, treatment, planned_size=10**8, **options)


@pytest.mark.parametrize("z", [-1.0, 0.5, 4.0])
@pytest.mark.parametrize("side", ["two-sided", "greater"])
def test_the_e_value_is_the_mixture_of_likelihood_ratios(z, side):
    prior = (stats.norm if side == "two-sided" else stats.halfnorm)(scale=np.sqrt(20 * 0.25))
    expected, _ = integrate.quad(
        lambda shift: np.exp(shift * z - shift**2 / 2) * prior.pdf(shift), -15, 15, points=[0]
    )
    found = look(25_000_000, z, alternative=side)
    assert found.e_value == pytest.approx(expected, rel=1e-4)
    assert found.as_released().p_value == pytest.approx(min(1, 2 / expected), rel=1e-4)


def test_only_the_planned_end_gets_the_fixed_test():
    at_plan, cut_short = look(10**8, 3.0), look(10**8 - 2, 3.0, final=True)
    assert at_plan.look.final
    assert at_plan.p_value == pytest.approx(2 * stats.norm.sf(3) / 0.75, rel=1e-5)
    assert at_plan.as_released().p_value == pytest.approx(4 * stats.norm.sf(3), rel=1e-5)
    assert cut_short.look.final
    assert cut_short.p_value == pytest.approx(2 * 4 * 3 * stats.norm.pdf(3), rel=1e-5)
    assert not look(10**8 - 2, 3.0).look.final


@pytest.mark.parametrize("size", [10**6, 5 * 10**7, 10**8])
@pytest.mark.parametrize("side", ["two-sided", "greater"])
def test_the_interval_just_touches_the_null_at_the_p_value(size, side):
    found = look(size, 4.5, alternative=side)
    assert found.interval(found.p_value)[0] == pytest.approx(0, abs=1e-4 * found.std_error)


def test_the_design_holds_what_must_not_change():
    assert look(100, 1).look.design == look(5000, -2).look.design
    assert look(100, 1).look.design != look(100, 1, margin=0.1).look.design
    assert look(100, 1).look.design != look(100, 1, alternative="less").look.design


def test_a_look_with_no_events_yet_waits_unless_it_is_the_last():
    arm = {"count": 50, "successes": 0}
    early, last = (ab.sequential(arm, arm, planned_size=n, name="buy") for n in (1000, 100))
    assert (early.p_value, early.invalid, early.look.final) == (1, None, False)
    assert "metric 'buy': the metric is constant" in last.invalid


def test_a_huge_effect_stays_finite():
    found = look(10**6, 500)
    assert np.isfinite([found.e_value, *found.interval(1e-9)]).all()


def test_final_needs_a_plan():
    with pytest.raises(InputError, match="planned_size"):
        ab.from_aggregates({"count": 9, "successes": 1}, {"count": 9, "successes": 2}, final=True)

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import dates
from matplotlib.figure import Figure

import alphainvest as ai
from alphainvest.offline.programme import Programme
from alphainvest.offline.timeline import distinct_dots, outline

DECIDED = ai.replay([0.0, 0.04, 0.5, 1.0], "paced")


def line(figure, number=0):
    return [list(values) for values in figure.axes[0].lines[number].get_data()]


def test_each_test_is_a_dot_of_its_kind_beside_its_level():
    figure = ai.plots.levels(DECIDED)
    dots = {kind.get_label(): kind.get_offsets() for kind in figure.axes[0].collections}
    assert dots["No win"].tolist() == [[3, 0.5], [4, 1.0]]
    assert dots["p ≤ 0.05, does not hold up"].tolist() == [[2, 0.04]]
    assert figure.axes[0].get_ylim()[1] < dots["Discovery"][0, 1] < DECIDED.level.min()
    assert line(figure) == [[1, 2, 3, 4], DECIDED.level.tolist()]


def test_wealth_follows_the_finish_times():
    days = pd.to_datetime(["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"])
    tests = {"p_value": [1e-9, 0.9], "started_at": days[:2], "finished_at": days[:1:-1]}
    decided = ai.replay(tests, "paced")
    expected = [dates.date2num(days[2:]).tolist(), decided.wealth[::-1].tolist()]
    assert line(ai.plots.wealth(decided)) == expected


def test_times_that_do_not_spread_the_tests_give_way_to_numbers():
    bulk = pd.to_datetime(["2024-01-01"] * 9 + ["2024-06-01"])
    decided = ai.replay({"p_value": [0.5] * 10, "started_at": bulk}, "paced")
    assert line(ai.plots.wealth(decided))[0] == list(range(1, 11))


def test_a_column_of_the_users_named_position_is_no_axis():
    tests = DECIDED.assign(position=[4, 5, 1, 4])
    assert line(ai.plots.wealth(tests)) == [[1, 2, 3, 4], DECIDED.wealth.tolist()]


def test_the_histogram_shows_bunching_under_the_usual_level():
    p = [0.001] * 500 + [0.045] * 30 + [0.05] * 10 + [0.055] * 2
    close = ai.plots.histogram(pd.DataFrame({"p_value": p})).axes[1]
    assert [bar.get_height() for bar in close.patches][:7] == [500, 0, 0, 0, 40, 2, 0]
    assert close.get_ylim()[1] <= 80


def test_discoveries_add_up_for_each_rule():
    figure = ai.plots.discoveries(DECIDED, {"paced": DECIDED, "_$all": [True] * 4})
    assert (line(figure, 0)[1], line(figure, 1)[1]) == ([1, 1, 1, 1], [1, 2, 3, 4])
    labels = [text.get_text().strip() for text in figure.axes[0].get_legend().get_texts()]
    assert labels == ["_$all: 4", "paced: 1"]


def test_rounded_p_values_fill_the_histogram_evenly():
    figure = ai.plots.histogram(pd.DataFrame({"p_value": np.arange(1, 101) / 100}))
    assert [bar.get_height() for bar in figure.axes[0].patches] == [5] * 20


def test_features_and_power_are_bars_of_their_values():
    bars = ai.plots.features({"noise": 0.1, "team": 0.9}).axes[0]
    assert [bar.get_width() for bar in bars.patches] == [0.9, 0.1]
    assert [label.get_text() for label in bars.get_yticklabels()] == ["team", "noise"]
    table = ai.simulate("paced", tests=50, runs=3)
    widths = [bar.get_width() for bar in ai.plots.power(table).axes[0].patches]
    assert widths == [*table.power, *table.fdr]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["levels", "wealth", "discoveries", "histogram", "features"])
def test_a_chart_of_no_tests_or_one_still_draws(name):
    for tests in (DECIDED[:0], DECIDED[:1]):
        assert getattr(ai.plots, name)(tests)._repr_png_().startswith(b"\x89PNG")


def test_a_chart_can_go_on_the_users_axes():
    ax = (figure := Figure()).add_subplot()
    assert ai.plots.wealth(DECIDED, ax=ax) is figure
    assert len(ax.lines) == 1


def test_undecided_tests_are_refused():
    with pytest.raises(ai.InputError, match="no column 'level'"):
        ai.plots.levels(Programme(tests=5).draw())


@given(st.integers(0, 99), st.integers(1, 5000))
def test_thinning_keeps_what_the_eye_would_see(seed, count):
    x, y = np.random.default_rng(seed).normal(size=(2, count))
    kept = outline(y, 50)
    assert {0, count - 1, y.argmin(), y.argmax()} <= set(kept)
    assert len(kept) <= 150
    dots = distinct_dots(x, y, 20, 20)
    near = (abs(x[:, None] - x[dots]) <= np.ptp(x) / 19) & (
        abs(y[:, None] - y[dots]) <= np.ptp(y) / 19
    )
    assert near.any(axis=1).all()
    assert len(dots) <= 400


def test_drawing_needs_no_pyplot():
    code = "import sys, alphainvest.plots; sys.exit('matplotlib.pyplot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

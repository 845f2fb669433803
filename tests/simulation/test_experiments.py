import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import alphainvest as ai
from alphainvest.cli.app import app


def test_a_drawn_table_holds_the_stated_truth():
    programme = ai.ExperimentProgramme(experiments=1500, arms=2, gains=0.2, harms=0.3, looks=2)
    looks, arms = programme.draw(1)
    assert len(arms) / 1500 == pytest.approx(2, abs=0.1)
    assert (arms["effect"] > 0).mean() == pytest.approx(0.2, abs=0.025)
    assert (arms["effect"] < 0).mean() == pytest.approx(0.3, abs=0.025)
    assert arms["z"][arms["effect"] == 0].std() == pytest.approx(1, abs=0.06)
    found = ai.ab.analyse(looks).table.groupby("id", sort=False).last()
    assert (found["effect"] / found["std_error"]).to_numpy() == pytest.approx(arms["z"])


def test_a_longer_history_begins_with_the_same_looks():
    programme = ai.ExperimentProgramme(experiments=20)
    short, long = programme.draw(3).looks, programme.draw(3, longest=3).looks
    assert len(long) == 3 * len(short)
    pd.testing.assert_frame_equal(short, short.merge(long))


def test_a_cancelled_experiment_has_no_look_at_its_plan():
    looks, arms = ai.ExperimentProgramme(experiments=200, cancelled=0.3).draw(0, longest=3)
    reached = (2 * looks["count"] >= looks["planned_size"]).groupby(looks["experiment"]).any()
    assert (~reached).mean() == pytest.approx(0.3, abs=0.1)
    assert (reached[arms["experiment"]].to_numpy() == (arms["lasts"] >= 1)).all()


def test_stopping_finds_more_real_wins_than_the_habit_on_less_traffic():
    table = ai.simulate(experiments=150, longest=3, win_worth=[5, 40], runs=2, jobs=1)
    thrifty, ours, habit = table.itertuples()
    assert (habit.rule, habit.traffic, habit.guarantee) == ("p < 0.05 at the plan", 1, "none")
    assert ours.power > habit.power
    assert thrifty.traffic < ours.traffic < 0.9
    assert ours.fdr < habit.fdr


def test_settings_come_from_a_teams_history():
    truth = ai.ExperimentProgramme(
        experiments=900, arms=2, gains=0.3, harms=0.05, effect=3.5, overlap=8, looks=3, context=1.2
    )
    past = ai.ab.analyse(truth.draw(5).looks, context=["team"])
    like = ai.ExperimentProgramme.like(past, cancelled=0.1)
    assert (like.experiments, like.looks, like.cancelled) == (900, 3, 0.1)
    for name in ("arms", "gains", "effect", "size_spread", "overlap", "context"):
        assert getattr(like, name) == pytest.approx(getattr(truth, name), rel=0.2), name


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"experiments": 10, "tests": 10}, "tests= does not apply"),
        ({"programme": ai.Programme(), "longest": 3}, "longest= does not apply"),
        ({"programme": "mine"}, "programme is 'mine'"),
        ({"gains": 0.7, "harms": 0.4}, "the most is 1"),
        ({"arms": 0.5}, "arms is 0.5"),
        ({"win_worth": [10, -1]}, "win_worth"),
        ({"longest": np.inf}, "longest"),
        ({"experiments": 10**5, "looks": 1000}, "the limit is"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ai.InputError, match=message):
        ai.simulate(runs=2, **settings)


def test_the_command_gives_what_python_gives(tmp_path):
    looks = ai.ExperimentProgramme(experiments=40, looks=3).draw().looks
    looks.to_csv(tmp_path / "past.csv", index=False)
    words = "--rules paced --experiments 15 --win-worth 5,50 --cancelled 0.2 --runs 2 --json"
    like = ["--like", str(tmp_path / "past.csv"), "--like-context", "team"]
    printed = json.loads(CliRunner().invoke(app, ["simulate", *words.split(), *like]).stdout)
    programme = ai.ExperimentProgramme.like(ai.ab.analyse(looks, context=["team"]))
    table = ai.simulate(
        "paced", programme=programme, experiments=15, win_worth=[5, 50], cancelled=0.2, runs=2
    )
    assert [row["traffic"] for row in printed["rules"]] == pytest.approx(table["traffic"])


def test_the_demo_prints_a_table_and_draws_its_picture(tmp_path, monkeypatch, capsys):
    demo = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "demo.py"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["demo", "--experiments", "8", "--runs", "2"])
    demo["main"]()
    printed = capsys.readouterr().out
    assert printed.startswith("SIMULATED DATA")
    assert "p < 0.05 at the plan" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["gains.png"]

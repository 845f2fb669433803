import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner

import alphainvest as ai
from alphainvest.cli.app import app
from alphainvest.experiments import decide

PROGRAMME = {"arms": 1, "gains": 0.3, "context": 2.5, "looks": 4, "overlap": 3}
"""Search wins most of its tests, and ads next to none."""
OPTIONS = {"longest": 2, "win_worth": 20}


def drawn(experiments, seed, longest=1):
    return ai.ExperimentProgramme(experiments=experiments, **PROGRAMME).draw(seed, longest).looks


def analysed(looks):
    return ai.ab.analyse(looks, context=["team"])


@pytest.fixture(scope="module")
def past():
    return analysed(drawn(300, 1))


def first_look(stream, name, team):
    """A new experiment's level, and its stop line at half its plan."""
    experiment = stream.experiment(name)
    experiment.start(["B"], planned_size=20_000, context={"team": team}, **OPTIONS)
    arm = {"count": 5000, "mean": 10.0, "variance": 1.0}
    verdict = experiment.look({"control": arm, "B": arm})
    return verdict.arms[0].level, experiment.path()[0].stop_z


def assert_has_learned(stream):
    (low_level, high_line), (high_level, low_line) = (
        first_look(stream, team, team) for team in ("ads", "search")
    )
    assert high_level > 2 * low_level  # the higher one may be at its cap
    assert low_line < high_line - 0.5
    stream.verify()


def test_a_stream_learns_levels_and_stop_lines_from_its_stopped_tests(storage):
    with ai.open_stream("site", storage) as stream:
        decide(analysed(drawn(130, 2, longest=2)), stream, **OPTIONS)
    with ai.open_stream("site", storage) as stream:
        assert_has_learned(stream)


def test_a_history_gives_a_head_start_and_is_kept_once(past, tmp_path):
    results = analysed(drawn(2, 3))
    with ai.open_stream("site", tmp_path / "a.db") as stream:
        decide(results, stream, history=past)
        events = stream.verify()
        decide(results, stream, history=past)
        assert stream.verify() == events
        stream.export(tmp_path / "site.jsonl")
    with ai.import_stream(tmp_path / "site.jsonl", tmp_path / "b.db") as stream:
        decide(analysed(drawn(70, 4).query("start_date > '1990-01-03'")), stream)
        assert_has_learned(stream)


def test_single_starts_fit_when_due_and_others_do_not_import_torch(tmp_path):
    with ai.open_stream("site", tmp_path / "a.db", rule="cautious") as stream:
        for number in range(11):
            experiment = stream.experiment(f"x{number}")
            experiment.start(["B"], planned_size=1000, context={"team": "ads"})
            arm = {"count": 500, "mean": 10.0, "variance": 1.0}
            experiment.look({"control": arm, "B": arm})
        assert stream.ledger.begin().tally.experiment_models == 1
        stream.experiment("open").start(["B"], planned_size=1000, win_worth=20)
    code = (
        "import sys, alphainvest as ai; arm = {'count': 200, 'mean': 1.0, 'variance': 1.0};"
        "ai.open_stream('site', sys.argv[1]).experiment('open').look({'control': arm, 'B': arm});"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.db"]) == b"False\n"


@pytest.mark.parametrize("prefix", ["", "renamed-"])
def test_a_history_may_not_hold_the_experiments_that_are_decided(prefix):
    looks = drawn(12, 6)
    own = analysed(looks.assign(experiment=prefix + looks["experiment"]))
    with pytest.raises(ai.InputError, match="is in the history too"):
        decide(analysed(looks), history=own)


def test_the_command_takes_a_history(past, tmp_path):
    drawn(300, 1).to_csv(tmp_path / "past.csv", index=False)
    drawn(6, 7).to_csv(tmp_path / "looks.csv", index=False)
    files = [
        tmp_path / "looks.csv",
        "--history",
        tmp_path / "past.csv",
        "--out",
        tmp_path / "o.csv",
    ]
    result = CliRunner().invoke(app, ["ab", *map(str, files), "--context", "team"])
    assert result.exit_code == 0, result.exception
    expected = decide(analysed(drawn(6, 7)), history=past)["level"]
    assert pd.read_csv(tmp_path / "o.csv")["level"].to_numpy() == pytest.approx(expected, rel=1e-3)
    assert expected.max() > 3 * expected.min()

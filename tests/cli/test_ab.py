import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from alphainvest import ab
from tests.ab.simulated import users
from tests.inputs.test_exports import GROWTHBOOK, STATSIG
from tests.shared import shared

EXAMPLES = Path(__file__).parents[2] / "examples"
WITH_A_MISMATCH = Path(__file__).parents[1] / "experiments" / "stored" / "arms.csv"
ARMS, LOOKS = EXAMPLES / "simulated_ab_arms.csv", EXAMPLES / "simulated_ab_looks.csv"


@pytest.fixture
def run(cli):
    def tests(*arguments):
        done = cli("ab", *arguments, "--rule", "paced", "--json")
        assert done.returncode == 0, done.stderr
        return pd.DataFrame(json.loads(done.stdout)["tests"])

    return tests


def test_a_table_for_people(cli):
    done = cli("ab", WITH_A_MISMATCH, "--split", "50:50", "--rule", "paced", "--out", "all.csv")
    assert (done.returncode, done.stderr[:38]) == (0, "problem: upsell: sample-ratio mismatch")
    assert "one-click: Ship treatment: treatment improves conversions (+18.8%)." in done.stdout
    assert len(pd.read_csv("all.csv")) == 8
    assert not Path("alphainvest.db").exists()


@pytest.mark.parametrize("file", [ARMS, LOOKS])
def test_a_second_run_changes_nothing(run, file):
    pd.testing.assert_frame_equal(run(file, "--stream", "s"), run(file, "--stream", "s"))


def test_peeking_says_which_guarantee_it_keeps(cli):
    assert "controls mFDR" in cli("ab", LOOKS, "--rule", "paced").stdout


def test_changed_results_are_a_conflict(run, cli):
    run(ARMS, "--stream", "s")
    pd.read_csv(ARMS).eval("conversions = conversions + 9").to_csv("later.csv", index=False)
    done = cli("ab", "later.csv", "--stream", "s")
    assert done.returncode == 3
    assert "one-click/conversions/treatment" in done.stderr


def test_options_for_unit_rows(run):
    data = users(np.random.default_rng(0), arms=("red", "blue"))
    data.rename(columns={"variant": "cell"}).to_csv("users.csv", index=False)
    found = run(
        *("users.csv", "--column", "arm=cell", "--control", "red", "--split", "red=1,blue=1"),
        *("--metrics", "revenue,orders/sessions", "--covariate", "revenue=before"),
        *("--guardrails", "orders", "--rank", "orders", "--alternative", "greater"),
        *("--margin", "-0.5"),
    )
    a, b = (data[data.variant == arm] for arm in ("red", "blue"))
    side = {"alternative": "greater", "margin": -0.5}
    expected = [
        ab.cuped((a.revenue, a.before), (b.revenue, b.before), **side),
        ab.ratio((a.orders, a.sessions), (b.orders, b.sessions), **side),
        ab.rank(a.orders, b.orders, alternative="less"),
    ]
    assert found.p_value.tolist() == pytest.approx([e.p_value for e in expected])


def test_nothing_is_stored_on_a_guess(cli):
    users(np.random.default_rng(0)).to_csv("users.csv", index=False)
    pd.read_csv(LOOKS).drop(columns="planned_size").to_csv("looks.csv", index=False)
    for file, wanted in (("users.csv", ["--metrics", "--name"]), ("looks.csv", ["--ended"])):
        done = cli("ab", file, "--stream", "s")
        assert done.returncode == 1
        assert all(option in done.stderr for option in wanted)
    assert not Path("alphainvest.db").exists()


def test_exports(run):
    Path("growthbook.csv").write_text(GROWTHBOOK)
    Path("statsig.csv").write_text(STATSIG)
    found = run("growthbook.csv", "--metrics", "clicks", "--guardrails", "revenue")
    assert found.status.tolist() == ["finished", "invalid", "guardrail", "guardrail"]
    found = run("statsig.csv", "--stream", "s", "--alpha", "0.2")
    assert (found.status[2], found.direction[1]) == ("running", "gain")


@pytest.mark.parametrize(
    ("name", "tests", "invalid"),
    [
        ("upworthy_packages.csv.gz", 3823, 0),
        ("asos_final.csv", 381, 0),
        ("asos_checkpoints.csv.gz", 396, 18),
    ],
)
def test_real_files_need_no_options(run, name, tests, invalid):
    found = run(shared(f"data/ab/{name}"))
    assert (len(found), found.reason.notna().sum()) == (tests, invalid)
    reached = found.p_value <= found.level
    assert (found.rejected == (reached & (found.role == "primary"))).all()
    assert found.rejected.any()


def test_a_list_may_be_given_an_item_at_a_time(cli, tmp_path):
    (tmp_path / "f.csv").write_text("arm,users,orders,signups\nA,900,40,90\nB,900,70,95\n")
    repeated = cli("ab", "f.csv", "--metrics", "orders", "--metrics", "signups")
    assert "tests: 2" in repeated.stdout
    assert repeated.stdout == cli("ab", "f.csv", "--metrics", "orders,signups").stdout

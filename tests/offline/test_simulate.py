import os
import socket
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest, norm

import alphainvest as ai
from alphainvest.offline import parallel
from alphainvest.offline.by import replay_by
from alphainvest.offline.programme import Programme
from alphainvest.rules import registry

SMALL = {"rules": ["lord++", "paced"], "tests": 200, "runs": 6, "overlap": 2}


def test_the_references_match_their_closed_forms():
    table = ai.simulate("paced", tests=300, share=0.2, effect=2.5, runs=200).set_index("rule")
    plain, offline = table.loc["no correction"], table.loc["offline BH"]
    power = norm.sf(norm.isf(0.025) - 2.5) + norm.sf(norm.isf(0.025) + 2.5)
    assert abs(plain.power - power) < 4 * plain.power_se
    assert plain.power_se == pytest.approx(np.sqrt(power * (1 - power) / 60 / 200), rel=0.2)
    assert abs(plain.mfdr - 0.04 / (0.04 + 0.2 * power)) < 4 * plain.mfdr_se
    assert abs(offline.fdr - 0.8 * 0.05) < 4 * offline.fdr_se < 0.015
    assert table.fdr["paced"] < 0.05 + 2 * table.fdr_se["paced"]


def test_with_no_real_effects_there_is_no_power_and_fdr_is_fwer():
    plain = ai.simulate("paced", tests=10, share=0, runs=200).iloc[1]
    assert np.isnan(plain.power)
    assert plain.fdr == plain.fwer == pytest.approx(1 - 0.95**10, abs=4 * plain.fwer_se)


def test_a_drawn_history_is_as_described():
    tests = Programme(tests=100_000, share=0.07, context=2, two_sided=False).draw()
    assert tests.truth.mean() == pytest.approx(0.07, abs=0.003)
    assert kstest(tests.p_value[~tests.truth], "uniform").pvalue > 0.001
    assert norm.isf(tests.p_value[tests.truth]).mean() == pytest.approx(2.8, abs=0.05)
    assert tests.promise[tests.truth].mean() > 1 > 20 * abs(tests.noise[tests.truth].mean())


def test_blocks_are_correlated_within_and_not_between():
    tests = Programme(tests=40_000, share=0, correlation=0.6, block=2, two_sided=False).draw()
    z = norm.isf(tests.p_value)
    assert np.corrcoef(z[::2], z[1::2])[0, 1] == pytest.approx(0.6, abs=0.02)
    assert np.corrcoef(z[2::2], z[1:-1:2])[0, 1] == pytest.approx(0, abs=0.03)
    assert tests.group[:5].tolist() == [0, 0, 1, 1, 2]


def test_ungrouped_correlation_breaks_saffron_and_the_table_claims_nothing():
    settings = {"share": 0.03, "correlation": 0.8, "runs": 60}
    hidden = ai.simulate(["saffron", "lond-dep", "e-lond"], grouped=False, **settings)
    assert hidden.guarantee[:3].tolist() == ["none", "FDR", "FDR"]
    assert hidden.mfdr[0] > 0.15
    declared = ai.simulate("saffron", **settings).iloc[0]
    assert declared.guarantee == "mFDR"
    assert declared.mfdr < 0.05 + 3 * declared.mfdr_se


def test_informative_context_helps_the_learner():
    table = ai.simulate(["contextual", "paced"], context=3, effect=2.5, tests=1500, runs=3, jobs=1)
    assert table.power[0] > 1.3 * table.power[1]


def test_a_refusing_rule_has_no_rates():
    row = ai.simulate("suplord", tests=20, overlap=2, runs=2).iloc[0]
    assert (row.guarantee, np.isnan(row.fdr), np.isnan(row.power)) == ("refused", True, True)


def test_every_rule_can_be_simulated():
    table = ai.simulate("all", tests=20, share=0.5, effect=20, runs=2, jobs=1)
    assert (table.power == 1).all()


def test_the_seed_settles_the_result():
    first, again, other = (ai.simulate(**SMALL, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_workers_give_the_same_result_even_for_a_users_own_rule(monkeypatch):
    monkeypatch.setattr(registry, "_RULES", dict(registry._RULES))

    @ai.rules.register
    class Halving(ai.rules.PlainRule):
        name = "halving"
        summary = "Spends half of what is left."

        def begin(self):
            return {"wealth": self.alpha}

        def start(self, state, position):
            state["wealth"] /= 2
            return state["wealth"]

        def finish(self, state, test):
            pass

        def promise(self, usage):
            return ai.Guarantee("FWER", "p-values are valid")

    settings = {"rules": ["halving", "paced"], "tests": 30, "share": 0.9, "runs": 4}
    alone = ai.simulate(**settings, jobs=1)
    assert alone.power[0] > 0
    pd.testing.assert_frame_equal(ai.simulate(**settings, jobs=2), alone)
    teams = {"team": ["a", "b"], "p_value": [0.02, 0.03]}
    assert replay_by(teams, "team", "halving", jobs=2).rejected.tolist() == [True, False]


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_only_long_work_goes_to_other_processes(monkeypatch):
    def where(seconds):
        time.sleep(seconds)
        return os.getpid()

    assert set(parallel.spread(where, [0] * 5)) == {os.getpid()}
    monkeypatch.setattr(parallel, "WORTH_WORKERS", 0.01)
    steps = []
    places = parallel.spread(where, [0.02] * 6, progress=lambda *step: steps.append(step))
    assert os.getpid() not in places[2:]
    assert steps == [(done, 6) for done in range(1, 7)]


def test_a_slow_start_sends_no_short_work_to_other_processes(monkeypatch):
    clock = [0.0]

    def where(seconds):
        clock[0] += seconds
        return os.getpid()

    monkeypatch.setattr(parallel, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    interpreted_then_loading = [0.1] * 4 + [0.5]
    places = parallel.spread(where, interpreted_then_loading + [0.002] * 1000)
    assert set(places) == {os.getpid()}


def test_a_dask_cluster_does_the_work_and_gives_the_same_result():
    distributed = pytest.importorskip("distributed")
    tests = Programme(tests=90, share=0.5).draw().assign(team=list("abc") * 30)
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        address = cluster.scheduler_address
        assert os.getpid() not in parallel.spread(lambda _: os.getpid(), [0, 1], dask=address)
        pd.testing.assert_frame_equal(ai.simulate(**SMALL, dask=address), ai.simulate(**SMALL))
        with distributed.Client(cluster) as client:
            there = replay_by(tests, "team", "paced", dask=client)
            pd.testing.assert_frame_equal(there, replay_by(tests, "team", "paced"))
            two = {"team": "a", "p_value": [0.5, 0.5]}
            with pytest.raises(ai.InputError, match=r"team 'a': .*horizon"):
                replay_by(two, "team", "saffron", horizon=1, dask=client)
            assert client.status == "running"


def test_a_scheduler_that_does_not_answer_is_named():
    dask = pytest.importorskip("dask")
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": 0.2}):
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(ai.InputError, match="no Dask scheduler answers"):
            ai.simulate(**SMALL, dask=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"share": 1.5}, "share is 1.5"),
        ({"effect": float("nan")}, "effect is nan"),
        ({"effect": 0}, "set share to 0"),
        ({"tests": 0}, "tests is 0"),
        ({"tests": 10**9}, "the limit is 10,000,000"),
        ({"runs": 1}, "runs is 1"),
        ({"context": ["team"]}, "context is"),
        ({"grouped": "no"}, "true or false"),
        ({"seed": -1}, "seed is -1"),
        ({"jobs": 0}, "jobs is 0"),
        ({"length": 5}, "option 'length'"),
    ],
)
def test_a_bad_description_is_named(settings, message):
    with pytest.raises(ai.InputError, match=message):
        ai.simulate("paced", **settings)


def test_whole_numbers_may_be_written_as_floats():
    floats = ai.simulate("saffron", tests=1e2, runs=2.0, horizon=1e3)
    assert floats.equals(ai.simulate("saffron", tests=100, runs=2, horizon=1000))

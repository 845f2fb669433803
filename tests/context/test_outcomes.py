import json
import subprocess
import sys

import numpy as np
import pytest

from alphainvest.context.outcomes import Outcome, OutcomeModel
from alphainvest.stopping import Prior

RATES = {"pricing": 0.4, "search": 0.15, "design": 0.03}


def outcomes(count, seed, stopped=False):
    """Only the team and the size matter. A stopped test ends at its first negative score."""
    random, found = np.random.default_rng(seed), []
    times = np.arange(1, 11) / 5
    for number in range(count):
        team, size = str(random.choice(list(RATES))), random.lognormal(10, 0.7)
        real = random.random() < RATES[team]
        shift = real * 3 * np.sqrt(size / np.exp(10)) * random.lognormal(0, 0.4)
        z = random.normal(shift / 5, np.sqrt(0.2), 10).cumsum() / np.sqrt(times)
        last = np.argmax((z < 0) | (z > 3) | (times == 2)) if stopped else 4
        context = {"team": team, "noise": random.normal(), "ticket": f"T-{number}"}
        found.append(Outcome(context, size, z[last], times[last]))
    return found


@pytest.fixture(scope="module")
def model():
    return OutcomeModel.fit(outcomes(2000, 0))


@pytest.mark.parametrize("stopped", [False, True])
def test_it_learns_how_often_each_kind_wins_and_by_how_much(stopped):
    model = OutcomeModel.fit(outcomes(2000, 1, stopped))
    for team, rate in RATES.items():
        prior = model.outlook({"team": team, "noise": 0.0}, np.exp(10)).prior
        assert prior.gain == pytest.approx(rate, abs=0.05)
    small, large = (model.outlook({"team": "pricing"}, np.exp(n)).prior for n in (9, 11))
    assert small.shift == pytest.approx(3 * np.exp(-0.5), rel=0.25)
    assert large.shift == pytest.approx(3 * np.exp(0.5), rel=0.25)
    assert small.cost < 1 < large.cost


def test_weights_follow_the_promise_and_average_one(model):
    new = outcomes(500, 2)
    weights = np.array([model.outlook(each.context, each.size, 3).weight for each in new])
    teams = np.array([each.context["team"] for each in new])
    assert weights.mean() == pytest.approx(1, abs=0.12)
    assert weights[teams == "pricing"].mean() > 4 * weights[teams == "design"].mean()


def test_noise_moves_little_and_ids_nothing(model):
    low, high = (model.outlook({"team": "search", "noise": x}, 20_000).weight for x in (-1.5, 1.5))
    assert low == pytest.approx(high, rel=0.4)
    assert "ticket" not in model.features.labels


def test_with_no_outcomes_every_test_gets_the_default():
    assert OutcomeModel.fit([]).outlook({"team": "pricing"}, 1000) == (Prior(), 1.0)


@pytest.mark.parametrize("z", [-1e9, 0.0, 40.0])
def test_odd_outcomes_give_a_usable_prior(z):
    contexts = [{}, {"a": 1e300}, {"a": "x"}, {"a": -1e300, "b": "y"}]
    odd = [
        Outcome(contexts[n % 4], [None, 4, 1e12][n % 3], z, [1e-6, 10][n % 2]) for n in range(60)
    ]
    prior, weight = OutcomeModel.fit(odd).outlook({"a": 5.0, "c": "new"}, 1e15, 10)
    assert np.isfinite([*prior, weight]).all()
    assert min(*prior, weight) > 0
    assert prior.gain + prior.harm < 1


def test_a_stored_model_gives_the_same_outlook_without_torch(model):
    code = (
        "import json, sys; from alphainvest.context.outcomes import OutcomeModel;"
        "model = OutcomeModel.load(json.load(sys.stdin));"
        "print(model.outlook({'team': 'search', 'noise': 0.3}, 9000), 'torch' in sys.modules)"
    )
    stored = json.dumps(model.store(), allow_nan=False)
    printed = subprocess.check_output([sys.executable, "-c", code], input=stored, text=True)
    assert printed.strip() == f"{model.outlook({'team': 'search', 'noise': 0.3}, 9000)} False"

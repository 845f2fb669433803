import numpy as np
import orjson
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import alphainvest as ai
from alphainvest.context import learner_for, schedule
from alphainvest.context.learning import Past
from alphainvest.context.table import Context
from alphainvest.rules.contextual import Contextual
from alphainvest.rules.cwlord import CwLord
from tests.context.streams import as_history, model_from, power, run, simulate, terms_for

RULE = Contextual()
BOTH = pytest.mark.parametrize("rule", [RULE, CwLord()], ids=lambda rule: rule.name)


def weights(frame, records, rule=RULE):
    return terms_for(rule, model_from(rule, frame), records)["weight"].to_numpy()


def test_context_finds_far_more_than_none_and_useless_columns_cost_little():
    frame = simulate(4000, 0, lambda x: np.where(x > 1.2, 0.5, 0.005), keys=51)
    useful = ai.replay(frame, context=["x0"])
    cluttered = ai.replay(frame, context=[f"x{j}" for j in range(51)])
    assert power(useful) > 1.4 * power(ai.replay(frame, "paced"))
    assert power(cluttered) > 0.93 * power(useful)
    first, second = list(cluttered.attrs["features"].items())[:2]
    assert first[0] == "x0"
    assert first[1] > 5 * second[1]


def test_only_the_order_of_a_key_s_numbers_matters():
    frame = simulate(300, 1)
    skewed = frame.assign(x0=np.exp(40 * frame["x0"]), x1=frame["x1"] * 1e-200)
    assert np.array_equal(run(RULE, frame)[0].level, run(RULE, skewed)[0].level)


def test_a_signed_distance_is_learned():
    frame = simulate(5000, 2, lambda x: np.where(abs(x) < 0.3, 0.5, 0.01))
    left, middle, right = weights(frame, [{"x0": -1.5}, {"x0": 0.0}, {"x0": 1.5}])
    assert middle > 10 * max(left, right)


@pytest.mark.parametrize("spell", [str, float])
def test_a_thousand_categories_are_learned_and_a_new_one_is_middling(spell):
    frame = simulate(20_000, 3, lambda x: np.where(np.arange(len(x)) % 1000 % 7 == 0, 0.6, 0.01))
    frame["team"] = [spell(i % 1000) for i in range(len(frame))]
    *known, new = weights(frame, [{"team": spell(i)} for i in range(1000)] + [{"team": "new"}])
    good = np.arange(1000) % 7 == 0
    assert np.median(np.compress(good, known)) > 3 * new
    assert np.median(np.compress(~good, known)) < new


def test_an_effect_that_only_a_pair_of_keys_shows_is_learned():
    side = np.random.default_rng(99).choice([-1, 1], 4000)
    frame = simulate(4000, 16, lambda x: np.where(x * side > 0.4, 0.4, 0.01))
    frame["side"] = np.where(side > 0, "right", "left")
    model = model_from(RULE, frame)
    records = [{"x0": x, "side": side} for x in (1.5, -1.5) for side in ("right", "left")]
    weight = terms_for(RULE, model, records)["weight"]
    assert min(weight[0], weight[3]) > 5 * max(weight[1], weight[2])
    assert set(list(model.features())[:2]) == {"x0", "side"}
    assert "side = 'right' together with x0 = 1.5 multiplied" in model.explain(1, records[0])[1]


def test_a_missing_value_can_be_what_matters():
    frame = simulate(3000, 4, lambda x: np.where(x > 1, 0.5, 0.01))
    frame["x0"] = frame["x1"].where(frame["x0"] < 1)
    absent, present = weights(frame, [{}, {"x0": 0.0}])
    assert absent > 10 * present


def test_a_key_that_first_appears_later_is_learned():
    frame = simulate(2000, 5)
    frame.loc[:999, "x0"] = np.nan
    weight = run(RULE, frame)[0].terms[-300:, 0]
    assert np.corrcoef(np.log(weight), frame["x0"][-300:])[0, 1] > 0.8


def test_a_key_whose_meaning_reverses_is_followed():
    frame = simulate(4000, 6, lambda x: 1 / (1 + np.exp(2.5 - 2 * x * np.linspace(1, -1, len(x)))))
    weight, x = np.log(run(RULE, frame)[0].terms[:, 0]), frame["x0"].to_numpy()
    assert np.corrcoef(weight[500:1000], x[500:1000])[0, 1] > 0.7
    assert np.corrcoef(weight[-500:], x[-500:])[0, 1] < -0.7


def test_labels_that_never_repeat_are_not_stored():
    frame = simulate(3000, 7).assign(note=[f"note {i}" for i in range(3000)])
    assert b"note 1" not in learner_for(RULE).initial(as_history(frame))


def test_a_history_makes_the_first_tests_sharp():
    frame, history = simulate(11, 8), simulate(3000, 9)
    sharp = ai.replay(frame, context=["x0"], history=history)
    assert sharp["level"][frame["x0"].idxmax()] > 5 * sharp["level"][frame["x0"].idxmin()]


def test_a_misleading_history_is_outgrown():
    history = simulate(500, 10)
    result = ai.replay(
        simulate(3000, 11), context=["x0"], history=history.assign(x0=-history["x0"])
    )
    assert np.corrcoef(np.log(result["level"][-500:]), result["x0"][-500:])[0, 1] > 0.7


def test_conservative_nulls_widen_the_window_and_end_it_early_only_if_allowed():
    frame = simulate(3000, 12, lambda x: 0.1)
    frame["p_value"] = frame["p_value"].where(frame["true"], frame["p_value"] ** 0.3)
    safe, bold = (
        terms_for(rule, model_from(rule, frame), [{}]).iloc[0]
        for rule in (RULE, Contextual(conservative_nulls=True))
    )
    assert safe["window_low"] < 0.25
    assert safe["window_high"] == 1
    assert bold["window_high"] < 1


@BOTH
def test_a_row_gets_the_same_bits_alone_and_in_a_batch(rule):
    frame = simulate(600, 13)
    frame["team"] = np.where(frame["true"], "a", np.where(frame["x1"] > 0, "a", "b"))
    records = [
        {"x0": 0.3, "team": "a"},
        {"x0": -2.0},
        {"team": "c"},
        {"x0": "text", "new": 1.0},
        {},
    ]
    model = model_from(rule, frame)
    alone = pd.concat([terms_for(rule, model, [each]) for each in records], ignore_index=True)
    assert alone.equals(terms_for(rule, model, records))
    assert alone["weight"].nunique() > 2


@BOTH
def test_label_order_unused_labels_and_empty_columns_change_nothing(rule):
    frame = simulate(400, 14)
    history = as_history(frame.assign(team=np.where(frame["x0"] > 0, "a", "b")))
    extra = Context.from_records([{"team": "z", "empty": 1.0}, {"team": "b"}, {"team": "a"}])
    padded = Context.concat([extra, history.context]).take(np.arange(3, 403))
    other = Past(history.position, history.p_value, history.terms, padded)
    assert learner_for(rule).initial(history) == learner_for(rule).initial(other)


values = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from(["", "a", "é"])
tests = st.tuples(
    st.floats(0, 1) | st.sampled_from([0.0, 1.0, np.nan]),
    st.dictionaries(st.sampled_from("abcdefg"), values),
)


@settings(max_examples=30)
@given(
    st.lists(tests, max_size=12),
    st.sampled_from([1, 40]),
    st.sampled_from([1e-9, 0.05, 0.99]),
    st.sampled_from([None, 1e-12, 1.0]),
    st.sampled_from([{}, {"conservative_nulls": True}, {"guarantee": "mfdr"}]),
)
def test_any_history_gives_terms_that_the_proof_allows(rows, repeats, alpha, max_level, options):
    rule, rows = Contextual(alpha=alpha, max_level=max_level, **options), rows * repeats
    records, p_value = [record for _, record in rows], np.array([p for p, _ in rows])
    history = Past(np.arange(1, len(rows) + 1), p_value, None, Context.from_records(records))
    learner = learner_for(rule)
    terms = terms_for(rule, learner.load(learner.initial(history)), [*records, {}])
    assert terms.eval("weight > 0 and 0 < cap <= window_low and window_high <= 1").all()
    assert terms.eval("0 < chance <= window_high - window_low").all()
    assert terms["cap"].max() <= rule.max_level
    assert rule.conservative_nulls or terms["window_high"].min() == 1


@pytest.mark.parametrize(("part", "value"), [("effects", [0.0]), ("table", [[1.0] * 6] * 161)])
def test_a_damaged_model_is_refused(part, value):
    learner = learner_for(RULE)
    with pytest.raises(ValueError, match="out of bounds"):
        learner.load(orjson.dumps({**orjson.loads(learner.initial(None)), part: value}))


@BOTH
def test_refits_are_in_order_and_read_boundedly_many_earlier_tests(rule):
    learner, served = learner_for(rule), 1
    for number in range(1, 60 if rule is RULE else 20):
        (cutoff, first), sample = learner.refit(number), learner.sample(number)
        assert served <= cutoff < first
        assert len(sample) <= schedule.SAMPLE
        assert np.all(np.diff(sample, prepend=0, append=cutoff) > 0)
        served = first
    assert served > 2 * schedule.SAMPLE


def test_the_model_explains_a_context_by_its_keys():
    model = model_from(RULE, simulate(3000, 15))
    high, low = (" ".join(model.explain(1, {"x0": x, "x1": 0.0})) for x in (2.0, -2.0))
    assert "From 3,000 earlier tests" in high
    assert "x0 = 2 multiplied the odds" in high
    assert "x0 = -2 divided the odds" in low

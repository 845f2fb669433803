"""Simulated streams, and a plain way to run a learning rule over one."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from alphainvest.context import learner_for
from alphainvest.context.learning import Past
from alphainvest.context.table import Context
from alphainvest.engine.decider import Decider, EventBatch, past_in_batch
from tests.rules.driving import events_for, make_tests


def simulate(count, seed, chance=lambda x: expit(2 * x - 2.5), keys=2):
    """One-sided z-tests with effects of 3, whose chance depends on the column x0."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, keys))).add_prefix("x")
    frame["true"] = random.random(count) < chance(frame["x0"].to_numpy())
    frame["p_value"] = ndtr(-random.normal(size=count) - 3 * frame["true"])
    return frame


def context_of(frame):
    records = frame.drop(columns=["true", "p_value"]).to_dict("records")
    return Context.from_records([{k: v for k, v in row.items() if v == v} for row in records])


def as_history(frame):
    count = len(frame)
    p_value = frame["p_value"].to_numpy()
    return Past(np.arange(1, count + 1), p_value, np.empty((count, 0)), context_of(frame))


def model_from(rule, frame):
    """The model that a rule starts with, given the frame as its history."""
    learner = learner_for(rule)
    return learner.load(learner.initial(as_history(frame)))


def terms_for(rule, model, records):
    """A frame of the terms that a model gives to some contexts."""
    terms = np.tile(list(rule.terms.values()), (len(records), 1))
    model.fill(np.arange(1, len(records) + 1), Context.from_records(records), terms)
    return pd.DataFrame(terms, columns=list(rule.terms))


class _Models:
    """Unlike the engine, this lets a failed fit fail the test."""

    def __init__(self, learner):
        self.learner, self.stored = learner, [learner.initial(None)]

    def get(self, number, batch):
        if number == len(self.stored):
            past = past_in_batch(self.learner, number, batch)
            self.stored.append(self.learner.fit(number, self.stored[-1], past, None))
        return self.learner.load(self.stored[number])


def run(rule, frame, release=None, abandoned=(), **terms):
    """The tests with their levels and terms, and every stored model."""
    p_value = frame["p_value"].to_numpy().copy()
    p_value[list(abandoned)] = np.nan
    release = np.arange(1, len(frame) + 1) if release is None else release
    tests, decider = make_tests(rule, p_value, **terms), Decider(rule)
    models = _Models(decider.learner)
    batch = EventBatch(events_for(release, abandoned), tests, context_of(frame))
    decider.run(rule.initial_state(), batch, models)
    return tests, models.stored


def power(result):
    return (result["rejected"] & result["true"]).sum() / result["true"].sum()

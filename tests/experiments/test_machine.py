"""Any order of an experiment's life keeps the ledger, the verdicts and the wealth in step."""

import itertools

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import alphainvest as ai
from tests.experiments.simulated import arms

NAMES = st.sampled_from(["x", "y"])
ARMS = st.sampled_from([None, "B"])
RATES = st.sampled_from([0.06, 0.1, 0.104, 0.14])
NUMBERS = itertools.count()
FINAL = {"no win", "stopped", "harm", "vetoed", "abandoned", "cancelled", "retracted"}


class Life(RuleBasedStateMachine):
    def __init__(self, storage):
        super().__init__()
        self.stream = ai.open_stream(f"s{next(NUMBERS)}", storage, "paced", create=True)
        self.counts = {"x": 0, "y": 0}
        self.outcomes = {}
        self.verdicts = {}

    def call(self, name, verb, *arguments, **options):
        """A refusal changes nothing, and what is sent again gets the same answer."""
        method = getattr(self.stream.experiment(name), verb)
        before = self.head()
        try:
            verdict = method(*arguments, **options)
        except (ai.ConflictError, ai.NotFoundError, ai.InputError):
            assert self.head() == before
            return
        after = self.head()
        assert method(*arguments, **options) == verdict
        assert self.head() == after
        self.verdicts[name] = verdict

    def head(self):
        return self.stream.ledger.begin().snapshot.head

    def totals(self, name, gain, guardrail):
        count = self.counts[name]
        added = {"late control": arms(count // 2)["control"], "C": arms(count // 2, C=gain)["C"]}
        has_added = name in self.verdicts and len(self.verdicts[name].arms) > 1
        return {
            metric: arms(count, B=rate) | (added if has_added else {})
            for metric, rate in (("orders", gain), ("clicks", gain), ("paid", guardrail))
        }

    @rule(name=NAMES, size=st.sampled_from([None, 30_000]), worth=st.sampled_from([None, 20]))
    def start(self, name, size, worth):
        design = {"metric": "orders", "other_metrics": ["clicks"], "guardrails": ["paid"]}
        self.call(name, "start", ["B"], planned_size=size, win_worth=worth, **design)

    @rule(name=NAMES, gain=RATES, guardrail=RATES, more=st.sampled_from([-1000, 4000, 4000]))
    def look(self, name, gain, guardrail, more):
        self.counts[name] = max(self.counts[name] + more, 1000)
        self.call(name, "look", self.totals(name, gain, guardrail))

    @rule(name=NAMES, gain=RATES)
    def restate(self, name, gain):
        self.counts[name] = max(self.counts[name] - 500, 500)
        self.call(name, "restate", "bots", self.totals(name, gain, 0.1))

    @rule(name=NAMES, verb=st.sampled_from(["cancel", "abandon", "retract"]), arm=ARMS)
    def give_up(self, name, verb, arm):
        self.call(name, verb, "a reason", arm=arm)

    @rule(name=NAMES)
    def restart(self, name):
        self.counts[name] = 0
        self.call(name, "restart", "a reason")

    @rule(name=NAMES)
    def add_arm(self, name):
        self.call(name, "add_arm", "C", control="late control")

    @invariant()
    def verdicts_are_stored(self):
        listed = ai.experiments.page(self.stream).experiments
        assert {each.experiment: each for each in listed} == self.verdicts

    @invariant()
    def the_ledger_has_just_the_wins_and_the_running_arms(self):
        results = [arm for verdict in self.verdicts.values() for arm in verdict.arms]
        status = self.stream.status()
        assert status.discoveries == sum(arm.outcome == "win" for arm in results)
        assert status.running == sum(arm.outcome == "running" for arm in results if arm.level)
        assert status.wealth <= status.alpha * (1 + status.discoveries) + 1e-12

    @invariant()
    def an_end_never_becomes_a_win(self):
        for verdict in self.verdicts.values():
            breached = {each.arm for each in verdict.guardrails if each.outcome == "breached"}
            for arm in verdict.arms:
                if self.outcomes.get(arm.id) in FINAL:
                    assert arm.outcome in (self.outcomes[arm.id], "retracted")
                assert not (arm.outcome == "win" and arm.arm in breached)
                self.outcomes[arm.id] = arm.outcome

    def teardown(self):
        self.stream.verify()
        self.stream.close()


def test_the_life_cycle(storage):
    steps = settings(max_examples=20, stateful_step_count=25, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Life(storage), settings=steps)

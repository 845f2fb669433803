"""The learners: encoding, models and pricing. The only place that imports torch."""

from alphainvest.context.learning import Learner
from alphainvest.rules import Rule


def learner_for(rule: Rule) -> Learner | None:
    """The learner of a rule; None for a rule that does not learn."""
    from alphainvest.rules.contextual import Learning

    if isinstance(rule, Learning):
        from alphainvest.context.learner import ContextualLearner

        return ContextualLearner(rule)
    from alphainvest.rules.cwlord import CwLord

    if isinstance(rule, CwLord):
        from alphainvest.context.network import NetworkLearner

        return NetworkLearner(rule)
    return None

"""Where the accounts of `paced`, `contextual` and `cautious` keep their numbers. It is format."""

LEARNED_TERMS = {
    "weight": 1.0,
    "cap": 0.0,
    "chance": 0.5,
    "window_low": 0.5,
    "window_high": 1.0,
    "usual_level": 0.0,
}
"""The terms that a model writes. A rule that learns has `SHARED_TERMS` after them."""
WEIGHT, CAP, CHANCE, LOW, HIGH, USUAL, SHARED = range(7)

SHARED_TERMS = {
    "together": 1.0,
    "prior_weight": 1.0,
    "learned_weight": 0.0,
    "no_refund": 0.0,
    "reward": 0.0,
}
"""Version 1 has only the first. So a `reward` of 0 marks a test that started under it."""
TOGETHER, PRIOR_WEIGHT, LEARNED_WEIGHT, NO_REFUND, REWARD = range(5)

AFTER_DEPENDENT = SHARED + len(SHARED_TERMS)
"""A term of `contextual`: 1 if the rule knew at the test's start that it had only mFDR."""

WEALTH, DISCOVERIES, OPEN, DEPENDENT, GROUPED, TOP_ALPHA, OLD_REWARD = range(7)
"""The state. DEPENDENT is 1 once the rule has seen a use that leaves only mFDR, and GROUPED once
that was a group. TOP_ALPHA is the highest alpha so far, and OLD_REWARD is what a test that started
under version 1 earns."""

"""Linear and logistic regression, for a model that was fixed before the data were seen."""

from alphainvest.regression.binary import LogisticFit, logistic
from alphainvest.regression.diagnostics import Diagnostics
from alphainvest.regression.fit import Fit
from alphainvest.regression.inputs import Design, design
from alphainvest.regression.linear import LinearFit, ols
from alphainvest.regression.pruning import prune

__all__ = [
    "Design",
    "Diagnostics",
    "Fit",
    "LinearFit",
    "LogisticFit",
    "design",
    "logistic",
    "ols",
    "prune",
]

"""P-values and intervals that stay valid when the data also choose the model."""

from alphainvest.regression.fit import Fit
from alphainvest.selection.aic import aic_bootstrap
from alphainvest.selection.comparison import METHODS, Comparison, compare
from alphainvest.selection.conditional import forward_stop, polyhedral, stepwise
from alphainvest.selection.multisplit import multi_split
from alphainvest.selection.projection import debiased_lasso, ridge_projection
from alphainvest.selection.resampling import residual_bootstrap
from alphainvest.selection.simultaneous import posi, posi_constant, scheffe
from alphainvest.selection.splitting import naive, split
from alphainvest.selection.streamwise.result import StreamingFit
from alphainvest.selection.streamwise.run import streaming
from alphainvest.selection.streamwise.wide import WideFile

__all__ = [
    "METHODS",
    "Comparison",
    "Fit",
    "StreamingFit",
    "WideFile",
    "aic_bootstrap",
    "compare",
    "debiased_lasso",
    "forward_stop",
    "multi_split",
    "naive",
    "polyhedral",
    "posi",
    "posi_constant",
    "residual_bootstrap",
    "ridge_projection",
    "scheffe",
    "split",
    "stepwise",
    "streaming",
]

"""The numbers and array layouts that the compiled steps share with their callers."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LARGEST_Z = 37.0
"""Scores are cut off here, just before their p-values become too small for a float."""

GO_ON, WIN, STOP, END = range(4)
"""A look's outcomes. STOP: going on is not worth the traffic. END: it ended without a win."""

# The rows of a table of looks: what the steps read, then what they write. SHARE is of the way to
# the end, and DUE_SHARE of the level.
Z, LOG_SIZE, LOG_VARIANCE, LOG_DAY, SHARE, DUE_SHARE, ROLE, STOP_Z = range(8)
OUTCOME, P_VALUE, WIN_Z, COUNTED, WIN_CHANCE, MORE = range(8, 14)
ROWS = 14

# A look's role. A DUE look counts only if enough has changed since the last that did.
EARLY, DUE, NEAR_END, AT_END = range(4)

# What a test carries from look to look. It is stored, so its layout is format.
NODES = 48
MODELS = 3
LAST_SIZE, LAST_VARIANCE, LAST_DAY, LOW, HIGH, SPENT = range(6)
SURVIVAL = SPENT + MODELS
CARRIED = SURVIVAL + MODELS * NODES

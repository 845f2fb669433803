"""`streaming`: the public call."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from alphainvest.errors import InputError, refuse_misspelt_keywords
from alphainvest.inputs.guards import Trust, check_trust
from alphainvest.inputs.table import check_tests
from alphainvest.records import Progress
from alphainvest.regression.encoding import Floats
from alphainvest.regression.settings import check_destination, require_choice, require_flag
from alphainvest.selection.problem import Family
from alphainvest.selection.streamwise import accounts
from alphainvest.selection.streamwise.candidates import Block, read_candidates
from alphainvest.selection.streamwise.result import Finish, StreamingFit
from alphainvest.selection.streamwise.sweep import Sweep
from alphainvest.wording import argument

if TYPE_CHECKING:
    from alphainvest.stream import Stream

_FEWEST_TO_JUDGE_ORDER = 50


def streaming(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    family: Family = "gaussian",
    context: Any = None,
    products: bool = False,
    prune: bool = True,
    errors: Literal["robust", "classical"] = "robust",
    rule: str | None = None,
    alpha: float | None = None,
    seed: int | None = None,
    stream: "str | Stream | None" = None,
    storage: Any = None,
    run: str | None = None,
    trust: Trust = (),
    progress: Progress | None = None,
    **options: Any,
) -> StreamingFit:
    """Test each candidate once against the model so far, and let a rule decide if it enters.

    This is alpha-investing as Foster and Stine (2008) used it. A candidate's null is that it adds
    nothing to the model at its turn. The FDR among the terms that enter is at most `alpha` if each
    null p-value is valid given the earlier tests. That is exact for a linear model in which the
    null candidates are independent Gaussian noise, whatever y is, and approximate otherwise.

    Args:
        X: The candidates, in an order that was not chosen by looking at y. An array, a frame or a
            formula; a file's path or a `WideFile`; or a generator of columns, of blocks of
            columns, of (name, values) or of (name, values, context).
        y: The response, or its name.
        data: The frame that a formula refers to.
        family: "binomial" for a yes or no, with effects on the log odds.
        context: Facts about the candidates that do not come from y, for the rule to learn from. A
            frame that is indexed by their names or has a row for each; or a label for each.
        products: Whether each term that enters brings more candidates: its product with itself
            and with every term before it.
        prune: Whether, at the end, to drop the terms that later ones made needless, and to give a
            term's place to a correlated candidate that fits better.
        errors: "robust" allows for outliers and unequal variances. "classical" is the t test,
            which has more power with few rows, but needs Gaussian noise or Gaussian candidates.
        rule: By default `cautious`.
        alpha: The error target; by default 0.05.
        seed: The rule's.
        stream: A stream or its name, to decide and keep the run. Repeating the call resumes it.
        storage: The database of a stream that is given by name, as in `open_stream`.
        run: In the stream, a candidate's id is "run/name". By default the response's name.
        trust: The guards to overrule: "order", "context", both in a list, or True for all.
        progress: Called with the candidates done and their number, if that is known.
        options: The rule's own. Its `horizon` is the number of candidates, if that is known.

    >>> rng = np.random.default_rng(0)  # simulated
    >>> X = rng.normal(size=(200, 1000))
    >>> y = X[:, 10] - X[:, 700] + rng.normal(size=200)
    >>> streaming(X, y, rule="paced").terms
    ['x11', 'x701']
    """
    refuse_misspelt_keywords(streaming, options)
    require_choice("errors", errors, ("robust", "classical"))
    require_flag("products", products)
    require_flag("prune", prune)
    given = {"rule": rule, "alpha": alpha, "seed": seed}
    settings = options | {name: value for name, value in given.items() if value is not None}
    check_destination(stream, storage, settings)
    if stream is None and run is not None:
        raise InputError(f"a run has a name only in a stream; give {argument('stream')} too")
    trusted = check_trust(trust)
    candidates = read_candidates(X, y, data, family, context)
    count = candidates.count
    if_new = accounts.with_defaults(settings, count, products)
    finish = Finish(candidates, family == "binomial", errors)
    model = finish.model([])
    with ExitStack() as opened:
        if isinstance(stream, str):
            stream = opened.enter_context(accounts.open_named(stream, storage, settings, if_new))
        account: accounts.Account
        if stream is None:
            account = accounts.InMemory(**if_new)
        else:
            account = accounts.Stored(stream, run or candidates.model.response)
        sweep = Sweep(model, account, products, candidates.model.terms)
        done = 0
        for block in candidates.blocks:
            if not done:
                _guard(block, model.p_values(block.values), trusted)
            sweep.take(block)
            done += len(block.names)
            if progress and count:
                progress(min(done, count), count)
        if not done:
            raise InputError("there is no candidate; a generator can be used only once")
        return finish.result(sweep, account.summary(), prune)


def _guard(block: Block, p_values: Floats, trusted: set[str]) -> None:
    """Refuse an order or a context that plainly comes from y, judging by the first block.

    Likely features may well come first, so only an order that is sorted throughout is refused.
    """
    if any(block.facts):
        tests = pd.DataFrame({"p_value": p_values})
        check_tests(tests, pd.DataFrame(list(block.facts)), trust=[*trusted, "order"])
    if "order" in trusted or len(np.unique(p_values)) < _FEWEST_TO_JUDGE_ORDER:
        return
    ranks = pd.Series(p_values).rank()
    if np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] > 0.9:
        raise InputError(
            "the candidates are sorted by their correlation with the response, which voids the "
            "guarantee. Give them all, in their own order; or, if this order was known before "
            f"the data, say so with {argument('trust', 'order')}"
        )

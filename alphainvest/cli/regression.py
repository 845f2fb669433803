"""`alphainvest regress` and `alphainvest select`: from a table to tests of its columns."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, cast

from alphainvest.cli import fits, output, reading
from alphainvest.cli.options import (
    Alpha,
    Json,
    RuleName,
    RuleOptions,
    Seed,
    Storage,
    parse_pairs,
    rule_settings,
    split_names,
)
from alphainvest.cli.parsing import Argument, Commands, Option
from alphainvest.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from alphainvest.regression import Design
    from alphainvest.selection import StreamingFit

commands = Commands()


Model = Annotated[
    str,
    Argument("A formula, as in 'y ~ a + log(b)'; or y alone, for all the others.", "MODEL"),
]
Exclude = Annotated[str | None, Option("Columns to leave out, such as identifiers.", "A,B")]
Missing = Annotated[str, Option("What to do with a row that has a missing value.", "drop|error")]
Logistic = Annotated[bool, Option("Model the log odds of a yes or no.", flags="--logistic")]
Level = Annotated[float, Option("Intervals cover 1 minus this.")]
Plot = Annotated[str | None, Option("Draw the intervals, as .png, .svg or .pdf.", "FILE")]
PlotScale = Annotated[
    str, Option("What the axis of --plot measures.", "sd|unit|standardised|percent")
]
MaxVif = Annotated[float | None, Option("First drop terms until no VIF is above this.", "N")]
Correct = Annotated[
    str | None, Option("Correct the p-values for the number of terms.", "holm|bh|by")
]
Stream = Annotated[str | None, Option("Decide the terms in this stream, as one group.", "NAME")]
Group = Annotated[str | None, Option("The group's name in the stream.  [default: MODEL]", "ID")]
Context = Annotated[
    list[str] | None, Option("A fact about the group, for the stream. Repeatable.", "NAME=VALUE")
]


@commands.command()
def regress(
    file: reading.File,
    model: Model,
    options: reading.TableOptions,
    logistic: Logistic = False,
    errors: Annotated[str | None, Option("[default: robust]", "robust|HC3|classical")] = None,
    cluster: Annotated[str | None, Option("Marks rows that may be dependent.", "COLUMN")] = None,
    joint: Annotated[
        list[str] | None, Option("Test that all these terms are 0. Repeat for more.", "A,B")
    ] = None,
    exclude: Exclude = None,
    missing: Missing = "drop",
    max_vif: MaxVif = None,
    correct: Correct = None,
    level: Level = 0.05,
    plot: Plot = None,
    plot_scale: PlotScale = "sd",
    residual_plot: Annotated[str | None, Option("Draw the residuals.", "FILE")] = None,
    out: reading.Out = None,
    stream: Stream = None,
    group: Group = None,
    context: Context = None,
    storage: Storage = None,
    rule: RuleName = None,
    alpha: Alpha = None,
    option: RuleOptions = None,
    json: Json = False,
) -> None:
    """Fit a linear or logistic model, test its terms and check its assumptions.

    The p-values hold only if you chose the model before seeing the data; if not, use `select`.
    """
    from alphainvest import regression
    from alphainvest.regression.settings import call_with
    from alphainvest.tables import find_column

    reading.check_out(out, file, json)
    fits.check_plots(plot, residual_plot)
    rule_given = rule_settings(rule, alpha, None, option)
    destination = fits.Destination(stream, storage, group, parse_pairs(context), rule_given)
    destination.require_named()
    frame = fits.read_frame(file, model, options, exclude)
    settings: dict[str, Any] = {}
    if errors:
        settings["errors"] = errors.replace("hc3", "HC3")
    if cluster:
        column = find_column(frame, cluster)
        settings["cluster"] = frame[column] if fits.is_formula(model, frame) else frame.pop(column)
    data = fits.design_of(frame, model, missing, max_vif)
    fit: Any = call_with(regression.logistic if logistic else regression.ols, data, settings)
    test = fit.wald_test if logistic else fit.f_test
    tests = {terms: test(split_names(terms)).p_value for terms in joint or []}
    checks = None if fit.flaw else fit.diagnostics()
    shown = fits.corrected(fit, correct)
    table = shown.table_at(level)
    fits.draw(plot, lambda: shown.plot(level, cast(Any, plot_scale)))
    fits.draw(residual_plot, fit.plot_residuals)
    table = fits.written(destination.decide(shown, table, model), out)
    if json:
        found = checks and {
            "checks": checks.table.reset_index(),
            "vif": checks.vif.to_dict(),
            "warnings": checks.warnings,
        }
        more = {"statistics": fit.statistics, "joint_tests": tests, "diagnostics": found}
        return output.print_json(fits.record(shown, table) | more)
    fits.print_fit(shown, table)
    output.print_text(*(f"Joint test of {terms}: p = {p:.4g}" for terms, p in tests.items()))
    if checks:
        print()
        output.print_frame(checks.table.reset_index())
        output.print_text(*checks.warnings)
    return None


@commands.command()
def select(
    file: reading.File,
    model: Model,
    options: reading.TableOptions,
    method: Annotated[
        str | None,
        Option(
            "split, multi-split, debiased-lasso, ridge-projection, residual-bootstrap, posi, "
            "scheffe, polyhedral, stepwise, aic-bootstrap or naive; or streaming, for more columns "
            "than can be fitted.  [default: all that apply, but not streaming]",
            "A,B",
        ),
    ] = None,
    penalty: Annotated[float | None, Option("As scikit-learn's Lasso alpha.")] = None,
    sigma: Annotated[float | None, Option("The noise's standard deviation.")] = None,
    selector: Annotated[
        str | None,
        Option(
            "For splits and PoSI: lasso, elastic-net, forward, backward, aic, bic or cp.", "NAME"
        ),
    ] = None,
    steps: Annotated[int | None, Option("How many steps forward selection takes.", "N")] = None,
    logistic: Logistic = False,
    setting: Annotated[
        list[str] | None, Option("Another setting of the method.", "NAME=VALUE", flags="--set")
    ] = None,
    facts: Annotated[
        str | None,
        Option("For streaming: the candidates' names, then columns of their context.", "FILE"),
    ] = None,
    trust: Annotated[
        list[str] | None, Option("For streaming: overrule these guards.", "order,context")
    ] = None,
    seed: Seed = None,
    exclude: Exclude = None,
    missing: Missing = "drop",
    max_vif: MaxVif = None,
    correct: Correct = None,
    level: Level = 0.05,
    plot: Plot = None,
    plot_scale: PlotScale = "sd",
    out: reading.Out = None,
    stream: Stream = None,
    group: Group = None,
    context: Context = None,
    storage: Storage = None,
    rule: RuleName = None,
    alpha: Alpha = None,
    option: RuleOptions = None,
    json: Json = False,
) -> None:
    """Let the data choose among the columns, with p-values that allow for the choice."""
    from alphainvest import selection
    from alphainvest.regression.settings import require_share
    from alphainvest.selection.comparison import run_methods
    from alphainvest.selection.streamwise.wide import too_wide

    reading.check_out(out, file, json)
    fits.check_plots(plot)
    names = [_identifier(name) for name in split_names(method) if name != "all"]
    given = {
        "penalty": penalty,
        "sigma": sigma,
        "selector": selector and _identifier(selector),
        "steps": steps,
        "seed": seed,
        "family": "binomial" if logistic else None,
        "context": facts and _read_facts(facts),
        "trust": split_names(trust) or None,
    }
    settings = {name: value for name, value in given.items() if value is not None}
    settings |= {name.replace("-", "_"): value for name, value in parse_pairs(setting).items()}
    rule_given = rule_settings(rule, alpha, None, option)
    destination = fits.Destination(stream, storage, group, parse_pairs(context), rule_given)

    def read() -> "Design":
        frame = fits.read_frame(file, model, options, exclude)
        return fits.design_of(frame, model, missing, max_vif)

    result: selection.Fit | selection.Comparison
    more: dict[str, Any] = {}
    if names == ["streaming"]:
        if destination.facts or correct:
            raise InputError("streaming takes no --correct, and its context from --facts")
        # Its decisions are stored as it runs, so a bad flag must not wait until after it.
        require_share("level", level)
        wide = too_wide(file, options.separator) and not max_vif
        X = selection.WideFile(file, split_names(exclude), options.separator) if wide else read()
        result = _streaming(X, model, settings, destination)
        more = {name: getattr(result, name) for name in ("intercept", "guarantee", "features")}
        destination = replace(destination, name=None)
    else:
        destination.require_named()
        if logistic and not names:
            names = ["polyhedral"]
        if len(names) != 1 and (stream or correct):
            flag = "--stream" if stream else "--correct"
            raise InputError(f"{flag} needs one --method, chosen before you see any result")
        with output.progress_bar("selecting") as progress:
            result = run_methods(names, read(), settings, progress)
    if isinstance(result, selection.Fit):
        result = fits.corrected(result, correct)
    table = result.table_at(level)
    fits.draw(plot, lambda: result.plot(level, cast(Any, plot_scale)))
    if isinstance(result, selection.Comparison):
        fits.show_comparison(result, fits.written(table, out), level, json)
        return
    table = fits.written(destination.decide(result, table, model), out)
    if json:
        output.print_json(fits.record(result, table) | more)
    else:
        fits.print_fit(result, table)


def _identifier(name: str) -> str:
    return name.lower().replace("-", "_")


def _read_facts(file: str) -> "pd.DataFrame":
    from alphainvest.tables import read_table

    facts = read_table(file)
    names = facts.pop(facts.columns[0])
    return facts.set_axis(names.astype(str))


def _streaming(
    X: Any, response: str, settings: dict[str, Any], destination: fits.Destination
) -> "StreamingFit":
    from alphainvest.selection import streaming

    place: dict[str, Any] = {"X": X, "y": response}
    place |= {"stream": destination.name, "run": destination.group}
    if destination.name:
        place["storage"] = destination.storage
    with output.progress_bar("selecting") as progress:
        place["progress"] = progress
        arguments = destination.settings | settings | place
        return streaming(**arguments)

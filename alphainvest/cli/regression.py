"""`alphainvest regress` and `alphainvest select`: from a table to tests of its columns."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from alphainvest.cli import output, reading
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
from alphainvest.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from alphainvest.regression import Design, Fit
    from alphainvest.selection import Comparison

commands = typer.Typer()

_MOST_ROWS = 60


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A formula, as in 'y ~ a + log(b)'; or y alone, for all the others."
    ),
]
Exclude = Annotated[str | None, _option("A,B", "Columns to leave out, such as identifiers.")]
Missing = Annotated[str, _option("drop|error", "What to do with a row that has a missing value.")]
Logistic = Annotated[bool, typer.Option("--logistic", help="Model the log odds of a yes or no.")]
Level = Annotated[float, typer.Option(help="Intervals cover 1 minus this.")]
Plot = Annotated[str | None, _option("FILE", "Draw the intervals, as .png, .svg or .pdf.")]
Stream = Annotated[str | None, _option("NAME", "Decide the terms in this stream, as one group.")]
Group = Annotated[str | None, _option("ID", "The group's name in the stream.  [default: MODEL]")]
Context = Annotated[
    list[str] | None, _option("NAME=VALUE", "A fact about the group, for the stream. Repeatable.")
]


@commands.command()
@reading.with_file_options
def regress(
    file: reading.File,
    model: Model,
    options: reading.TableOptions,
    logistic: Logistic = False,
    errors: Annotated[str | None, _option("robust|HC3|classical", "[default: robust]")] = None,
    joint: Annotated[
        list[str] | None, _option("A,B", "Test that all these terms are 0. Repeat for more.")
    ] = None,
    exclude: Exclude = None,
    missing: Missing = "drop",
    level: Level = 0.05,
    plot: Plot = None,
    residual_plot: Annotated[str | None, _option("FILE", "Draw the residuals.")] = None,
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

    reading.check_out(out, file, json)
    _check_plots(plot, residual_plot)
    decide = _decider(stream, group, model, context, storage, rule, alpha, option)
    kind: Any = {"hc3": "HC3"}.get(errors or "", errors or "robust")
    if logistic and errors:
        raise InputError("--errors is for linear models only")
    data = _read(file, model, options, exclude, missing)
    fit: Any = regression.logistic(data) if logistic else regression.ols(data, errors=kind)
    table, test = fit.table_at(level), fit.wald_test if logistic else fit.f_test
    tests = {terms: test(split_names(terms)).p_value for terms in joint or []}
    checks = None if fit.refused else fit.diagnostics()
    _draw(plot, lambda: fit.plot(level))
    _draw(residual_plot, fit.plot_residuals)
    table = _written(decide(fit, table), out)
    if json:
        found = checks and {
            "checks": checks.table.reset_index(),
            "vif": checks.vif.to_dict(),
            "warnings": checks.warnings,
        }
        more = {"statistics": fit.statistics, "joint_tests": tests, "diagnostics": found}
        return output.print_json(_record(fit, table) | more)
    _print_fit(fit, table)
    output.print_text(*(f"Joint test of {terms}: p = {p:.4g}" for terms, p in tests.items()))
    if checks:
        print()
        output.print_frame(checks.table.reset_index())
        output.print_text(*checks.warnings)
    return None


@commands.command()
@reading.with_file_options
def select(
    file: reading.File,
    model: Model,
    options: reading.TableOptions,
    method: Annotated[
        str | None,
        _option(
            "A,B",
            "split, multi-split, debiased-lasso, ridge-projection, residual-bootstrap, posi, "
            "scheffe, polyhedral, stepwise, aic-bootstrap or naive.  [default: all that apply]",
        ),
    ] = None,
    penalty: Annotated[float | None, typer.Option(help="As scikit-learn's Lasso alpha.")] = None,
    sigma: Annotated[float | None, typer.Option(help="The noise's standard deviation.")] = None,
    selector: Annotated[str | None, _option("lasso|forward", "For splits and PoSI.")] = None,
    steps: Annotated[int | None, _option("N", "How many steps forward selection takes.")] = None,
    logistic: Logistic = False,
    setting: Annotated[
        list[str] | None, _option("NAME=VALUE", "Another setting of the method.", "--set")
    ] = None,
    seed: Seed = None,
    exclude: Exclude = None,
    missing: Missing = "drop",
    level: Level = 0.05,
    plot: Plot = None,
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

    reading.check_out(out, file, json)
    _check_plots(plot)
    decide = _decider(stream, group, model, context, storage, rule, alpha, option)
    names = [name.lower().replace("-", "_") for name in split_names(method) if name != "all"]
    names = names or ["polyhedral"] * logistic
    given = {"penalty": penalty, "sigma": sigma, "selector": selector, "steps": steps, "seed": seed}
    settings = {name: value for name, value in given.items() if value is not None}
    settings |= {name.replace("-", "_"): value for name, value in parse_pairs(setting).items()}
    if len(names) != 1 and stream:
        raise InputError("--stream needs one --method, chosen before you see any result")
    run = _method(names, settings | ({"family": "binomial"} if logistic else {}))
    data = _read(file, model, options, exclude, missing)
    with output.progress_bar("selecting") as progress:
        result = run(data, progress)
    table = result.table_at(level)
    _draw(plot, lambda: result.plot(level))
    if isinstance(result, selection.Comparison):
        return _show_comparison(result, _written(table, out), level, json)
    table = _written(decide(result, table), out)
    return output.print_json(_record(result, table)) if json else _print_fit(result, table)


def _method(names: list[str], settings: dict[str, Any]) -> Callable[..., "Fit | Comparison"]:
    """The method, or the comparison of several, once its settings are known to fit it."""
    from alphainvest.regression.settings import require_choice
    from alphainvest.selection.comparison import METHODS, compare, require_family, settings_of

    for name in names:
        require_choice("--method", name, list(METHODS))
    single = len(names) == 1
    if single:
        require_family(names[0], settings.get("family", ""))
    takes = settings_of(names[0]) if single else ["family", "sigma", "seed", "progress"]
    offered = [name for name in takes if name != "progress"]
    if unknown := [name for name in settings if name not in (*offered, "seed")]:
        raise InputError(
            f"{names[0] if single else 'a comparison of methods'} has no setting '{unknown[0]}'; "
            f"its settings are {', '.join(offered)}"
        )

    def run(data: "Design", progress: Any) -> "Fit | Comparison":
        chosen = {k: v for k, v in (settings | {"progress": progress}).items() if k in takes}
        if single:
            return METHODS[names[0]](data, **chosen)
        return compare(data, methods=names or None, **chosen)

    return run


def _read(
    file: str, model: str, options: reading.TableOptions, exclude: str | None, missing: Any
) -> "Design":
    from alphainvest.regression import design
    from alphainvest.tables import find_column
    from alphainvest.tables.columns import ROW_NAMES

    frame = options.read_table(file)
    for name in split_names(options.text):
        frame[find_column(frame, name)] = frame[find_column(frame, name)].astype("category")
    unwanted = [find_column(frame, name) for name in split_names(exclude)]
    if ROW_NAMES in frame.columns and ROW_NAMES not in model:
        unwanted.append(ROW_NAMES)
    frame = frame.drop(columns=unwanted)
    if "~" in model and model not in frame.columns:
        return design(model, frame, missing=missing)
    return design(frame, model, missing=missing)


def _decider(
    name: str | None,
    group: str | None,
    model: str,
    context: list[str] | None,
    storage: str | None,
    rule: str | None,
    alpha: float | None,
    option: list[str] | None,
) -> Callable[["Fit", "pd.DataFrame"], "pd.DataFrame"]:
    """A function that adds a stream's decisions to a fit's table, if a stream was named."""
    facts, settings = parse_pairs(context), rule_settings(rule, alpha, None, option)
    if name is None and (group or facts or settings):
        raise InputError(
            "--group, --context, --rule, --alpha and --option need --stream; "
            "for the intervals' coverage, use --level"
        )

    def decide(fit: "Fit", table: "pd.DataFrame") -> "pd.DataFrame":
        if name is None:
            return table
        if fit.refused:
            raise InputError(f"a stream cannot take {fit.method}: {fit.refused}")
        from alphainvest.stream import open_stream

        evidence = fit.evidence
        with open_stream(name, storage, **reading.load_history(settings, list(facts))) as stream:
            decisions = stream.test_group(group or model, evidence, facts) if evidence else []
        by_term = {e.name: decision for e, decision in zip(evidence, decisions, strict=True)}
        found: Any = [by_term.get(term) for term in table.index]
        return table.assign(
            level=[d and d.level for d in found], rejected=[d and d.rejected for d in found]
        )

    return decide


def _check_plots(*plots: str | None) -> None:
    for plot in filter(None, plots):
        if Path(plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"'{plot}' has no known format; end its name with .png, .svg or .pdf")


def _draw(path: str | None, figure: Callable[[], "Figure"]) -> None:
    from alphainvest import tables

    if path:
        with tables.atomic_path(path) as draft:
            figure().savefig(draft, format=Path(path).suffix[1:].lower(), dpi=150)


def _written(table: "pd.DataFrame", out: str | None) -> "pd.DataFrame":
    from alphainvest import tables

    table = table.reset_index()
    if out:
        tables.write_table(table, out)
    if out == "-":
        raise typer.Exit
    return table


def _record(fit: "Fit", table: "pd.DataFrame") -> dict[str, Any]:
    facts = ("method", "null", "adjusted", "refused", "settings", "notes")
    shape = {"response": fit.design.response, "rows": len(fit.design.y)}
    return {name: getattr(fit, name) for name in facts} | shape | {"terms": table}


def _print_fit(fit: "Fit", table: "pd.DataFrame") -> None:
    output.print_text(*fit.heading(), "")
    shown = table.sort_values("p_value", kind="stable").head(_MOST_ROWS).sort_index()
    if len(shown):
        output.print_frame(shown.drop(columns=["null", "adjusted"]))
    if len(shown) < len(table):
        print(f"The {len(shown)} least p-values of {len(table):,}; --out and --json give all.")
    output.print_text(*fit.notes)


def _show_comparison(result: "Comparison", table: "pd.DataFrame", level: float, json: bool) -> None:
    summary = result.summary(level).reset_index()
    if json:
        facts = {"methods": summary, "skipped": result.skipped, "notes": result.notes}
        return output.print_json(facts | {"terms": table})
    output.print_frame(result.leading().reset_index())
    print()
    output.print_frame(summary)
    return output.print_text(*result.notes)

"""`alphainvest simulate`: what to expect of a rule, on lone tests or on whole experiments."""

from typing import TYPE_CHECKING, Annotated

import alphainvest as ai
from alphainvest.cli import offline, options, output, reading
from alphainvest.cli.parsing import Commands, Option
from alphainvest.errors import InputError, about

if TYPE_CHECKING:
    import pandas as pd

commands = Commands()

_RATES = {"power": "power", "fdr": "FDR", "mfdr": "mFDR"}
_RATES_OF_WINS = {"power": "real gains found", "fdr": "wins that are false", "traffic": "traffic"}


def _of_tests(text: str, flags: str | None = None) -> Option:
    return Option(f"Lone tests: {text[0].lower()}{text[1:]}", flags=flags)


def _of_experiments(text: str, metavar: str | None = None) -> Option:
    return Option(f"Experiments: {text[0].lower()}{text[1:]}", metavar)


@commands.command()
def simulate(
    rules: offline.Rules = None,
    effect: Annotated[float | None, Option("A real effect, in standard errors.")] = None,
    overlap: Annotated[float | None, Option("How many start before one finishes.")] = None,
    context: Annotated[
        float | None, Option("How informative it is: 0 none, 1 modest, 2 strong.")
    ] = None,
    tests: Annotated[int | None, _of_tests("How many a history has; 1,000 by default.")] = None,
    share: Annotated[float | None, _of_tests("The share with a real effect.")] = None,
    two_sided: Annotated[
        bool | None, _of_tests("The kind of p-values.", "--two-sided/--one-sided")
    ] = None,
    correlation: Annotated[float | None, _of_tests("Between the tests of one block.")] = None,
    block: Annotated[int | None, _of_tests("How many consecutive tests are correlated.")] = None,
    grouped: Annotated[
        bool | None, _of_tests("Declare correlated blocks as groups.", "--grouped/--ungrouped")
    ] = None,
    experiments: Annotated[int | None, _of_experiments("How many a history has.")] = None,
    arms: Annotated[float | None, _of_experiments("Their mean number of arms.")] = None,
    gains: Annotated[float | None, _of_experiments("The share of arms that are better.")] = None,
    harms: Annotated[float | None, _of_experiments("The share of arms that are worse.")] = None,
    effect_spread: Annotated[float | None, _of_experiments("The spread of log effects.")] = None,
    size_spread: Annotated[float | None, _of_experiments("The spread of log sizes.")] = None,
    looks: Annotated[int | None, _of_experiments("The looks up to the plan.")] = None,
    cancelled: Annotated[float | None, _of_experiments("The share pulled part-way.")] = None,
    longest: Annotated[
        float | None, _of_experiments("A promising arm may run to this multiple of its plan.")
    ] = None,
    win_worth: Annotated[
        list[str] | None,
        _of_experiments("A real win's worth in experiments' traffic; a row for each.", "N,M"),
    ] = None,
    min_size: Annotated[float | None, _of_experiments("No win or stop with fewer units.")] = None,
    min_days: Annotated[float | None, _of_experiments("No win or stop before this day.")] = None,
    like: Annotated[
        str | None, _of_experiments("Take the settings from these past experiments.", "FILE")
    ] = None,
    like_context: Annotated[
        list[str] | None, _of_experiments("That file's context columns.", "A,B")
    ] = None,
    runs: Annotated[
        int | None, Option("How many histories; by default 100, or 20 of experiments.")
    ] = None,
    alpha: options.Alpha = None,
    seed: options.Seed = None,
    option: options.RuleOptions = None,
    jobs: Annotated[int | None, Option("How many processes; by default all cores.")] = None,
    dask: Annotated[str | None, Option("Run on this Dask scheduler's cluster.", "ADDRESS")] = None,
    out: offline.Out = None,
    json: options.Json = False,
) -> None:
    """Estimate the power and the false discovery rate of rules on a programme like yours.

    Any option marked Experiments simulates whole ones, with arms and looks, beside p < alpha.
    """
    reading.check_out(out, json=json)
    described = {
        "effect": effect,
        "overlap": overlap,
        "context": context,
        "tests": tests,
        "share": share,
        "two_sided": two_sided,
        "correlation": correlation,
        "block": block,
        "grouped": grouped,
        "experiments": experiments,
        "arms": arms,
        "gains": gains,
        "harms": harms,
        "effect_spread": effect_spread,
        "size_spread": size_spread,
        "looks": looks,
        "cancelled": cancelled,
        "longest": longest,
        "win_worth": _numbers(win_worth),
        "min_size": min_size,
        "min_days": min_days,
        "programme": _like(like, options.split_names(like_context)),
    }
    settings = offline.settings_of(None, alpha, seed, option, also_taken=described)
    settings |= {name: value for name, value in described.items() if value is not None}
    names = None if rules is None else options.split_names(rules)
    with output.progress_bar("Simulating") as progress:
        result = ai.simulate(names, runs=runs, jobs=jobs, dask=dask, progress=progress, **settings)
    if not offline.delivered(result, out, json):
        _show(result)


def _numbers(listed: list[str] | None) -> list[float] | None:
    try:
        return [float(text) for text in options.split_names(listed)] or None
    except ValueError:
        raise InputError("--win-worth takes numbers, as in --win-worth 15,50") from None


def _like(file: str | None, context: list[str]) -> "ai.ExperimentProgramme | None":
    if file is None:
        if context:
            raise InputError("--like-context names columns of the file that --like gives")
        return None
    from alphainvest.cli.ab import read_experiments

    with about("in the file given as --like"):
        return ai.ExperimentProgramme.like(ai.ab.analyse(read_experiments(file), context=context))


def _show(result: "pd.DataFrame") -> None:
    programme, of_experiments = result.attrs["programme"], "traffic" in result
    unit = "experiments" if of_experiments else "tests"
    output.print_text(
        f"{result.attrs['runs']:,} simulated histories of {programme[unit]:,} {unit}, "
        f"alpha {result.attrs['alpha']:g}; ± is one standard error"
    )
    shown = result[["rule"]].assign(discoveries=result["discoveries"].round(1))
    if of_experiments:
        output.print_text(", ".join(f"{name} {value:g}" for name, value in programme.items()))
        shown = shown.rename(columns={"discoveries": "wins"})
        shown.insert(1, "win_worth", result["win_worth"])
    output.print_text("")
    for name, heading in (_RATES_OF_WINS if of_experiments else _RATES).items():
        pairs = zip(result[name], result[f"{name}_se"], strict=True)
        shown[heading] = [f"{rate:.3f} ± {se:.3f}" if rate == rate else "" for rate, se in pairs]
    offline.print_table(shown.join(result[["online", "guarantee", "assumption", "note"]]))

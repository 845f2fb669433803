"""More real wins than p < .05, on less traffic: a simulated programme of A/B experiments.

The truth is known here, so each win can be marked real or false. Every history is decided from
its table of daily looks, by the code that decides real ones.

    python examples/demo.py [--experiments 200] [--runs 5] [--seed 0] [--picture gains.png]
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.ticker import PercentFormatter

import alphainvest as ai
from alphainvest.cli.output import print_frame, progress_bar
from alphainvest.plots import BLUE, INK, ORANGE, Chart

WIN_WORTHS = {3: [6, 12, 25, 50, 100], 1: [8, 25, 200]}
"""For each value of `longest`, the values of `win_worth` that trace its curve."""
SLATE = "#6b7a8c"


def simulate(experiments: int, runs: int, seed: int) -> pd.DataFrame:
    """A row for each setting, and last the habit of p < .05 at the planned size."""
    tables = []
    for longest, worths in WIN_WORTHS.items():
        with progress_bar(f"Simulating longest={longest}") as progress:
            table = ai.simulate(
                experiments=experiments,
                longest=longest,
                win_worth=worths,
                runs=runs,
                seed=seed,
                progress=progress,
            )
        tables.append(table[:-1].assign(rule="alphainvest", longest=longest))
    return pd.concat([*tables, table[-1:]], ignore_index=True)


def show(table: pd.DataFrame) -> None:
    """Print the rates as percentages."""
    headings = {"power": "real gains found", "traffic": "traffic", "fdr": "wins that are false"}
    shares = {heading: table[name].map("{:.0%}".format) for name, heading in headings.items()}
    print_frame(table[["rule", "longest", "win_worth"]].assign(**shares))


def draw(table: pd.DataFrame, source: str, path: Path) -> None:
    """Real gains found against traffic used."""
    figure = Chart(figsize=(8.4, 5.0), layout="constrained")
    axes = figure.add_subplot()
    habit = table.iloc[-1]
    axes.plot([0, 1, 1], [habit["power"], habit["power"], 0], color=ORANGE, lw=1, ls=":")
    axes.plot(1, habit["power"], "o", color=ORANGE, ms=9)
    label = f"p < .05 at the plan\n{habit['fdr']:.0%} of wins are false"
    axes.text(1.02, habit["power"] - 0.02, label, color=ORANGE, va="top", weight="bold")

    curves = {
        3: (
            BLUE,
            "alphainvest: duds end early, and promising\ntests run up to 3× their plan",
            0.05,
        ),
        1: (SLATE, "alphainvest: no test runs past its plan", -0.14),
    }
    for longest, (colour, name, lift) in curves.items():
        curve = table[table["longest"] == longest]
        axes.plot(curve["traffic"], curve["power"], "o-", color=colour, lw=2.2)
        label = f"{name}\n{curve['fdr'].mean():.0%} of wins are false"
        top = curve["power"].max() if lift > 0 else curve["power"].min()
        axes.text(curve["traffic"].min(), top + lift, label, color=colour, weight="bold")

    axes.set(xlim=(0, 1.33), ylim=(0, 1.05), xticks=[0, 0.25, 0.5, 0.75, 1])
    axes.set_xlabel("Traffic used, against running every experiment to its plan", color=INK)
    axes.set_ylabel("Real gains found", color=INK)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title("Real wins against traffic (simulated)", loc="left", weight="bold", size=13)
    axes.text(0.01, 0.02, f"{source} Each dot is one value of win_worth.", color=SLATE, size=8.5)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description="Decide simulated programmes of A/B experiments.")
    parser.add_argument("--experiments", type=int, default=200, help="in each history")
    parser.add_argument("--runs", type=int, default=5, help="how many histories")
    parser.add_argument("--seed", type=int, default=0, help="of the simulated data")
    parser.add_argument("--picture", type=Path, default=Path("gains.png"))
    wanted = parser.parse_args()
    if wanted.experiments < 1 or wanted.runs < 2 or wanted.seed < 0:
        parser.error("--experiments must be 1 or more, --runs 2 or more, and --seed 0 or more")

    source = f"Means of {wanted.runs:,} histories of {wanted.experiments:,} experiments."
    print(f"SIMULATED DATA. {source} The target: at most 5% of the wins are false.\n", flush=True)
    table = simulate(wanted.experiments, wanted.runs, wanted.seed)
    show(table)
    draw(table, source, wanted.picture)
    print("\nWith longest=3, duds end early and promising tests run up to three times their plan.")
    print(f"The picture is in {wanted.picture}.")


if __name__ == "__main__":
    main()

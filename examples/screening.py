"""Screen patients one by one, on real data: who will spend over $20 on drugs next year?

    python examples/screening.py [RUNS]

The data are the RAND Health Insurance Experiment's, which statsmodels ships. A classifier scores
each person's record of two years, and the third year gives the truth. Whether the person is a
child is the context. Each run splits the people at random: some train the classifier, the
negatives among some others are the known ones, and the rest arrive to be screened.
"""

import sys
from importlib.resources import files

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import alphainvest as ai

ALPHA = 0.2
RECORD = ["mdvis", "drugdol", "outpdol", "meddol", "disea", "physlm", "logc"]
RULES = ["contextual", "lord++", "cwlord"]


def read_people() -> pd.DataFrame:
    """A row for each person who took part for three years."""
    years = pd.read_csv(files("statsmodels.datasets.randhie") / "src/randhie.csv")
    record = years[years["year"] <= 2].groupby("zper")[RECORD].mean()
    third = years[years["year"] == 3].set_index("zper")
    people = np.log1p(record).assign(child=third["child"], spent=third["drugdol"]).dropna()
    return people.assign(positive=people["spent"] > 20).rename_axis("id").reset_index()


def scored(people: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cases to screen and the known negatives, with scores from other people's records."""
    people = people.sample(frac=1, random_state=seed)
    training, rest = people[:600], people[600:]
    classifier = LogisticRegression(max_iter=500).fit(training[RECORD], training["positive"])
    rest = rest.assign(score=classifier.decision_function(rest[RECORD]))
    cases, earlier = rest[:2000], rest[2000:]
    return cases, earlier[~earlier["positive"]]


def compare(runs: int, rules: list[str] = RULES) -> pd.DataFrame:
    """Each rule's mean power and false share, with plain and with smooth p-values."""
    people = read_people()
    rows = []
    for seed in range(runs):
        cases, negatives = scored(people, seed)
        for rule in rules:
            # LORD++ has no use for context, so it is spared the smaller sets of two strata.
            strata = [] if rule == "lord++" else ["child"]
            for kind, smooth in (("plain", None), ("smooth", seed)):
                result = ai.screening.screen(
                    cases, negatives, strata=strata, smooth=smooth, rule=rule, alpha=ALPHA
                )
                found = result.loc[result["rejected"], "positive"]
                power = found.sum() / cases["positive"].sum()
                false_share = (~found).sum() / max(len(found), 1)
                rows.append((kind, rule, power, false_share))
    table = pd.DataFrame(rows, columns=["p-values", "rule", "power", "false share"])
    return table.groupby(["p-values", "rule"]).agg(["mean", "sem"])


if __name__ == "__main__":
    print(compare(int(sys.argv[1]) if len(sys.argv) > 1 else 20).round(3))

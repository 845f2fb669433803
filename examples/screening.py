"""Screen patients one by one, on two real data sets that our dependencies ship.

    python examples/screening.py [RUNS]

Each run splits the people at random. Some train a classifier, some arrive to be screened, and the
negatives among the rest are the known ones. The labels then show what was true and what false.
"""

import sys
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import alphainvest as ai

ALPHA = 0.2
RULES = ("contextual", "lord++", "cwlord")
RAND = files("statsmodels.datasets.randhie") / "src/randhie.csv"
"""The full table, which statsmodels ships from version 0.15."""


class Study(NamedTuple):
    """People with a column `positive`, the columns to score, and how many train and arrive."""

    people: pd.DataFrame
    record: list[str]
    biography: list[str]
    training: int
    arriving: int


def tumours() -> Study:
    """The Wisconsin breast cancer data: is the tumour malignant? It has no biographical facts."""
    cells, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    return Study(cells.assign(positive=benign == 0), list(cells), [], training=60, arriving=200)


def prescriptions() -> Study:
    """The RAND Health Insurance Experiment: from two years' record, who buys drugs in the third?"""
    record = ["mdvis", "drugdol", "outpdol", "meddol", "disea", "physlm", "logc"]
    years = pd.read_csv(RAND)
    earlier = years[years["year"] <= 2].groupby("zper")[record].mean()
    third = years[years["year"] == 3].set_index("zper")
    people = np.log1p(earlier).assign(female=third["female"], spent=third["drugdol"]).dropna()
    people["positive"] = people["spent"] > 0
    return Study(people, record, ["female"], training=400, arriving=1000)


def scored(study: Study, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cases to screen and the known negatives, with scores from other people's records."""
    people = study.people.sample(frac=1, random_state=seed).rename_axis("id").reset_index()
    training, rest = people[: study.training], people[study.training :]
    classifier = make_pipeline(StandardScaler(), LogisticRegression())
    classifier.fit(training[study.record], training["positive"])
    rest = rest.assign(score=classifier.decision_function(rest[study.record]))
    cases, others = rest[: study.arriving], rest[study.arriving :]
    return cases, others[~others["positive"]]


def compare(study: Study, runs: int) -> pd.DataFrame:
    """Each rule's power and false share, with plain and with smooth p-values."""
    rows = []
    for seed in range(runs):
        cases, negatives = scored(study, seed)
        for rule in RULES:
            # LORD++ has no use for context, so it is spared the smaller sets that strata make.
            strata = [] if rule == "lord++" else study.biography
            settings = {"rule": rule, "alpha": ALPHA, "horizon": len(cases)}
            for kind, smooth in (("plain", None), ("smooth", seed)):
                result = ai.screening.screen(
                    cases, negatives, strata=strata, smooth=smooth, **settings
                )
                found = result.loc[result["rejected"], "positive"]
                power = found.sum() / cases["positive"].sum()
                false_share = (~found).sum() / max(len(found), 1)
                rows.append((kind, rule, power, false_share))
    table = pd.DataFrame(rows, columns=["p-values", "rule", "power", "false share"])
    return table.groupby(["p-values", "rule"]).agg(["mean", "sem"])


if __name__ == "__main__":
    for load in (tumours, prescriptions) if RAND.is_file() else (tumours,):
        print(load.__doc__)
        print(compare(load(), int(sys.argv[1]) if len(sys.argv) > 1 else 20).round(3), "\n")

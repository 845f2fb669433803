"""A simulated programme of A/B experiments, as the table of looks that a warehouse would give."""

import math
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.ab.results import Results
from alphainvest.context.outcomes import OutcomeModel
from alphainvest.errors import InputError, LimitError
from alphainvest.experiments import learning, sources
from alphainvest.offline.programme import whole

MAX_ROWS = 5_000_000
TEAMS = ("ads", "checkout", "email", "pricing", "search")
_USUAL_SIZE = 20_000
_FEWEST_PAST = 20
_RANGES = {
    "arms": (1, 20),
    "gains": (0, 1),
    "harms": (0, 1),
    "effect": (0.01, 100),
    "effect_spread": (0, 2),
    "size_spread": (0, 2),
    "context": (0, 10),
    "overlap": (0, 10_000),
    "cancelled": (0, 1),
}


class Drawn(NamedTuple):
    """One simulated history.

    Attributes:
        looks: Each arm's cumulative totals at each look, for `ab.analyse`.
        arms: A row for each arm but the controls: its `experiment`, `arm`, `planned_size`, true
            `effect`, its score `z` at the plan, and `lasts`, the multiple of its plan that it has
            data for.
    """

    looks: pd.DataFrame
    arms: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class ExperimentProgramme:
    """Experiments of five teams, on one metric. One starts each day.

    Attributes:
        experiments: How many.
        arms: The mean number of arms in one, without its control.
        gains: The share of arms that improve the metric.
        harms: The share that make it worse.
        effect: The median gain or harm, in standard errors at a typical planned size.
        effect_spread: The standard deviation of its logarithm.
        size_spread: The standard deviation of the logarithm of the planned sizes.
        context: The standard deviation of the teams' log odds of a gain.
        overlap: The mean planned length in days, and so how many would be open at once.
        looks: How many an experiment has had when it reaches its plan.
        cancelled: The share of experiments that are pulled before their plan, for reasons that
            have nothing to do with their results.

    >>> ExperimentProgramme(experiments=3, arms=1, looks=2).draw().looks.shape
    (12, 9)
    """

    experiments: int = 200
    arms: float = 1.5
    gains: float = 0.15
    harms: float = 0.1
    effect: float = 2.8
    effect_spread: float = 0.45
    size_spread: float = 0.6
    context: float = 0.9
    overlap: float = 20.0
    looks: int = 10
    cancelled: float = 0.0

    def __post_init__(self) -> None:
        for name, high in (("experiments", 100_000), ("looks", 1000)):
            object.__setattr__(self, name, whole(name, getattr(self, name), 1, high))
        for name, (low, high) in _RANGES.items():
            value: Any = getattr(self, name)
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if not (is_number and low <= value <= high):
                raise InputError(f"{name} is {value!r}; it must be a number from {low} to {high}")
        if self.gains + self.harms > 1:
            raise InputError(f"gains + harms is {self.gains + self.harms:g}; the most is 1")

    @classmethod
    def like(cls, history: Results, **settings: Any) -> "ExperimentProgramme":
        """A programme with the settings that a team's own experiments suggest.

        Args:
            history: Past experiments, from `ab.analyse`, with the context that may matter.
            **settings: Fields to set by hand. Those that the history says nothing of keep their
                defaults.
        """
        if not isinstance(history, Results):
            raise InputError(f"like takes the result of ab.analyse, not a {type(history).__name__}")
        table = list(sources.of_results(history))
        outcomes = learning.outcomes_of(table)
        if len(outcomes) < _FEWEST_PAST:
            raise InputError(
                f"the history has {len(outcomes)} arms with a result; it takes {_FEWEST_PAST} to "
                "say what a programme is like"
            )
        model = OutcomeModel.fit(outcomes)
        priors = [model.outlook(outcome.context, None).prior for outcome in outcomes]
        arms = [len({series.arm for series in each.data.series}) for each in table]
        found = {
            "arms": np.mean(arms),
            "gains": model.typical.gain,
            "harms": model.typical.harm,
            "effect": model.typical.shift,
            "effect_spread": np.mean([prior.spread for prior in priors]),
            "context": np.std(special.logit([prior.gain for prior in priors])),
        }
        if sizes := [outcome.size for outcome in outcomes if outcome.size]:
            found["size_spread"] = np.log(sizes).std()
        looks, overlap = _cadence(table)
        if overlap is not None:
            found["overlap"] = overlap
        learned = {name: round(float(np.clip(found[name], *_RANGES[name])), 3) for name in found}
        suggested = cls(experiments=len(table), looks=looks or cls.looks, **learned)
        return replace(suggested, **settings)

    def draw(self, seed: Any = 0, longest: float = 1.0) -> Drawn:
        """One simulated history.

        Args:
            seed: Settles it. A longer history of the same seed begins with the same looks.
            longest: Each experiment has data up to this multiple of its plan.
        """
        random = np.random.default_rng(seed)
        count = self.experiments
        steps = math.ceil(self.looks * longest)
        if (rows := count * (self.arms + 1) * steps) > MAX_ROWS:
            raise LimitError(f"a history would have {rows:,.0f} looks; the limit is {MAX_ROWS:,}")
        experiments = self._draw_experiments(random)
        arms = experiments.loc[experiments.index.repeat(experiments["arms"] + 1)]
        place = arms.groupby(level=0).cumcount().to_numpy()
        arms = arms.assign(
            arm=np.where(place == 0, "control", np.char.add("arm-", place.astype(str))),
            effect=(place > 0) * self._draw_effects(random, arms["gains"].to_numpy()),
        ).reset_index(drop=True)

        # Units have a variance of 1. Each row of these arrays is one look at every arm.
        progress = np.arange(1, steps + 1)[:, None] / self.looks
        batch = arms["planned_size"].to_numpy() / (2 * self.looks)
        units = np.arange(1, steps + 1)[:, None] * batch
        noise = random.normal(0, np.sqrt(batch), units.shape).cumsum(axis=0)
        means = arms["effect"].to_numpy() + noise / units
        at_plan = means[self.looks - 1]
        difference = at_plan - at_plan[np.arange(len(arms)) - place]
        arms["z"] = difference * np.sqrt(arms["planned_size"]) / 2

        shared = arms[["experiment", "arm", "team", "planned_size", "start_date"]]
        looks = shared.loc[arms.index.repeat(steps)].assign(
            day=(progress * arms["days"].to_numpy()).T.ravel(),
            count=units.T.ravel().astype(np.int64),
            mean=10 + means.T.ravel(),
            variance=1.0,
        )
        looks = looks[(progress <= arms["lasts"].to_numpy()).T.ravel()]
        treated = arms.loc[place > 0, ["experiment", "arm", "planned_size", "effect", "z", "lasts"]]
        return Drawn(looks.reset_index(drop=True), treated.reset_index(drop=True))

    def _draw_experiments(self, random: np.random.Generator) -> pd.DataFrame:
        count = self.experiments
        step = 2 * self.looks
        team = random.integers(len(TEAMS), size=count)
        sizes = _USUAL_SIZE * random.lognormal(0, self.size_spread, count)
        pulled_at = random.integers(1, max(self.looks, 2), count) / self.looks
        return pd.DataFrame(
            {
                "experiment": [f"simulated-{number}" for number in range(1, count + 1)],
                "team": np.array(TEAMS)[team],
                "gains": self._team_gains()[team],
                "arms": 1 + random.poisson(self.arms - 1, count),
                "planned_size": step * np.maximum(sizes // step, 50).astype(np.int64),
                "start_date": np.datetime64("1990-01-01") + np.arange(count),
                "days": max(self.overlap, 0.05) * random.uniform(0.5, 1.5, count),
                "lasts": np.where(random.random(count) < self.cancelled, pulled_at, np.inf),
            }
        )

    def _draw_effects(self, random: np.random.Generator, gains: Any) -> Any:
        luck = random.random(len(gains))
        sign = (luck < gains).astype(float) - (luck > 1 - self.harms)
        sizes = self.effect * random.lognormal(0, self.effect_spread, len(gains))
        return sign * sizes * 2 / math.sqrt(_USUAL_SIZE)

    def _team_gains(self) -> Any:
        """Each team's share of gains. Their mean is `gains`, and each leaves room for the harms."""
        from scipy.optimize import brentq

        room = 1 - self.harms
        if not 0 < self.gains < room:
            return np.full(len(TEAMS), self.gains)
        places = np.linspace(-1, 1, len(TEAMS))
        odds = self.context * places / places.std()
        base = brentq(lambda x: room * special.expit(x + odds).mean() - self.gains, -1000, 1000)
        return room * special.expit(base + odds)


SETTINGS = tuple(field.name for field in fields(ExperimentProgramme))


def _cadence(table: list[sources.Scheduled]) -> tuple[int | None, float | None]:
    """The usual number of looks up to the plan, and how many experiments start meanwhile."""
    looks, days = [], []
    for experiment in table:
        series = experiment.data.series[0]
        within = [it for it in series.readings if not it.units > (series.planned_size or math.inf)]
        if experiment.data.history and within:
            looks.append(len(within))
            days.append(within[-1].day)
        else:
            days.append(experiment.finished - experiment.started)
    starts = pd.Series([experiment.started for experiment in table]).dropna()
    span = starts.max() - starts.min()
    length = pd.Series(days).mean()
    usual_looks = overlap = None
    if looks:
        usual_looks = min(round(np.median(looks)), 100)
    if span > 0 and length >= 0:
        overlap = float(length * (len(starts) - 1) / span)
    return usual_looks, overlap

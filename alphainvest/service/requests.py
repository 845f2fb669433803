"""What requests may say. These models check the shape; the library checks the values."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, FailFast, Field, WithJsonSchema

from alphainvest import records
from alphainvest.errors import InputError, about
from alphainvest.inputs import values

if TYPE_CHECKING:
    import pandas as pd

MAX_PAGE = 1000

_NAME = {"type": "string", "minLength": 1, "maxLength": values.MAX_NAME_CHARACTERS}
_CELLS = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "null")]}

Name = Annotated[Any, WithJsonSchema(_NAME)]
PValue = Annotated[float, WithJsonSchema({"type": "number", "minimum": 0, "maximum": 1})]
Amount = Annotated[float, WithJsonSchema({"type": "number", "minimum": 0})]
Count = Annotated[int, WithJsonSchema({"type": "integer", "minimum": 0})]
Context = Annotated[
    dict[str, Any] | None,
    WithJsonSchema(
        {"anyOf": [{"type": "object", "additionalProperties": _CELLS}, {"type": "null"}]}
    ),
    Field(description="Facts known before the outcome."),
]
Arm = Annotated[
    dict[str, float | None],
    Field(
        description="count with successes, or with mean and variance (or std), or with sum and "
        "sum_squares. A ratio adds denominator_mean, denominator_variance and "
        "denominator_covariance; CUPED adds the same for covariate.",
        examples=[{"count": 9000, "successes": 400}],
    ),
]
Trust = Annotated[bool | str | list[str], Field(description="Guards to overrule: order, context.")]
Alternative = Literal["two-sided", "greater", "less"]


class Body(BaseModel):
    """A misspelt field is an error, and so is a number sent as text."""

    model_config = ConfigDict(extra="forbid", strict=True)


class NewStream(Body):
    """Settings that are left out are the defaults, or match those of an existing stream."""

    name: Name
    rule: str | None = Field(None, description="By default contextual; see /rules.")
    alpha: float | None = Field(None, description="The error target, by default 0.05.")
    seed: int | None = None
    history: Name | None = Field(None, description="Another stream, for the learner to start from.")
    options: dict[str, Any] = Field({}, description="The rule's own, such as horizon.")


class Comparison(Body):
    """The aggregates of an A/B test's two arms."""

    control: Arm
    treatment: Arm
    alternative: Alternative = "two-sided"
    margin: float = Field(0.0, description="The effect under the null.")
    higher_is_better: bool | None = True
    split: list[float] | None = Field(
        None,
        description="The arms' planned weights. Counts that do not fit make the test invalid.",
    )

    def evidence(self) -> records.Evidence:
        """The test that the aggregates call for."""
        from alphainvest import ab

        return ab.from_aggregates(**dict(self))


class SequentialComparison(Comparison):
    """The arms' aggregates since the start of the test."""

    planned_size: float = Field(description="Units in both arms together at the planned end.")
    final: bool = Field(False, description="End the test now, short of its plan.")


class Outcome(Body):
    """A p-value, an e-value, or aggregates."""

    p_value: PValue | None = None
    e_value: Amount | None = None
    ab: Comparison | None = None

    def outcome(self) -> float | records.Evidence | None:
        """What a stream takes as `p_value`."""
        has_value = self.p_value is not None or self.e_value is not None
        if has_value == (self.ab is not None):
            raise InputError("give the outcome once: as p_value (or e_value), or as ab")
        return self.p_value if self.ab is None else self.ab.evidence()


class Finish(Outcome):
    """The outcome of a started test."""

    id: Name


class Weights(Body):
    """What is declared about a test before its outcome."""

    prior_weight: Amount | None = Field(None, description="How much to favour it; 1 is usual.")
    penalty_weight: Amount | None = Field(None, description="For the rule weighted-gai++.")


class Start(Weights):
    """A test whose data do not exist yet."""

    id: Name
    context: Context = None
    group: Name | None = Field(None, description="Shared by tests that depend on each other.")


class Test(Start, Outcome):
    """A test whose result is in."""

    lag: Count | None = Field(None, description="How many tests just before it this depends on.")


class Look(Body):
    """Where a p-value of your own, valid however often it is looked at, stands in its plan."""

    size: Amount = Field(description="Units so far.")
    final: bool = False
    design: dict[str, str | float | bool] = Field({}, description="The same at every look.")


class Peek(Body):
    """A look at a started test: `ab`, or an always-valid `p_value` with its `look`."""

    id: Name
    ab: SequentialComparison | None = None
    p_value: PValue | None = None
    look: Look | None = None

    def evidence(self) -> records.Evidence:
        """What `Stream.peek` takes."""
        if self.ab is not None and self.p_value is None and self.look is None:
            return self.ab.evidence()
        if self.ab is None and self.p_value is not None and self.look is not None:
            return records.Evidence(self.p_value, look=records.Look(**dict(self.look)))
        raise InputError(
            "peek needs either ab, or a look with a p_value that stays valid however often "
            "it is looked at"
        )


class Abandon(Body):
    """A started test that will never finish."""

    id: Name
    reason: str | None = None


class Retract(Body):
    """A decision that came from faulty data."""

    id: Name
    reason: str


class Grant(Body):
    """Wealth to add."""

    rewards: float = Field(description="Counted in what one discovery earns.")
    reason: Name = Field(description="It names the grant, so sending it again adds nothing.")


class Change(Body):
    """Settings for the next test on."""

    alpha: float | None = None
    options: dict[str, Any] = Field({}, description="The rule's own, such as horizon.")


class Nothing(Body):
    """An empty object."""


class Stale(Body):
    """Which running tests to give up."""

    older_than_seconds: float = Field(ge=-1e10, le=1e10)


class Member(Body):
    """One metric or arm of an experiment."""

    name: str | int
    p_value: PValue | None = None
    ab: Comparison | None = None


class Group(Weights):
    """The tests of one experiment, in an order that does not depend on their results."""

    group: Name
    tests: Annotated[list[Member], FailFast()]
    trust: Trust = False
    context: Context = None

    def members(self) -> "pd.Series[Any]":
        """Each member's p-value or evidence, by name. A name that is there twice stays twice."""
        import pandas as pd

        outcomes = []
        for index, member in enumerate(self.tests):
            with about(f"tests[{index}]"):
                outcomes.append(Outcome(p_value=member.p_value, ab=member.ab).outcome())
        names = pd.Index([member.name for member in self.tests], dtype=object)
        return pd.Series(outcomes, names, dtype=object)


class StartGroup(Weights):
    """Tests that depend on each other, and start together."""

    group: Name
    ids: list[Name] | dict[str, Context] = Field(description="Or each id with its own context.")
    context: Context = None


class Row(Start):
    """One test of a batch. With times, starts and finishes run in their order."""

    p_value: PValue | None = None
    e_value: Amount | None = None
    lag: Count | None = None
    started_at: AwareDatetime | None = None
    finished_at: AwareDatetime | None = None
    status: records.TestStatus | None = Field(None, description="Read only if there is no outcome.")
    effect: float | None = None
    relative_effect: float | None = None
    std_error: Amount | None = None
    null_value: float | None = None
    higher_is_better: bool | None = Field(True, description="Null if neither way is a gain.")
    peeked: bool | None = Field(None, description="Whether it could stop on its own data.")


class Batch(Body):
    """Tests to decide in order, all or none."""

    tests: Annotated[list[Row], FailFast()] = Field(min_length=1)
    trust: Trust = False

    def table(self) -> tuple["pd.DataFrame", list[str]]:
        """The frame that `Stream.test_many` takes, and its context columns."""
        import pandas as pd

        from alphainvest.inputs.names import CONTEXT_PREFIX
        from alphainvest.tables.frames import from_records

        sent = {name for row in self.tests for name in row.model_fields_set}
        given = (sent | {"p_value"}) - {"context"}
        columns = {}
        for name in sorted(given):
            cells = [getattr(row, name) for row in self.tests]
            # A blank `higher_is_better` says something: that neither way is a gain.
            is_needed = name in ("id", "p_value", "higher_is_better")
            if is_needed or any(cell is not None for cell in cells):
                dtype = object if name in ("id", "group") else None
                columns[name] = pd.Series(cells, dtype=dtype)
        frame = pd.DataFrame(columns)
        context = from_records([row.context or {} for row in self.tests], object)
        context = context.add_prefix(CONTEXT_PREFIX)
        return frame.join(context), list(context.columns)


class Parameters(BaseModel):
    """A query string."""

    model_config = ConfigDict(extra="forbid")


class OneTest(Parameters):
    """Which test. The id is not in the path, where clients and proxies rewrite dots and slashes."""

    id: str


class StreamPage(Parameters):
    """Which streams."""

    limit: int = Field(100, ge=1, le=MAX_PAGE)
    after: str = Field("", description="The `next` of the page before.")
    search: str = Field("", description="Only names that hold this text, in any letter case.")


class WithContext(Parameters):
    """A query that can ask for facts."""

    context: list[str] = Field([], description="KEY=VALUE, such as team=cart. It may be repeated.")

    def facts(self) -> dict[str, str]:
        """The context that the tests must have."""
        pairs = [each.partition("=") for each in self.context]
        if not all(equals for _, equals, _ in pairs):
            raise InputError("context has no value; write it as KEY=VALUE")
        return {key: value for key, _, value in pairs}


class HistoryPage(WithContext):
    """Which tests."""

    limit: int = Field(100, ge=1, le=MAX_PAGE)
    after: int | None = Field(None, ge=0, description="The `next` of the page before.")
    newest_first: bool = False
    search: str = Field("", description="Only ids that start with this text, in order of id.")
    matching: str | None = Field(None, description="Only ids that hold this text, in any case.")
    outcome: str | None = Field(None, description="discovery, no discovery, or a status.")
    since: str | None = Field(None, description="Only tests that started at this time or later.")
    until: str | None = Field(None, description="Only tests that started before this time.")
    side: bool = Field(False, description="List the side account: harms and other metrics.")


class RunningPage(Parameters):
    """Which running tests."""

    limit: int | None = Field(None, ge=1, description="By default all.")
    after: int | None = Field(None, description="The `position` of the last test before.")


class Plan(Parameters):
    """The effect that an A/B test should detect at its level."""

    level: float = Field(description="From the answer to start.")
    effect: float = Field(description="Treatment − control, in the metric's units.")
    rate: float | None = Field(None, description="The control's rate, for a metric of 0 or 1.")
    std: float | None = Field(None, description="The standard deviation, for any other metric.")
    power: float = 0.8
    alternative: Alternative = "two-sided"
    margin: float = 0.0
    sequential: bool = Field(False, description="Whether the test will be peeked at.")

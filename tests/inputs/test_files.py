import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from alphainvest import InputError
from alphainvest.tables import read_tests
from tests.shared import shared


@pytest.fixture
def read(save):
    """Read a frame, or CSV text, as a file of tests."""

    def run(table, **options):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        return read_tests(save(text), **options)

    return run


def simulated(rows=200, seed=0):
    random = np.random.default_rng(seed)
    z = random.normal(size=rows) + 2 * (random.random(rows) < 0.3)
    return pd.DataFrame({"id": range(rows), "p_value": 2 * norm.sf(abs(z)), "z": z})


@pytest.mark.parametrize("name", ["P-Value", "pval", "p.value", "P", "Pr(>|t|)"])
def test_the_p_value_is_found_under_its_usual_names(read, name):
    tests = read(f"Test ID,{name},padj\n007,0.5,0.9\n")
    assert tests.to_dict("list") == {"id": ["007"], "p_value": [0.5], "padj": [0.9]}
    assert tests.attrs["headings"] == {"id": "Test ID", "p_value": name}


def test_the_columns_of_onlinefdr_are_read(read):
    tests = read('"","id","date","pval","decision.times","lags"\n"1","A",2014-12-01,0.5,2,0\n')
    assert list(tests) == ["row_name", "id", "started_at", "p_value", "decision_time", "lag"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p,pval\n0.1,0.2\n", "'p', 'pval' could each be p_value.*p_value="),
        ("id,pvalue_adj\na,0.1\n", "perhaps it is 'pvalue_adj'.*p_value="),
        ("Title\n\nid,P Value\na,0.1\nb,\n", "row 5: P Value is missing"),
        ("id,p,status\na,0.1,won\nb,,lost\n", "row 3: p is missing"),
        ("id,p\na,0.1\nb,<0.001\n", "row 3: p is '<0.001'"),
        ("id,p\n", "no rows"),
    ],
)
def test_what_is_ambiguous_gets_a_message(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_column_that_loses_its_role_is_kept_out_of_the_way(read):
    text = "p_value,raw,group,test,metric\n0.9,0.1,a,007,clicks\n"
    tests = read(text, p_value="RAW", ignore=["group"], id=["test", "metric"])
    assert tests.iloc[0].to_dict() == {
        "id": "007/clicks",
        "p_value_input": 0.9,
        "p_value": 0.1,
        "group_input": "a",
        "test": "007",
        "experiment": "007",
        "metric": "clicks",
    }
    by_group = read(text, by="group")
    assert "group" not in by_group
    assert by_group[by_group.attrs["by"]].tolist() == ["a"]


def test_percentages_under_a_percent_heading(read):
    assert read("p (%)\n4.35\n50\n")["p_value"].tolist() == [0.0435, 0.5]


def test_one_date_column_settles_the_order_of_day_and_month_for_both(read):
    tests = read("p,Start date,End date\n0.1,01/02/2024,13/02/2024\n")
    assert tests["started_at"].iloc[0] == pd.Timestamp("2024-02-01", tz="UTC")


def test_day_numbers_are_dates_but_places_on_a_chromosome_are_not(read):
    assert read("p,date\n0.1,45322\n")["started_at"].iloc[0] == pd.Timestamp("2024-01-31", tz="UTC")
    assert list(read("p,start,end\n0.1,1200300,1200900\n")) == ["p_value", "start", "end"]


def test_context_keeps_its_values_when_the_file_grows(read):
    text = "p,Version,on,day\n0.1,3,true,31/01/2024\n0.2,NA,false,2024-02-01\n"
    keys = ["version", "on", "day"]
    before = read(text, context=keys)
    after = read(text + "0.3,3b,unknown,\n", context=keys)
    for tests in (before, after):
        assert tests[keys].iloc[0].tolist() == [3, True, pd.Timestamp("2024-01-31", tz="UTC")]
        assert pd.isna(tests["version"].iloc[1])
    assert after["version"].iloc[2] == "3b"


def test_a_label_spelt_two_ways_is_queried(read):
    text = "p,team\n0.1,cart\n0.2,Cart\n"
    for use in ({"context": ["team"]}, {"by": "team"}):
        with pytest.raises(InputError, match="row 3: team is 'Cart', but row 2"):
            read(text, **use)
        assert read(text, text_columns=["team"], **use)["team"].tolist() == ["cart", "Cart"]


@pytest.mark.parametrize("ascending", [True, False])
def test_a_file_sorted_by_p_is_refused(read, ascending):
    ranked = simulated().sort_values("p_value", ascending=ascending)
    with pytest.raises(InputError, match=r"sorted by p_value.*shuffle=1"):
        read(ranked.head(20))
    assert len(read(ranked.head(19))) == 19
    assert len(read(ranked.assign(z=0, p_value=np.repeat(np.arange(8) / 10, 25)))) == 200


def test_dates_excuse_a_sorted_file_only_if_they_settle_the_order(read):
    days = pd.date_range("2024-01-01", periods=200)
    assert len(read(simulated().assign(date=days).sort_values("p_value"))) == 200
    tied = simulated().assign(date=days[:20].repeat(10))
    assert len(read(tied)) == 200
    with pytest.raises(InputError, match="sorted by p_value"):
        read(tied.sort_values("p_value"))
    with pytest.raises(InputError, match=r"sorted by p_value once .* in order of date"):
        read(tied.sort_values(["date", "p_value"]))
    with pytest.raises(InputError, match="team 'a': the rows are sorted"):
        read(simulated().assign(team=["a", "b"] * 100).sort_values(["team", "p_value"]), by="team")


def test_a_shuffle_is_seeded_and_keeps_groups_together(read):
    ranked = simulated().sort_values("p_value").assign(group=np.arange(200) // 4)
    first, again, other = (read(ranked, shuffle=seed) for seed in (1, 1, 2))
    assert first.index.tolist() == again.index.tolist() != other.index.tolist()
    assert sorted(first.index) == list(range(2, 202))
    assert (first["group"] != first["group"].shift()).sum() == 50
    assert abs(np.corrcoef(first.index, range(200))[0, 1]) < 0.4


LEAKS = {
    "log p": lambda t: np.log(t.p_value),
    "signed z": lambda t: t.z.round(2),
    "flag": lambda t: t.p_value < 0.05,
    "stars": lambda t: pd.cut(t.p_value, [0, 0.001, 0.01, 0.05, 1], labels=["***", "**", "*", "n"]),
    "winner": lambda t: t.id.map("arm{}".format).where(t.p_value < 0.05),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_context_that_is_the_outcome_is_refused(read, leak):
    tests = simulated().assign(x=LEAKS[leak])
    with pytest.raises(InputError, match=r"the context 'x'.*trust='context'"):
        read(tests, context=["x"])
    assert read(tests, context=["x"], trust_context=True).attrs["context"] == ["x"]


def test_strong_but_safe_context_is_accepted(read):
    tests = simulated()
    tests["prior"] = tests.z.abs() + np.random.default_rng(1).normal(0, 0.5, 200)
    tests["rare"] = tests.p_value == tests.p_value.min()
    tests["size"] = tests.p_value.rank().floordiv(4).mul(37).mod(51)
    assert len(read(tests.assign(same=1), context=["prior", "rare", "size", "same"])) == 200


@pytest.mark.parametrize("name", ["streams/airway", "streams/estrogen", "ab/upworthy_tests"])
def test_real_histories_pass_the_guards_with_every_column_as_context(name):
    path = shared(f"data/{name}.csv.gz")
    plain = pd.read_csv(path, dtype=str)
    tests = read_tests(path, context=list(plain.columns[2:]))
    assert tests["p_value"].tolist() == list(map(float, plain["p_value"]))

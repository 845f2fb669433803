"""Units that stay in their engine give what a data frame gives, and only aggregates come back."""

import itertools
import json
import sqlite3
from contextlib import closing

import duckdb
import ibis
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client

from alphainvest import InputError, ab
from alphainvest.ab import in_engine, scanning
from alphainvest.pandas_versions import TEXT
from tests.ab.simulated import users

rng = np.random.default_rng(0)
USERS = pd.concat(
    [
        users(rng, 900, arms=("control", "new"), lift=0.05).assign(experiment="cart", team="web"),
        users(rng, 700, arms=("A", "B", "B", "c")).assign(experiment="search", team="app"),
    ],
    ignore_index=True,
)
USERS["came back"] = np.where(USERS.sessions > 2, "Yes", "no")
SPEND = USERS[["experiment", "user_id", "variant", "revenue"]]
NAMES = (f"units_{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def cluster():
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None):
        yield


@pytest.fixture(params=["duckdb", "polars", "postgresql", "dask"])
def lazy(request):
    """Puts a frame into an engine."""
    if request.param == "postgresql":
        database = ibis.connect(request.getfixturevalue("postgres").new_database())
        yield lambda frame: database.create_table(next(NAMES), frame, temp=True)
        database.disconnect()
    elif request.param == "dask":
        import dask.dataframe as dd  # it cannot be imported on pandas 1

        request.getfixturevalue("cluster")
        yield lambda frame: dd.from_pandas(frame, npartitions=3)
    else:
        yield {"duckdb": duckdb.from_df, "polars": pl.LazyFrame}[request.param]


@pytest.fixture
def fetched(monkeypatch):
    """The number of rows in each answer of an engine."""
    sizes, collect = [], nw.LazyFrame.collect

    def counting(*arguments, **options):
        answer = collect(*arguments, **options)
        sizes.append(len(answer))
        return answer

    monkeypatch.setattr(nw.LazyFrame, "collect", counting)
    return sizes


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-7)
    pd.testing.assert_frame_equal(found.context, expected.context)
    assert (found.guesses, found.problems) == (expected.guesses, expected.problems)


def test_every_kind_of_metric_gives_what_a_frame_gives(lazy, fetched):
    options = {"covariates": {"revenue": "before"}, "rank": "orders", "context": "team"}
    options |= {"guardrails": "revenue/sessions"}
    found = ab.analyse(lazy(USERS), **options)
    assert max(fetched) < 50
    assert_same(found, ab.analyse(USERS, **options))
    assert set(found.table.metric) == {"bought", "orders", "revenue", "came back"} | {
        "revenue/sessions"
    }


def test_a_large_mean_in_one_experiment_costs_no_digits(lazy):
    moved = SPEND.assign(revenue=USERS.orders + 1e10 * (SPEND.experiment == "search"))
    expected = ab.analyse(SPEND.assign(revenue=USERS.orders)).table.p_value
    assert ab.analyse(lazy(moved)).table.p_value.tolist() == pytest.approx(expected.tolist(), 1e-3)
    constant = ab.analyse(lazy(SPEND.assign(revenue=0.1))).table
    assert constant.reason.str.contains("constant").all()


def test_bad_rows_are_found_and_stop_no_other_experiment(lazy):
    cart = SPEND[SPEND.experiment == "cart"]
    crossed = cart[3:4].replace({"control": "new", "new": "control"})
    tables = {
        "2 rows are exact copies": [cart, cart[:2]],
        "user_id 3 is in control and new": [cart, crossed],
        "user_id 5 has several rows": [cart, cart[5:6].assign(revenue=-1.0)],
        "variant is empty": [cart[1:], cart[:1].assign(variant=None)],
        "blank": [cart[1:], cart[:1].assign(revenue=np.nan)],
        "fine": [cart[1:], cart[:1].assign(variant=cart.variant.str.upper())],
    }
    parts = [part.assign(experiment=name) for name, parts in tables.items() for part in parts]
    results = ab.analyse(lazy(pd.concat(parts, ignore_index=True).astype({"variant": TEXT})))
    assert results.problems.keys() == set(list(tables)[:4])
    assert all(name in problem for name, problem in results.problems.items())
    assert results.table.status.tolist() == ["running", "finished"]
    assert "revenue is missing" in results.table.reason[0]
    assert results.table.p_value[1] == pytest.approx(ab.analyse(cart).table.p_value[0])


@pytest.mark.parametrize("kind", ["int64", "str"])
def test_some_units_of_a_large_table_are_checked_in_full(lazy, monkeypatch, kind):
    monkeypatch.setattr(in_engine, "_IDS_CHECKED", 200)
    table = SPEND[:900].astype({"user_id": kind})
    assert len(ab.analyse(lazy(table)).table) == 1
    with pytest.raises(InputError, match=r"at least \d+ rows are exact copies"):
        ab.analyse(lazy(pd.concat([table, table], ignore_index=True)))


def test_aggregates_in_an_engine_are_fetched(lazy):
    arms = pd.DataFrame({"arm": ["A", "B"], "users": [900, 800], "conversions": [45, 70]})
    assert_same(ab.analyse(lazy(arms)), ab.analyse(arms))


def test_what_an_engine_cannot_add_up_is_refused():
    with pytest.raises(InputError, match="'team' has the type String; cast it"):
        ab.analyse(pl.LazyFrame(USERS), "team")
    with pytest.raises(InputError, match="no rows"):
        ab.analyse(duckdb.from_df(SPEND).limit(0))


@pytest.fixture
def run(cli):
    def p_values(*arguments):
        done = cli("ab", *arguments, "--metrics", "revenue", "--rule", "paced", "--json")
        assert done.returncode == 0, done.stderr
        return {test["id"]: test["p_value"] for test in json.loads(done.stdout)["tests"]}

    return p_values


def test_the_command_leaves_large_parquet_in_its_engine(run, cli, monkeypatch, tmp_path, fetched):
    file = tmp_path / "units[1].parquet"
    backwards = SPEND[::-1].sample(frac=1, random_state=1).sort_values("experiment")[::-1]
    backwards.to_parquet(file)
    expected = run(file)
    monkeypatch.setattr(scanning, "_MOST_ROWS_LOADED", 100)
    found = run(file)
    assert list(found) == list(expected)
    assert found == pytest.approx(expected)
    assert 0 < max(fetched) < 10
    SPEND.to_parquet("parts", partition_cols=["experiment"])
    assert run("parts") == pytest.approx(expected)
    SPEND.astype({"revenue": "str"}).to_parquet(file)
    assert run(file) == pytest.approx(expected)
    SPEND.assign(revenue=SPEND.revenue.mask(SPEND.index == 8)).to_parquet(file)
    done = cli("ab", file, "--rule", "paced")
    assert "row 9: revenue is missing" in done.stdout + done.stderr


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgresql"])
def test_the_command_adds_up_a_table_in_its_database(run, cli, request, kind, fetched):
    database = "warehouse.db"
    if kind == "duckdb":
        with duckdb.connect(database) as connection:
            connection.from_df(SPEND).create("units")
    elif kind == "sqlite":
        with closing(sqlite3.connect(database)) as connection:
            SPEND.to_sql("units", connection, index=False)
    else:
        database = request.getfixturevalue("postgres").new_database()
        with closing(ibis.connect(database).con) as connection:
            ibis.postgres.from_connection(connection).create_table("units", SPEND)
    SPEND.to_csv("units.csv", index=False)
    assert run(database, "--table", "units") == pytest.approx(run("units.csv"))
    assert 0 < max(fetched) < 10
    done = cli("ab", database, "--table", 'units"; drop table units; --')
    assert done.returncode == 1
    assert "cannot read" in done.stderr
    assert "s3cret" not in done.stderr
    assert run(database, "--table", "units")


def test_a_database_that_is_not_there_is_not_made(cli, tmp_path):
    assert "there is no SQLite or DuckDB database" in cli("ab", "x.db", "--table", "t").stderr
    assert not list(tmp_path.iterdir())

"""Databases written by earlier releases, with simulated tests, must open whole for ever.

`python -m tests.stream.test_stored NAME` writes one with today's code, for a new format.
`next-levels.json` has the levels that each release itself went on to give.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

import alphainvest as ai
from alphainvest.records import Look
from alphainvest_storage.migrations.versions import r0001_ledger
from tests.simulated import CONTEXT, simulated

STORED = Path(__file__).parent / "stored"
NEXT_LEVELS = json.loads((STORED / "next-levels.json").read_text())


def unpacked(name, folder):
    path = folder / "stored.db"
    path.write_bytes(gzip.decompress((STORED / f"{name}.db.gz").read_bytes()))
    return path


@pytest.mark.parametrize("name", NEXT_LEVELS)
def test_a_stored_database_opens_verifies_and_goes_on_with_the_same_levels(name, tmp_path):
    path = unpacked(name, tmp_path)
    assert ai.list_streams(path) == sorted(NEXT_LEVELS[name])
    for each, levels in NEXT_LEVELS[name].items():
        with ai.open_stream(each, path) as stream:
            events = stream.verify()
            decided = stream.test_many(simulated(30, seed=9), CONTEXT)
            assert decided["level"].tolist()[:4] == pytest.approx(levels, rel=1e-9)
            assert stream.verify() >= events + 30


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_stored_stream_moves_to_another_database(name, storage, tmp_path):
    with ai.open_stream("everything", unpacked(name, tmp_path)) as stream:
        stream.export(tmp_path / "everything.jsonl")
    with ai.import_stream(tmp_path / "everything.jsonl", storage) as stream:
        status = stream.status()
        assert (status.tests, status.running, status.abandoned, status.invalid) == (125, 2, 1, 1)
        assert stream.looks("peeked")[0]["size"] == 10
        assert stream.finish("running", 0).rejected


def test_tables_of_format_1_migrate_on_postgresql(postgres, tmp_path):
    source = sa.create_engine(f"sqlite:///{unpacked('format-1-edges', tmp_path)}")
    target = sa.create_engine(postgres.new_database().replace("ql:", "ql+psycopg:"))
    tables = sa.MetaData()
    tables.reflect(source)
    with source.connect() as reading, target.begin() as writing:
        r0001_ledger.upgrade(Operations(MigrationContext.configure(writing)))
        tables.tables["alphainvest_version"].create(writing)
        for table in tables.sorted_tables:
            writing.execute(table.insert(), reading.execute(table.select()).mappings().all())
    for name, levels in NEXT_LEVELS["format-1-edges"].items():
        stream = ai.open_stream(name, target)
        decided = stream.test_many(simulated(30, seed=9), CONTEXT)
        assert decided["level"].tolist()[:4] == pytest.approx(levels, rel=1e-9)
        assert stream.status().version == 1
        stream.verify()
    target.dispose()


def test_an_export_of_format_1_imports_and_is_upgraded_by_one_call(storage):
    with ai.import_stream(STORED / "format-1.jsonl.gz", storage) as stream:
        before, history = stream.status(), stream.history()
        with pytest.raises(ai.InputError, match="upgrade"):
            stream.grant(1, "a cold start")
        after = stream.upgrade()
        assert (before.version, after.version) == (1, 2)
        assert (after.tests, after.running, after.wealth >= before.wealth) == (102, 1, True)
        assert stream.upgrade() == after
        assert stream.history().equals(history)
        assert stream.explain("s0-50").level == history["level"][51]
        assert stream.finish("running", 0).level == history["level"][0]
        assert stream.test_many(simulated(150, seed=3), CONTEXT)["rejected"].any()
        stream.verify()


def test_ids_stored_in_other_spellings_keep_their_answers(tmp_path):
    with ai.open_stream("spellings ", unpacked("format-1-edges", tmp_path)) as stream:
        events = stream.verify()
        for spelling in ("exp-1 ", "exp-1"):
            assert stream.test(spelling, 0, group=" g") == stream.decision("exp-1 ")
        table = {"id": ["caf\u00e9"], "p_value": [0.3], "team": ["cart"]}
        assert stream.test_many(table, ["team"])["level"][0] == stream.decision("cafe\u0301").level
        assert [stream.test(*each).position for each in [("twice", 0.4), ("twice ", 0.6)]] == [4, 5]
        assert stream.start("dropped").position == 6
        assert stream.verify() == events
        assert stream.finish("open", 0.5).position == 3
        final = ai.Evidence(0.8, look=Look(7, True, {"plan": 100}))
        assert [stream.peek(test, final).p_value for test in ("peeked", "poisoned")] == [0.2, 0.8]
        stream.export(tmp_path / "s.jsonl")
    assert ai.import_stream(tmp_path / "s.jsonl", "sqlite://").decision("open").id == " open"


def test_raw_data_get_the_p_values_of_release_0_1_and_keep_them_after_an_upgrade(tmp_path):
    control = [(n * 7 % 11) ** 2 for n in range(40)]
    treatment = [(n * 5 % 13) ** 2 + 20 for n in range(200)]
    units = {"arm": ["A"] * 40 + ["B"] * 200, "value": control + treatment}
    tests = {
        "means": ai.ab.means(control, treatment),
        "rank": ai.ab.rank([1, 2, 3, 5], [4, 6, 7, 8]),
    }

    def answers(stream):
        alone = [stream.test(name, evidence) for name, evidence in tests.items()]
        return alone + stream.test_group("table", ai.ab.analyse(units, "value"))

    with ai.open_stream("learner", unpacked("format-1-edges", tmp_path)) as stream:
        first = answers(stream)
        released = [1.9112783109404457e-05, 0.060601969712006126, 1.9112783109404457e-05]
        assert [answer.p_value for answer in first] == pytest.approx(released, rel=1e-9)
        stream.upgrade()
        assert answers(stream) == first


def decide_days(stream, last):
    looks = pd.read_csv(Path(__file__).parents[2] / "examples/simulated_daily.csv")
    options = {"guardrails": ["refunds"], "lower_is_better": ["refunds"], "context": ["team"]}
    results = ai.ab.analyse(looks[looks["date"] <= last], ["orders"], **options)
    return ai.experiments.decide(results, stream, longest=3, win_worth=50)


def test_stored_experiments_keep_their_verdicts_and_run_on(tmp_path):
    with ai.open_stream("experiments", unpacked("format-2", tmp_path)) as stream:
        before = {each.experiment: each for each in ai.experiments.page(stream).experiments}
        assert [before[name].verdict for name in ("one-click", "free-returns", "new-font")] == [
            "ship",
            "guardrail breached",
            "keep running",
        ]
        assert not decide_days(stream, "2024-03-31").attrs["problems"]
        assert stream.experiment("one-click").verdict().arms == before["one-click"].arms
        assert stream.experiment("new-font").verdict().units > before["new-font"].units
        stream.verify()


def write(path):
    with ai.open_stream("everything", path, history=simulated(200, seed=1), horizon=500) as stream:
        stream.start("running", {"team": "cart"})
        stream.test_many(simulated(120), CONTEXT)
        stream.test_group("group", {"a": 0, "b": 0.5, "c": ai.Evidence(0, invalid="uneven split")})
        stream.start("abandoned")
        stream.abandon("abandoned", "cancelled")
        stream.start("peeked")
        stream.peek("peeked", ai.Evidence(0.9, look=Look(10, False, {"plan": 100})))
    with ai.open_stream("corrected", path) as stream:
        stream.test_many(simulated(60), CONTEXT)
        stream.start_group("group", ["running", "cancelled"], prior_weight=2)
        stream.cancel("cancelled", "never built")
        stream.retract(stream.history(outcome="discovery")["id"][0], "a bug")
        stream.grant(2, "a cold start")
        stream.change(alpha=0.1, horizon=300)
        stream.test_many(simulated(40, seed=1), CONTEXT)
    with ai.open_stream("experiments", path) as stream:
        decide_days(stream, "2024-03-25")
    for rule in ai.rules.names():
        kind = ai.rules.rule_class(rule)
        if kind.final and not kind.example:
            with ai.open_stream(rule, path, rule) as stream:
                stream.test_many(simulated(40), CONTEXT)
                if not kind.refuses:
                    stream.start("running")
                    stream.test("held", 0, lag=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(new := Path(folder, "new.db"))
        with (STORED / f"{sys.argv[1]}.db.gz").open("xb") as file:
            file.write(gzip.compress(new.read_bytes(), mtime=0))
        found = NEXT_LEVELS[sys.argv[1]] = {}
        for each in ai.list_streams(new):
            with ai.open_stream(each, new) as stream:
                decided = stream.test_many(simulated(30, seed=9), CONTEXT)
                found[each] = decided["level"].tolist()[:4]
    (STORED / "next-levels.json").write_text(json.dumps(NEXT_LEVELS, indent=1) + "\n")

import gzip

import pytest
import sqlalchemy as sa

import alphainvest as ai
from alphainvest.rules.sums import BOOK, ROOM, ROWS
from alphainvest.rules.vectors import POOLED, TOTAL
from alphainvest_storage import log, rows, schema
from tests.simulated import CONTEXT, assert_same_decisions, simulated

EVENTS = "alphainvest_events"


@pytest.fixture
def stream(opener, monkeypatch):
    monkeypatch.setattr("alphainvest.stream.hashes._PAGE", 16)
    stream = opener()
    stream.test_many(simulated(80), CONTEXT)
    stream.start_group("g", ["a", "b"])
    stream.test_many(simulated(20, seed=1), CONTEXT)
    stream.finish("a", 0.2)
    return stream


def test_verify_fits_no_model(stream, monkeypatch):
    monkeypatch.setattr(stream.ledger.begin().accounts.decider.learner.__class__, "fit", None)
    assert stream.verify() > 103


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (f"UPDATE {EVENTS} SET p_value = p_value / 2 WHERE seq IN (30, 50)", "event 30 .* edited"),
        (f"UPDATE {EVENTS} SET rejected = NOT rejected WHERE seq = 31", "event 31 .* edited"),
        (f"UPDATE {EVENTS} SET context = '{{}}' WHERE seq = 32", "event 32 .* edited"),
        (f"UPDATE {EVENTS} SET data = hash WHERE kind = 'model'", r"event 2 \(model\)"),
        (f"DELETE FROM {EVENTS} WHERE seq = 33", "event 33 has been removed"),
        (f"DELETE FROM {EVENTS} WHERE kind = 'finish'", "has been removed"),
        (
            f"UPDATE {EVENTS} SET seq = -seq WHERE seq IN (40, 41);"
            f"UPDATE {EVENTS} SET seq = 81 + seq WHERE seq < 0",
            "event 40 .* moved",
        ),
        ("UPDATE alphainvest_streams SET seq = seq - 1", "does not end where"),
        ("UPDATE alphainvest_streams SET state = hash", "state is not what the log gives"),
        (
            "UPDATE alphainvest_streams SET totals = replace(totals, 'invalid\":0', 'invalid\":1')",
            "invalid 1, but the log gives 0",
        ),
    ],
)
def test_verify_names_the_first_event_that_differs(stream, engine, edit, message):
    with engine.begin() as connection:
        for statement in edit.split(";"):
            connection.exec_driver_sql(statement)
    with pytest.raises(ai.VerificationError, match=message):
        stream.verify()


@pytest.fixture
def overlapping(opener):
    stream = opener("saffron")
    for number in range(40):
        stream.start(number)
        if number >= 10:
            stream.finish(number - 10, 0.9 * (number % 3 > 0))
    return stream


def store_state(engine, state):
    with engine.begin() as connection:
        connection.execute(sa.update(schema.streams).values(state=state.tobytes()))


def test_a_state_whose_accounts_are_all_pooled_verifies_and_goes_on(overlapping, engine):
    """Release 0.1 stored this form."""
    now, level = overlapping.ledger.begin(), overlapping.status().next_level
    pooled = now.rule.comparable(now.accounts.state)
    pooled[BOOK + ROOM] = (len(pooled) - BOOK - ROWS) / POOLED
    assert len(pooled) > len(now.accounts.state) + POOLED
    store_state(engine, pooled)
    assert overlapping.verify()
    assert overlapping.start("next").level == pytest.approx(level, rel=1e-12)
    overlapping.finish(35, 0.0)
    overlapping.test("last", 0.3)
    assert overlapping.verify()


@pytest.mark.parametrize("wrong", [7.0, -3.0, float("nan"), float("inf")])
def test_a_changed_account_is_found(overlapping, engine, wrong):
    right = overlapping.ledger.begin().accounts.state
    for at in (BOOK + ROOM, BOOK + ROWS + TOTAL, -4, -3, -2, -1):
        state = right.copy()
        state[at] = wrong
        store_state(engine, state)
        with pytest.raises(ai.VerificationError, match="state is not what the log gives"):
            overlapping.verify()


def test_a_forged_decision_is_found_even_with_the_hashes_redone(stream, engine):
    with engine.begin() as connection:
        ledger, digest, forged = log.Log(connection, 1), b"", []
        for event in ledger.between(1, 1000):
            event = event._replace(level=event.level * (1.001 if event.seq == 60 else 1))
            forged.append(event._replace(hash=(digest := rows.chain(digest, event[:-1]))))
        connection.execute(sa.delete(schema.events))
        ledger.insert(forged)
        connection.execute(sa.update(schema.streams).values(hash=digest))
    with pytest.raises(ai.VerificationError, match=r"event 60 .* has level .* but the rule gives"):
        stream.verify()


def test_batches_are_verified_whole_across_pages(opener, monkeypatch):
    monkeypatch.setattr("alphainvest.stream.hashes._PAGE", 7)
    stream = opener("batch-bh")
    result = stream.test_many(simulated(60).assign(batch=[n // 10 for n in range(60)]))
    assert result["rejected"].any()
    assert stream.verify() == 122


def test_a_stream_moves_between_databases_and_goes_on_the_same(stream, storage, tmp_path):
    stream.export(tmp_path / "there.jsonl.gz")
    with ai.import_stream(tmp_path / "there.jsonl.gz", tmp_path / "other.db") as there:
        there.export(tmp_path / "back.jsonl")
    ai.import_stream(tmp_path / "back.jsonl", storage, "back").close()
    with ai.import_stream(tmp_path / "back.jsonl", storage, "back") as back:
        assert back.history().equals(stream.history())
        assert back.finish("b", 0) == stream.finish("b", 0)
        more = simulated(80, seed=2)
        assert_same_decisions(back.test_many(more, CONTEXT), stream.test_many(more, CONTEXT))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: lines[:-3], "cut short"),
        (lambda lines: lines[:20] + lines[21:], "event 21 .* edited or moved"),
        (lambda lines: [*lines[:-1], lines[-1][:30]], "is not part of an exported stream"),
        (lambda lines: [line.replace(b'"level":', b'"lvl":') for line in lines], "damaged"),
        (lambda lines: [lines[0].replace(b'"version":2', b'"version":3')], "newer release"),
        (lambda lines: [b'{"id": 1}'], "is not a stream"),
        (lambda lines: [gzip.compress(b"x")], "line 1"),
    ],
)
def test_a_damaged_export_imports_nothing(tmp_path, damage, message):
    stream, path = ai.open_stream("s", "sqlite://", "paced"), tmp_path / "s.jsonl"
    stream.test_many(simulated(30))
    stream.export(path)
    path.write_bytes(b"\n".join(damage(path.read_bytes().splitlines())))
    with pytest.raises(ai.AlphaInvestError, match=message):
        ai.import_stream(path, tmp_path / "a.db")
    assert ai.list_streams(tmp_path / "a.db") == []


def test_an_import_never_replaces_another_stream(stream, opener, storage, tmp_path):
    stream.export(tmp_path / "s.jsonl")
    opener("paced", "taken", create=True)
    with pytest.raises(ai.ConflictError, match="another stream is named 'taken'"):
        ai.import_stream(tmp_path / "s.jsonl", storage, "taken")

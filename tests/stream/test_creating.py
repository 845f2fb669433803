import subprocess
import sys

import pytest
import sqlalchemy as sa

import alphainvest as ai
from alphainvest_storage import schema
from tests.simulated import assert_replays

REFUSED = [
    lambda stream: stream.test("a", 1.3),
    lambda stream: stream.test("a", 0.1, penalty_weight=2),
    lambda stream: stream.finish("a", 0.1),
    lambda stream: stream.start("a"),
    lambda stream: stream.abandon(""),
    lambda stream: stream.cancel(""),
    lambda stream: stream.retract("a", ""),
    lambda stream: stream.abandon_stale(-1),
    lambda stream: stream.change(horizn=3),
    lambda stream: stream.grant(1, "a cold start"),
    lambda stream: stream.test_many({"id": ["a", "a"], "p_value": [0.1, 0.2]}),
    lambda stream: stream.test_many({"id": ["a"], "p_value": [0.1], "prior_weight": [2]}),
]


@pytest.mark.parametrize("call", REFUSED)
def test_a_refused_first_write_leaves_nothing(tmp_path, call):
    with ai.open_stream("s", tmp_path / "a.db", "batch-bh") as stream:
        with pytest.raises(ai.AlphaInvestError):
            call(stream)
        assert (stream.status().tests, len(stream.history())) == (0, 0)
    assert not list(tmp_path.iterdir())


def test_the_first_successful_write_stores_the_stream(opener, storage):
    stream = opener("paced", alpha=0.1)
    assert ai.list_streams(storage) == []
    level = stream.status().next_level
    assert stream.test("a", 0.5).level == level
    assert opener(create=False).alpha == 0.1


@pytest.mark.parametrize("ending", ["stream.close()", "", "ai.open_stream('s', path).test(1, 1)"])
def test_a_program_that_only_sets_a_stream_up_keeps_its_settings(tmp_path, ending):
    program = (
        f"import alphainvest as ai; path = {str(tmp_path / 'a.db')!r}\n"
        f"stream = ai.open_stream('s', path, 'paced', alpha=0.1)\n{ending}"
    )
    if ending:
        exec(program, {})
    else:
        subprocess.run([sys.executable, "-c", program], check=True)
    with ai.open_stream("s", tmp_path / "a.db", create=False) as stream:
        assert (stream.rule, stream.alpha) == ("paced", 0.1)


def test_of_two_new_streams_with_one_name_the_first_to_write_wins(opener):
    streams = []
    for alpha in (0.1, 0.1, 0.2):
        streams.append(opener("paced", alpha=alpha))
        streams[-1].ledger.forget_unsent()  # as if each were in a process of its own
    first, same, other = streams
    first.test("a", 0)
    assert same.test("b", 0.5).position == 2
    with pytest.raises(ai.ConflictError, match=r"has alpha 0\.1, not 0\.2"):
        other.test("c", 0.5)
    assert_replays(first)


def test_a_stream_created_in_a_transaction_that_rolls_back_is_created_again(engine):
    stream = ai.open_stream("s", engine, "paced")
    with engine.connect() as connection:
        stream.within(connection).test("dropped", 0)
        connection.rollback()
    assert ai.list_streams(engine) == []
    assert stream.test("kept", 0).position == 1
    assert_replays(stream)


def dump(engine):
    with engine.connect() as connection:
        return {
            table: [
                dict(zip(table.c.keys(), row, strict=True))
                for row in connection.execute(table.select())
            ]
            for table in schema.metadata.sorted_tables
        }


def restore(engine, tables):
    with engine.begin() as connection:
        for table, rows in tables.items():
            connection.execute(table.delete())
            if rows:
                connection.execute(table.insert(), rows)


@pytest.mark.parametrize("successor", ["other", "late"])
def test_after_a_restore_an_open_stream_never_writes_into_another(opener, engine, successor):
    early = opener("paced", "early")
    early.test("a", 0.5)
    backup = dump(engine)
    late = opener("paced", "late")
    for stream in (early, late):
        for test in "bcd":  # enough to be taken for the sole writer
            stream.test(test, 0.5)
    key = late.ledger.begin().snapshot.head.id
    restore(engine, backup)
    opener("paced", successor).test("x", 0.5)
    with engine.begin() as connection:  # the successor gets the old key on either database
        connection.execute(
            sa.update(schema.streams).where(schema.streams.c.id > key).values(id=key)
        )
        of_successor = schema.events.c.stream_id > key
        connection.execute(sa.update(schema.events).where(of_successor).values(stream_id=key))

    for call in (lambda: late.test("e", 0), late.status, late.history):
        with pytest.raises(ai.NotFoundError, match=r"restore .* Open it again"):
            call()
    assert opener(name=successor).history()["id"].tolist() == ["x"]
    assert early.test("e", 0).position == 2
    assert_replays(early)

"""PostgreSQL as platforms run it: behind a pooler, in other encodings, with other settings."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

import alphainvest as ai
from alphainvest_storage import schema, text
from alphainvest_storage.database import Database
from tests.simulated import assert_replays, send_each, simulated
from tests.storage.hosts import MODES, stored_ids

ENGINES = MODES["postgresql"]
OURS_OR_THEIRS = pytest.mark.parametrize("reach", [str, ENGINES["default"]], ids=["url", "engine"])


@OURS_OR_THEIRS
def test_pgbouncer_shares_its_sessions_and_none_keeps_anything_of_ours(postgres, require, reach):
    require("pgbouncer")
    direct = postgres.new_database()
    with psycopg.connect(direct) as connection:
        connection.execute("ALTER ROLE CURRENT_USER SET extra_float_digits = 0")
        connection.execute("ALTER ROLE CURRENT_USER SET synchronous_commit = off")
    with postgres.pgbouncer(direct, sessions=1) as url:

        def work(number):
            with ai.open_stream("s", reach(url), "lord++") as stream:
                send_each(stream, simulated(15, seed=number))
                stream.test_many(simulated(30, seed=10 + number))
                return stream.verify()

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, range(3)))
        with psycopg.connect(url) as stranger:
            left = stranger.execute(
                "SELECT current_setting('lock_timeout'), current_setting('extra_float_digits'),"
                " current_setting('synchronous_commit'), count(*) FROM pg_prepared_statements"
            )
            assert left.fetchone() == ("0", "0", "off", 0)
    assert len(stored_ids(direct)) == 135


def test_the_wait_for_a_lock_ends_through_pgbouncer_too(postgres, require):
    require("pgbouncer")
    direct = postgres.new_database()
    with postgres.pgbouncer(direct) as url, ai.open_stream("s", url, "lord++", timeout=0.2) as it:
        it.test("a", 0)
        with psycopg.connect(direct) as rival:
            rival.execute("SELECT * FROM alphainvest_streams FOR UPDATE")
            with pytest.raises(ai.StorageError, match="locked too long"):
                it.test("b", 0)


@OURS_OR_THEIRS
def test_a_write_is_flushed_whatever_the_sessions_default(postgres, reach):
    database = Database(reach(postgres.url() + "?options=-csynchronous_commit%3Doff"))
    assert database.write(lambda it: it.scalar(sa.text("SHOW synchronous_commit"))) == "on"
    database.engine.dispose()


@pytest.mark.parametrize("mode", ["default", "AUTOCOMMIT", "psycopg2"])
def test_floats_come_back_whole_from_a_session_that_rounds_them(postgres, mode):
    engine = ENGINES[mode](postgres.new_database() + "?options=-cextra_float_digits%3D0")
    stream, frame = ai.open_stream("s", engine, "lord++"), simulated(10)
    assert send_each(stream, frame) == send_each(stream, frame)
    assert_replays(stream)
    with engine.connect() as connection:
        assert stream.within(connection).verify() == stream.verify()
        assert connection.scalar(sa.text("SHOW extra_float_digits")) == "0"
    engine.dispose()


@pytest.mark.parametrize(
    ("encoding", "reach"),
    [("LATIN1", str), ("LATIN1", ENGINES["default"]), ("WIN1251", str), ("SQL_ASCII", str)],
)
def test_any_text_is_kept_in_any_encoding(postgres, encoding, reach):
    url = postgres.encoded_database(encoding)
    storage, name = reach(url), "caisse 東京"
    ids = ["café", "caÿ", "ca東", "тест 🙂", "x\x7f{006771}"]
    frame = simulated(30).assign(id=[f"批{number}" for number in range(30)], team="zażółć")
    with ai.open_stream(name, storage, "lord++") as stream:
        for _ in range(2):
            for test in ids:
                stream.test(test, 0.5, {"città": "東京"}, group=f"α {test}")
            stream.test_many(frame, ["team"])
        assert sorted(stream.history(search="ca")["id"]) == ids[:3]
        assert len(stream.history(search="批")) == 30
        assert stream.history()["città"][0] == "東京"
    assert ai.list_streams(storage) == [name]
    assert stored_ids(url, name) == [*ids, *frame["id"]]
    if encoding == "LATIN1":  # as the first release stored it, and as the platform's queries see it
        with psycopg.connect(url) as plain:
            assert plain.execute("SELECT 1 FROM alphainvest_events WHERE test_id = 'café'").rowcount


@given(st.text(st.sampled_from("\x7f{}0aé東ÿ\U0010ffff")) | st.text(), st.text(max_size=3))
def test_escaped_text_is_latin1_and_comes_back(start, end):
    escapes = text._escapes_for("LATIN1")
    for original in (start + end, f"{start}\x7f{{00{end}6771}}"):
        assert escapes.load(escapes.store(original).encode("latin1").decode("latin1")) == original


def test_every_text_column_has_a_type_that_escapes():
    for table in schema.metadata.tables.values():
        assert not [each for each in table.columns if isinstance(each.type, sa.String)]


def test_the_tables_go_where_the_hosts_schema_map_says(storage, tmp_path):
    if storage.startswith("sqlite"):
        plain, attach = sa.create_engine(storage), f"ATTACH '{tmp_path / 'b.db'}' AS \"Tenant 1\""
        sa.event.listen(plain, "connect", lambda driver, _: driver.execute(attach))
    else:
        plain = ENGINES["default"](sa.make_url(storage).set(username="tester"))
        with plain.begin() as connection:
            connection.exec_driver_sql('DROP SCHEMA IF EXISTS "Tenant 1" CASCADE')
            connection.exec_driver_sql('CREATE SCHEMA "Tenant 1"')
    engine = plain.execution_options(schema_translate_map={None: "Tenant 1"})
    stream = ai.open_stream("s", engine, "lord++")
    stream.test("a", 0)
    stream.test_many(simulated(30))
    with engine.begin() as connection:
        stream.within(connection).test_many(simulated(30, seed=1))
    assert len(stored_ids(engine)) == 61
    assert not [name for name in sa.inspect(plain).get_table_names() if "alphainvest" in name]
    plain.dispose()

"""`within` in an async host."""

import asyncio
import threading

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, create_async_engine

import alphainvest as ai
from alphainvest.context.outcomes import OutcomeModel
from alphainvest.stream import models
from tests.simulated import CONTEXT, assert_replays, simulated
from tests.storage.hosts import stored_ids

DRIVERS = ["sqlite+aiosqlite", "postgresql+psycopg", "postgresql+asyncpg"]


@pytest.fixture(params=DRIVERS)
def url(request, tmp_path):
    if request.param.startswith("sqlite"):
        return sa.make_url(f"{request.param}:///{tmp_path / 'a.db'}?timeout=120")
    plain = request.getfixturevalue("postgres").new_database()
    return sa.make_url(plain).set(drivername=request.param)


def run(url, work, **options):
    async def main():
        engine = create_async_engine(url, **options)
        try:
            return await work(engine)
        finally:
            await engine.dispose()

    return asyncio.run(main())


async def directly(stream, connection, name, *arguments):
    return await getattr(stream.within(connection), name)(*arguments)


async def through_run_sync(stream, connection, name, *arguments):
    return await connection.run_sync(lambda it: getattr(stream.within(it), name)(*arguments))


@pytest.mark.parametrize("call", [directly, through_run_sync])
@pytest.mark.parametrize("begin", [lambda engine: engine.connect(), AsyncSession])
def test_decisions_commit_or_roll_back_with_the_callers_rows(url, begin, call):
    stream, frame = ai.open_stream("s", url, "lord++"), simulated(60)

    async def work(engine):
        async with engine.begin() as connection:
            await connection.exec_driver_sql("CREATE TABLE launches (id TEXT)")
        for end in ("rollback", "commit"):
            async with begin(engine) as connection:
                assert (await call(stream, connection, "test", end, 0)).position == 1
                await connection.execute(sa.text("INSERT INTO launches VALUES (:id)"), {"id": end})
                decided = await call(stream, connection, "test_many", frame)
                with pytest.raises(ai.ConflictError):
                    await call(stream, connection, "test", end, 1)
                assert decided.equals(await call(stream, connection, "test_many", frame))
                assert (await call(stream, connection, "status")).tests == 61
                await getattr(connection, end)()
        async with engine.connect() as connection:
            return (await connection.scalars(sa.text("SELECT id FROM launches"))).all()

    assert run(url, work) == ["commit"]
    assert stored_ids(url) == ["commit", *frame["id"]]
    stream.close()


def test_tasks_share_a_stream_that_learns_and_fits_leave_the_loop_free(url, monkeypatch):
    stream, fit, fitted_on = ai.open_stream("s", url, create=True), models.fit, set()
    monkeypatch.setattr(models, "fit", lambda *it: fitted_on.add(threading.get_ident()) or fit(*it))

    async def task(engine, seed):
        for row in simulated(10, seed).to_dict("records"):
            async with engine.begin() as connection:
                context = {name: row[name] for name in CONTEXT}
                await stream.within(connection).test(row["id"], row["p_value"], context)

    async def work(engine):
        await asyncio.gather(*(task(engine, seed) for seed in range(4)))
        scoped = async_scoped_session(lambda: AsyncSession(engine), asyncio.current_task)
        pages = [page async for page in stream.within(scoped).history_pages()]
        await scoped.remove()
        return sum(map(len, pages))

    assert run(url, work) == 40
    assert fitted_on
    assert threading.get_ident() not in fitted_on
    assert_replays(stream)
    stream.close()


def test_the_fit_that_an_experiments_start_is_due_leaves_the_loop_free(url, monkeypatch):
    stream, fit, fitted_on = ai.open_stream("s", url), OutcomeModel.fit, set()
    stream.test_many(simulated(20))
    monkeypatch.setattr(
        OutcomeModel, "fit", lambda past: fitted_on.add(threading.get_ident()) or fit(past)
    )

    async def work(engine):
        async with engine.begin() as connection:
            await stream.within(connection).experiment("x").start(["B"], planned_size=1000)

    run(url, work)
    assert fitted_on
    assert threading.get_ident() not in fitted_on
    stream.close()


def test_a_connection_in_autocommit_mode_cannot_be_joined(url):
    async def work(engine):
        async with engine.connect() as connection:
            with pytest.raises(ai.InputError, match="autocommit"):
                await stream.within(connection).test("a", 0)
        for storage in (engine, engine.sync_engine):
            with pytest.raises(ai.InputError, match="give the database's URL"):
                ai.open_stream("s", storage)

    with ai.open_stream("s", url, "lord++", create=True) as stream:
        run(url, work, isolation_level="AUTOCOMMIT")
    assert stored_ids(url) == []


def test_a_host_with_no_blocking_driver_opens_the_stream_on_its_connection(url):
    async def work(engine):
        async with engine.begin() as connection:
            await connection.run_sync(lambda it: ai.open_stream("s", it, "lord++").test("a", 0))

    run(url, work)
    assert stored_ids(url) == ["a"]

"""The Engines that platforms make, and what another process finds in their databases."""

import sys

import sqlalchemy as sa

import alphainvest as ai


def _begin_by_hand(url):
    """SQLAlchemy's recipe for SQLite transactions that include reads and savepoints."""
    engine = sa.create_engine(url, connect_args={"isolation_level": None})
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def _with(driver=None, **options):
    def make(url):
        url = sa.make_url(url)
        return sa.create_engine(url.set(drivername=driver or url.drivername), **options)

    return make


_PSYCOPG, _PSYCOPG2 = "postgresql+psycopg", "postgresql+psycopg2"
MODES = {
    "sqlite": {
        "default": _with(),
        "AUTOCOMMIT": _with(isolation_level="AUTOCOMMIT"),
        "EXCLUSIVE": _with(connect_args={"isolation_level": "EXCLUSIVE"}),
        "begin by hand": _begin_by_hand,
        "no pool": _with(poolclass=sa.NullPool),
        "one connection": _with(poolclass=sa.StaticPool),
    },
    "postgresql": {
        "default": _with(_PSYCOPG),
        "AUTOCOMMIT": _with(_PSYCOPG, isolation_level="AUTOCOMMIT"),
        "SERIALIZABLE": _with(_PSYCOPG, isolation_level="SERIALIZABLE"),
        "autocommit=True": _with(_PSYCOPG, connect_args={"autocommit": True}),
        "psycopg2": _with(_PSYCOPG2),
        "psycopg2 AUTOCOMMIT": _with(_PSYCOPG2, isolation_level="AUTOCOMMIT"),
    },
}
if sys.version_info >= (3, 12):
    MODES["sqlite"]["autocommit=True"] = _with(connect_args={"autocommit": True})
    MODES["sqlite"]["autocommit=False"] = _with(connect_args={"autocommit": False})


def stored_ids(storage, name="s"):
    """The tests that a new connection finds, in a ledger that verifies."""
    with ai.open_stream(name, storage, create=False) as stream:
        stream.verify()
        return stream.history()["id"].tolist()

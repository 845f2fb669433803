"""Bring a database's tables to this release's schema.

A revision is a module `versions/rNNNN_name.py` with a function `upgrade(op)`. It gets Alembic's
operations as an argument: Alembic's own runner keeps them in globals, which a host's migration may
be using.
"""

import importlib
import pkgutil

import sqlalchemy as sa

from alphainvest.errors import StorageError
from alphainvest_storage.migrations import versions
from alphainvest_storage.schema import REVISION, VERSION_TABLE

_SCHEMA_LOCK = 0x616C_7068_6169_6E76
_version = sa.Table(
    VERSION_TABLE,
    sa.MetaData(),
    sa.Column("version_num", sa.String(32), nullable=False),
    sa.PrimaryKeyConstraint("version_num", name=f"{VERSION_TABLE}_pkc"),
)


def revision(connection: sa.Connection) -> str | None:
    """The schema's revision; None if the tables do not exist. A newer release's is refused."""
    schema = connection.schema_for_object(_version)
    if not sa.inspect(connection).has_table(VERSION_TABLE, schema):
        return None
    found: str | None = connection.scalar(sa.select(_version))
    if found is not None and not (found.isdigit() and found <= REVISION):
        raise StorageError(
            f"the database has schema revision {found}, from a newer release of alphainvest; "
            f"this release knows up to {REVISION}. Upgrade alphainvest; nothing was changed"
        )
    return found


def upgrade(connection: sa.Connection) -> None:
    """Run the missing revisions inside the connection's write transaction."""
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
    found = revision(connection) or ""
    if found == REVISION:
        return
    operations = Operations(MigrationContext.configure(connection))
    for name in sorted(module.name for module in pkgutil.iter_modules(versions.__path__)):
        if name[1:5] > found:
            importlib.import_module(f"{versions.__name__}.{name}").upgrade(operations)
    _version.create(connection, checkfirst=True)
    connection.execute(_version.delete())
    connection.execute(_version.insert().values(version_num=REVISION))

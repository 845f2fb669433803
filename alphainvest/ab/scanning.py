"""Large Parquet files and databases' tables, opened so that their rows stay where they are."""

import glob
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from alphainvest.ab.sources import LazyTable
from alphainvest.errors import AlphaInvestError, InputError, StorageError, require_extra
from alphainvest.tables.columns import unique_names
from alphainvest.wording import argument

_MOST_ROWS_LOADED = 500_000
"""A Parquet file with no more rows is read whole, which is quicker than starting an engine."""

_ROW = "file_row_number"
_PANDAS_INDEX = "__index_level_0__"
_ROWS_SEEN = 1000


@contextmanager
def scan(
    source: str, read: Callable[[], pd.DataFrame], table: str | None = None
) -> Iterator[LazyTable | pd.DataFrame]:
    """The data for `analyse`, which can be used within the block.

    Args:
        source: A file, or a folder of Parquet files; with `table`, a database's file or URL.
        read: Reads the whole of a file.
        table: A table or view, perhaps as schema.name.
    """
    path = Path(source).expanduser()
    with ExitStack() as stack:
        if table is not None:
            yield _database_table(source, table, stack)
        elif "://" not in source and _holds_parquet(path):
            yield LazyTable(_parquet_folder(path, stack))
        elif "://" not in source and _is_large_parquet(path):
            yield _parquet_file(path, read, stack)
        else:
            yield read()


def _starts_with(path: Path, mark: bytes, offset: int = 0) -> bool:
    """A pipe is not looked into, as its bytes can be read only once."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(offset + len(mark))[offset:] == mark
    except OSError:
        return False


def _holds_parquet(path: Path) -> bool:
    try:
        return path.is_dir() and any(path.rglob("*.parquet"))
    except OSError:
        return False


def _is_large_parquet(path: Path) -> bool:
    """A file that is damaged, or has numbers written as text, is left to the ordinary reader."""
    if not _starts_with(path, b"PAR1"):
        return False
    import pyarrow as pa
    import pyarrow.parquet

    from alphainvest.ab.columns import UNNAMED, Sheet
    from alphainvest.ab.in_memory import spells_numbers
    from alphainvest.ab.names import ROLES

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            names = file.schema_arrow.names
            if file.metadata.num_rows <= _MOST_ROWS_LOADED or names != unique_names(names):
                return False
            top = next(file.iter_batches(_ROWS_SEEN)).to_pandas()
    except (pa.ArrowException, OSError):
        return False
    sheet = Sheet(top, {}, UNNAMED)
    return _ROW not in names and not any(spells_numbers(top[name]) for name in sheet.spare(ROLES))


def _duckdb(stack: ExitStack, database: Path | None = None) -> Any:
    import duckdb

    settings: Any = {
        "autoinstall_known_extensions": False,
        # DuckDB would keep the file's pages in memory, and spill to the working folder.
        "enable_external_file_cache": False,
        "temp_directory": stack.enter_context(tempfile.TemporaryDirectory()),
    }
    connection = duckdb.connect(database or ":memory:", database is not None, settings)
    stack.enter_context(connection).execute("SET enable_progress_bar = false")
    return connection


def _parquet_file(path: Path, read: Callable[[], pd.DataFrame], stack: ExitStack) -> LazyTable:
    import narwhals as nw

    with _reporting(str(path)):
        pattern = glob.escape(str(path.absolute()))
        rows = _duckdb(stack).read_parquet(pattern, file_row_number=True, hive_partitioning=False)
    table = nw.from_native(rows).drop(_PANDAS_INDEX, strict=False)
    return LazyTable(table.with_columns(nw.col(_ROW) + 1), _ROW, read)


def _parquet_folder(path: Path, stack: ExitStack) -> Any:
    """Folders named like experiment=checkout become a column."""
    import narwhals as nw

    with _reporting(str(path)):
        pattern = f"{glob.escape(str(path.absolute()))}/**/*.parquet"
        rows = _duckdb(stack).read_parquet(pattern, union_by_name=True, hive_partitioning=True)
    return nw.from_native(rows).drop(_PANDAS_INDEX, strict=False)


def _database_table(database: str, table: str, stack: ExitStack) -> LazyTable:
    import narwhals as nw

    from alphainvest_storage.addresses import describe, parse_url, scrub, sqlite_file

    url = parse_url(database)
    schema, _, name = table.rpartition(".")
    with _reporting(describe(url), lambda text: scrub(text, url)):
        if (path := sqlite_file(url)) is not None and _starts_with(path, b"DUCK", offset=8):
            quoted = ['"' + part.replace('"', '""') + '"' for part in table.split(".")]
            rows = _duckdb(stack, path).table(".".join(quoted))
        else:
            rows = _ibis(url, path, stack).table(name, database=schema or None)
    return LazyTable(nw.from_native(rows))


def _ibis(url: Any, path: Path | None, stack: ExitStack) -> Any:
    """A connection that can only read."""
    kind = url.get_backend_name()
    if kind not in ("sqlite", "postgresql"):
        raise InputError(
            f"{argument('table')} reads DuckDB, SQLite and PostgreSQL, not {kind}; "
            "from Python, give alphainvest.ab.analyse an Ibis table of that database"
        )
    require_extra("sql", "ibis", "adding up a table inside its database")
    import ibis

    if kind == "sqlite":
        if path is None or not _starts_with(path, b"SQLite format 3\0"):
            raise InputError(f"there is no SQLite or DuckDB database '{url.database or ''}'")
        file = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
        return ibis.sqlite.from_connection(stack.enter_context(closing(file)))
    import psycopg

    address = url.set(drivername="postgresql").render_as_string(hide_password=False)
    try:
        server = stack.enter_context(closing(psycopg.connect(address, autocommit=True)))
    except psycopg.OperationalError as error:
        raise StorageError(str(error)) from None
    server.read_only = True
    return ibis.postgres.from_connection(server)


@contextmanager
def _reporting(source: str, scrub: Callable[[str], str] = str) -> Iterator[None]:
    """Each engine has errors of its own. Within the block they become ours, with no secrets."""
    try:
        yield
    except StorageError as error:
        raise StorageError(f"{source}: {scrub(error.args[0].splitlines()[0])}") from None
    except AlphaInvestError:
        raise
    except Exception as error:
        reason = scrub(str(error).partition("\n")[0])
        raise InputError(f"cannot read {source}: {type(error).__name__}: {reason}") from None

"""Files with more columns than fit in memory, read some columns at a time."""

import csv
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from alphainvest.errors import InputError, LimitError
from alphainvest.regression.encoding import Floats, as_numbers, is_number, listing
from alphainvest.tables import find_column
from alphainvest.tables.columns import ROW_NAMES, unique_names
from alphainvest.tables.limits import MAX_COLUMNS

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
SLAB_CELLS = 10_000_000
"""How much of a file is in memory at once."""
MAX_ROWS = 1_000_000
_MANY_COLUMNS = 1000
_MANY_BYTES = 500_000_000


class WideFile:
    """A Parquet, CSV or TSV file that `streaming` reads some columns at a time.

    It must hold numbers only, in at most a million rows. A text file must be UTF-8, with its header
    first. It is read once, into a temporary file of 8 bytes for each cell.

    Args:
        path: The file.
        exclude: Columns to leave out, such as identifiers.
        separator: The character between the fields of a text file, if its name does not say.

    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "genes.csv")
    ...     _ = path.write_text("sample,y,a,b\\ns1,1.5,0,1\\n")
    ...     WideFile(path, exclude=["sample"]).names
    ['y', 'a', 'b']
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        exclude: Sequence[str] = (),
        separator: str | None = None,
    ) -> None:
        self._path = Path(path).expanduser()
        self._parquet: Any = None
        self._separator = separator or _SEPARATORS.get(self._path.suffix.lower())
        with self._reading():
            if self._path.suffix.lower() == ".parquet":
                self._parquet = pyarrow.parquet.ParquetFile(self._path)
                self._schema = self._parquet.schema_arrow
                self._header = self._schema.names
            elif self._separator:
                self._header = _header(self._path, self._separator)
            else:
                raise InputError("a wide file's name must end with .parquet, .csv or .tsv")
        unwanted = {find_column(self._header, name) for name in exclude}
        unwanted |= {ROW_NAMES, "__index_level_0__"}
        self.names: list[str] = [name for name in self._header if name not in unwanted]
        self._spooled: list[Floats] = []
        self._place = {name: index for index, name in enumerate(self.names)}

    def read(self, names: list[str]) -> pd.DataFrame:
        """Some columns.

        Args:
            names: Their exact names.

        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = Path(folder, "genes.csv").write_text("a,b\\n0,1\\n2,3\\n")
        ...     WideFile(Path(folder, "genes.csv")).read(["b"])["b"].tolist()
        [1.0, 3.0]
        """
        with self._reading():
            if self._parquet is not None:
                self._require_numbers(names)
                table = self._parquet.read(names, use_threads=False)
                frame: pd.DataFrame = table.to_pandas(ignore_metadata=True, use_threads=False)
                return frame
            self._spooled = self._spooled or list(self._spool())
        places = [self._place[name] for name in names]
        values = np.concatenate([part[places] for part in self._spooled], axis=1)
        rows = pd.RangeIndex(2, values.shape[1] + 2, name="row")
        return pd.DataFrame(values.T, rows, names, copy=False)

    def _require_numbers(self, names: list[str]) -> None:
        """Of other cells there is no telling how much memory they take, once unpacked."""
        _check_rows(self._parquet.metadata.num_rows)
        tests = (
            pa.types.is_floating,
            pa.types.is_integer,
            pa.types.is_boolean,
            pa.types.is_decimal,
        )
        kinds = {name: self._schema.field(name).type for name in names}
        others = {kind for kind in set(kinds.values()) if not any(test(kind) for test in tests)}
        if others:
            culprits = listing(name for name in names if kinds[name] in others)
            raise InputError(f"{culprits} must hold numbers, or be excluded")

    def _spool(self) -> Iterator[Floats]:
        """Runs of rows, each in a temporary file in which a column's cells lie together."""
        chunks = pd.read_csv(
            self._path,
            sep=self._separator,
            header=0,
            names=self._header,
            usecols=self.names,
            chunksize=max(1, SLAB_CELLS // len(self.names)),
            low_memory=False,
        )
        with chunks:
            for chunk in chunks:
                _check_rows(chunk.index.max() + 1)
                chunk.index = (chunk.index + 2).rename("row")
                for name in chunk.columns[[not is_number(kind) for kind in chunk.dtypes]]:
                    chunk[name] = as_numbers(chunk[name])
                with tempfile.TemporaryFile() as file:
                    chunk.to_numpy(float).T.tofile(file)
                    yield np.memmap(file, float, "r", shape=chunk.shape[::-1])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except LimitError:
            raise
        except (ValueError, csv.Error, pa.ArrowException) as error:
            raise InputError(f"cannot read '{self._path}' as a wide file: {error}") from None


def too_wide(path: str | os.PathLike[str], separator: str | None = None) -> bool:
    """Whether a file is better read as a `WideFile` than whole."""
    file = Path(path).expanduser()
    separator = separator or _SEPARATORS.get(file.suffix.lower())
    if not file.is_file():
        return False
    if file.suffix.lower() == ".parquet":
        try:
            columns = int(pyarrow.parquet.read_metadata(file).num_columns)
        except pa.ArrowException:  # The usual reader says what is wrong with it.
            return False
    elif separator:
        with file.open("rb") as text:
            columns = text.readline(_MANY_BYTES).count(separator.encode()) + 1
    else:
        return False
    return columns > (_MANY_COLUMNS if file.stat().st_size > _MANY_BYTES else MAX_COLUMNS)


def _check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise LimitError(f"a wide file may have {MAX_ROWS:,} rows, and this one has more")


def _header(path: Path, separator: str) -> list[str]:
    with path.open(encoding="utf-8-sig", newline="") as text:
        return unique_names(next(csv.reader(text, delimiter=separator), []))

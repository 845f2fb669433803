"""How large a table may be. Anything past these is refused before the work starts."""

from alphainvest.errors import LimitError

MAX_BYTES = 8 << 30
MAX_WORKBOOK_BYTES = 2 << 30
MAX_ROW_BYTES = 4 << 20
MAX_COLUMNS = 30_000
MAX_CELLS = 1_000_000_000
MAX_LOOSE_CELLS = 100_000_000  # In a workbook, JSON or a query, where each cell is an object.
MAX_NESTING = 32

# Past its first megabytes, no real table packs this well; a file made to fill the memory does.
MAX_PACKING = 250
FREELY_PACKED_BYTES = 128 << 20


def allowed_size(packed: int, limit: int = MAX_BYTES) -> int:
    """The most that so many packed bytes may unpack to."""
    return min(limit, max(FREELY_PACKED_BYTES, MAX_PACKING * packed))


def check_size(size: int, packed: int | None = None, limit: int = MAX_BYTES) -> None:
    """Refuse content that is too large, or that came from too few bytes.

    Args:
        size: Its bytes once unpacked.
        packed: The bytes of the file that it came from, if that was compressed.
        limit: The most bytes that its format may have.
    """
    if size > limit:
        raise LimitError(f"the content unpacks to over the limit of {limit >> 30} GiB; split it")
    if packed is not None and size > allowed_size(packed, limit):
        raise LimitError(
            f"the file unpacks to over {MAX_PACKING} times its size, which is the limit; "
            "if it is a real table, save it as plain CSV"
        )


def check_shape(rows: int, columns: int, cells: int = MAX_CELLS) -> None:
    """Refuse a table with too many columns or cells."""
    if columns > MAX_COLUMNS:
        raise LimitError(f"the table has {columns:,} columns; the limit is {MAX_COLUMNS:,}")
    if rows * columns > cells:
        raise LimitError(
            f"the table spans {rows:,} rows and {columns:,} columns; the limit is {cells:,} cells"
        )

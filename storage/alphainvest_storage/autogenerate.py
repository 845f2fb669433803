"""An Alembic plugin that keeps a host's `revision --autogenerate` from dropping our tables.

Alembic loads it whenever it is imported, so it imports nothing else.
"""

import logging
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_PREFIX = "alphainvest_"
_log = logging.getLogger("alembic.autogenerate.alphainvest")


def _keep_our_tables(context: Any, changes: Any) -> None:
    from alembic.operations.ops import DropTableOp

    dropped = {each.table_name for each in changes.ops if isinstance(each, DropTableOp)}
    ours = {name for name in dropped if name.startswith(_PREFIX)}
    # A table's indexes are dropped by a step of their own.
    changes.ops = [each for each in changes.ops if getattr(each, "table_name", None) not in ours]
    if ours:
        _log.info("Keeping %s, which alphainvest migrates itself", ", ".join(sorted(ours)))


class _Plugin(ModuleType):
    """Alembic's first plugin loaders want a collection of modules, and its later ones a module."""

    def __iter__(self) -> Iterator[ModuleType]:
        yield self

    def setup(self, registry: Any) -> None:
        """Look over the changes once all others have proposed theirs."""
        from alembic.util import DispatchPriority

        last = DispatchPriority.LAST
        registry.add_autogenerate_comparator(_keep_our_tables, "autogenerate", priority=last)


plugin = _Plugin(__name__)

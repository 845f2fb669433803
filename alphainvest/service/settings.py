"""What a server process needs to know. It comes from the environment, as workers inherit that."""

import math
import os
import re
from dataclasses import dataclass, field
from typing import Self

from alphainvest.errors import InputError
from alphainvest.wording import shown
from alphainvest_storage.engines import DEFAULT_TIMEOUT

_VARIABLES = {
    "token": "ALPHAINVEST_TOKEN",
    "read_token": "ALPHAINVEST_READ_TOKEN",
    "storage": "ALPHAINVEST_STORAGE",
    "timeout": "ALPHAINVEST_TIMEOUT",
    "prefix": "ALPHAINVEST_PREFIX",
}
PREFIX = re.compile(r"(/(?!\.+(/|\Z))[\w.~-]+)*", re.ASCII)


@dataclass(frozen=True)
class Settings:
    """One deployment's secrets and database.

    Attributes:
        token: Lets a request read and write; `read_token` lets it only read.
        timeout: How many seconds a request may wait for its turn, and then for a lock.
        prefix: The path under which clients reach the service, if a proxy gives it one.
    """

    token: str = field(repr=False)
    read_token: str | None = field(default=None, repr=False)
    storage: str | None = field(default=None, repr=False)
    timeout: float = DEFAULT_TIMEOUT
    prefix: str = ""

    def __post_init__(self) -> None:
        for name, token in self.tokens().items():
            if not re.fullmatch(r"[!-~]{1,1024}", token):
                raise InputError(
                    f"{name} must be 1 to 1,024 ASCII letters, digits or signs, with no spaces"
                )
        if self.token == self.read_token:
            raise InputError("the two tokens are the same, so readers could write; change one")
        if not 0 < self.timeout <= 86_400:
            raise InputError("the timeout must be a number of seconds above 0, at most 86,400")
        if not PREFIX.fullmatch(self.root_path):
            raise InputError(
                f"the prefix is {shown(self.prefix)}; give a path such as /tools/alphainvest"
            )

    @property
    def root_path(self) -> str:
        """The prefix, with no slash at its end."""
        return self.prefix.removesuffix("/")

    @classmethod
    def from_environment(cls, token: str = "") -> Self:
        """Read the variables. `token` stands in if there is no ALPHAINVEST_TOKEN."""
        found = {name: os.environ.get(each, "").strip() for name, each in _VARIABLES.items()}
        try:
            timeout = float(found["timeout"] or DEFAULT_TIMEOUT)
        except ValueError:
            timeout = math.nan
        return cls(
            token=found["token"] or token,
            read_token=found["read_token"] or None,
            storage=found["storage"] or None,
            timeout=timeout,
            prefix=found["prefix"],
        )

    def environment(self) -> dict[str, str]:
        """The variables from which `from_environment` reads these settings."""
        return {each: str(getattr(self, name) or "") for name, each in _VARIABLES.items()}

    def tokens(self) -> dict[str, str]:
        """The tokens in use, by the name of their variable."""
        both = {_VARIABLES["token"]: self.token, _VARIABLES["read_token"]: self.read_token}
        return {name: token for name, token in both.items() if token is not None}

"""Rules by name. A rule's module is imported when it is first asked for."""

import difflib
import importlib
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from alphainvest.errors import InputError
from alphainvest.rules.base import Rule

DEFAULT_RULE = "contextual"

R = TypeVar("R", bound=Rule)

_RULES: dict[str, str | type[Rule]] = {
    "contextual": "contextual:Contextual",
    "cautious": "cautious:Cautious",
    "paced": "paced:Paced",
    "cwlord": "cwlord:CwLord",
    "lord++": "accounts:LordPlusPlus",
    "saffron": "accounts:Saffron",
    "addis": "accounts:Addis",
    "alpha-investing": "accounts:AlphaInvesting",
    "lord-discard": "accounts:LordDiscard",
    "lord3": "investing:Lord3",
    "lord-dep": "investing:LordDep",
    "foster-stine": "investing:FosterStine",
    "gai": "gai:Gai",
    "weighted-gai++": "decay:WeightedGai",
    "decay-lord": "decay:DecayLord",
    "lond": "lond:Lond",
    "lond-max": "lond:LondMax",
    "lond-dep": "lond:LondDep",
    "e-lond": "lond:ELond",
    "alpha-spending": "spending:AlphaSpending",
    "fallback": "spending:Fallback",
    "addis-spending": "spending:AddisSpending",
    "addis-exhaustive": "spending:AddisExhaustive",
    "suplord": "suplord:SupLord",
    "batch-bh": "batches:BatchBH",
    "batch-prds": "batches:BatchPRDS",
    "batch-storey": "batches:BatchStorey",
    "toad": "upgrading:Toad",
    "online-bh": "upgrading:OnlineBH",
    "online-ebh": "upgrading:OnlineEBH",
}


def names() -> list[str]:
    """The name of every registered rule."""
    return list(_RULES)


def register(cls: type[R]) -> type[R]:
    """Make a rule's class available by its name, in this process. Use it as a decorator.

    The class's annotated attributes become its options. A built-in rule cannot be replaced.
    """
    if not (isinstance(cls, type) and issubclass(cls, Rule)):
        raise InputError(f"{cls!r} is not a rule; subclass alphainvest.rules.PlainRule")
    missing = [word for word in ("name", "summary") if not isinstance(getattr(cls, word, 0), str)]
    if missing := missing + sorted(cls.__abstractmethods__):
        raise InputError(f"{cls.__name__} must define {', '.join(missing)}")
    if isinstance(_RULES.get(cls.name), str):
        raise InputError(f"'{cls.name}' is a built-in rule; give {cls.__name__} another name")
    if "__dataclass_fields__" not in vars(cls):
        dataclass(frozen=True, kw_only=True)(cls)
    _RULES[cls.name] = cls
    return cls


def rule_class(name: str) -> type[Rule]:
    """The class of a registered rule."""
    entry = _RULES.get(name) if isinstance(name, str) else None
    if entry is None:
        close = difflib.get_close_matches(str(name).lower(), _RULES, n=1)
        hint = f"did you mean '{close[0]}'? " if close else ""
        if str(name).endswith(("-async", "-lag", "-minibatch")):
            hint += "a rule takes this form by itself when tests overlap, lag or share a group; "
        raise InputError(f"there is no rule {name!r}; {hint}the rules are {', '.join(_RULES)}")
    if isinstance(entry, str):
        module, _, attribute = entry.partition(":")
        found: type[Rule] = getattr(importlib.import_module(f"{__package__}.{module}"), attribute)
        return found
    return entry


def make_rule(name: str, version: int | None = None, **options: Any) -> Rule:
    """A rule with checked options.

    Args:
        name: A registered rule.
        version: One of the rule's `versions()`; the latest by default.
        options: Alpha, the seed, and the rule's own.
    """
    cls = rule_class(name)
    known = [field.name for field in fields(cls) if field.init and field.name != "version"]
    if "lambda" in options and "lambda_" in known:
        value = options.pop("lambda")
        if options.setdefault("lambda_", value) != value:
            raise InputError("lambda and lambda_ are one option, and they differ; give only one")
    for option in options:
        if option not in known:
            raise InputError(f"{name} has no option '{option}'; it has {', '.join(known)}")
    if version is None or _check_version(cls, version) == cls.versions()[-1]:
        return cls(**options)
    return cls(version=int(version), **options)


def _check_version(cls: type[Rule], version: int) -> int:
    if isinstance(version, bool) or version not in cls.versions():
        have = " and ".join(map(str, cls.versions()))
        raise InputError(f"{cls.name} has no version {version!r} in this release, only {have}")
    return version

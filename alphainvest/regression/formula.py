"""Formulas such as `log(price) ~ area * C(zone) + .`, read without running any code.

Formula libraries hand their text to `eval`. Here every name is swapped for a placeholder before
parsing and only looked up afterwards, so neither a formula nor a column's name can do anything.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError, LimitError
from alphainvest.regression.encoding import as_numbers
from alphainvest.tables.columns import find_column
from alphainvest.tables.rows import row_numbers

MAX_TERMS = 100_000
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "I": np.positive,
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "log10", "log1p", "log2", "sqrt")},
}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_TOKEN = re.compile(
    r"`(?P<quoted>[^`]+)`|(?P<number>\d*\.?\d+(?:[eE][-+]?\d+)?)(?![\w.])"
    r"|(?P<name>[\w.]+)|(?P<sign>\*\*|[-+*/:^()~])|(?P<other>\S)"
)
_SLOT = re.compile(r"_(\d+)")

Term = tuple[str, ...]
"""The names of the variables whose product a term is."""


@dataclass
class Formula:
    """A formula's response and terms, and the values of every variable that it names."""

    frame: pd.DataFrame
    response: str = ""
    terms: list[Term] = field(default_factory=list)
    variables: dict[str, "pd.Series[Any]"] = field(default_factory=dict)
    _names: list[str] = field(default_factory=list)
    _used: set[str] = field(default_factory=set)
    _rest: list[str] = field(default_factory=list)

    def read(self, text: str) -> "Formula":
        """Fill in the response, the terms and the variables."""
        sides = _TOKEN.sub(self._disarm, text).split("~")
        try:
            left, right = (ast.parse(" ".join(side.split()), mode="eval").body for side in sides)
            self.response = self._variable(left)
            self._rest = [name for name in self.frame.columns if name not in self._used]
            terms = self._expand(right)
        except (RecursionError, MemoryError):
            raise LimitError("the formula is too long; write . for all other columns") from None
        except InputError:
            raise
        except (SyntaxError, ValueError):
            raise InputError(
                f"cannot read the formula '{text[:200]}'; write it like y ~ a + b, "
                "with `backticks` around a name that has spaces or signs"
            ) from None
        self.terms = sorted(terms, key=len)
        return self

    def _disarm(self, token: re.Match[str]) -> str:
        if token["other"]:
            raise InputError(
                f"the formula cannot hold {token[0]!r}; put `backticks` around a column's name"
            )
        if token["number"] or token["sign"]:
            # Python's ** binds as tightly as a formula's colon does.
            return {":": "**", "^": "**"}.get(token[0], token[0])
        if token["name"] == ".":
            return "..."
        self._names.append(token["quoted"] or token["name"])
        return f" _{len(self._names) - 1} "

    def _expand(self, node: ast.expr) -> list[Term]:
        steps = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            steps.append((node.op, node.right))
            node = node.left
        terms = {frozenset(term): term for term in self._product(node)}
        for sign, operand in reversed(steps):
            if isinstance(sign, ast.Sub) and isinstance(operand, ast.Constant):
                raise _no_intercept()
            for term in self._expand(operand):
                if isinstance(sign, ast.Add):
                    terms.setdefault(frozenset(term), term)
                else:
                    terms.pop(frozenset(term), None)
        return list(terms.values())

    def _product(self, node: ast.expr) -> list[Term]:
        match node:
            case ast.Constant(value=1):
                return []
            case ast.Constant(value=0) | ast.UnaryOp(operand=ast.Constant(value=1)):
                raise _no_intercept()
            case ast.Constant(value=value) if value is ...:
                self.variables.update(self.frame[self._rest].items())  # type: ignore[arg-type]
                return [(name,) for name in self._rest]
            case ast.BinOp(left, ast.Pow(), ast.Constant(value=int(order))) if order > 0:
                terms = base = self._expand(left)
                if len(base) == 1:
                    raise InputError(f"write a power of a column as I({self._label(node)})")
                for _ in range(min(order, len(base)) - 1):
                    terms = terms + _cross(terms, base)
                return terms
            case ast.BinOp(left, ast.Pow() | ast.Mult() as sign, right):
                first, second = self._expand(left), self._expand(right)
                main_effects = first + second if isinstance(sign, ast.Mult) else []
                return main_effects + _cross(first, second)
            case ast.BinOp():
                raise InputError(f"write arithmetic on columns as I({self._label(node)})")
        return [(self._variable(node),)]

    def _variable(self, node: ast.expr) -> str:
        match node:
            case ast.Name():
                values = self._column(node)
                name = str(values.name)
            case ast.Call(function, [ast.Name() as column]) if self._label(function) == "C":
                values, name = self._column(column).astype("category"), self._label(node)
            case _:
                with np.errstate(all="ignore"):
                    values, name = pd.Series(self._compute(node)), self._label(node)
                if len(values) != len(self.frame):
                    raise InputError(f"'{name}' in the formula names no column")
        self.variables[name] = values
        return name

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Name():
                return as_numbers(self._column(node))
            case ast.Constant(value=int(number) | float(number)):
                return np.float64(str(number))
            case ast.UnaryOp(ast.USub(), operand):
                return -self._compute(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return self._apply(node, _ARITHMETIC[type(sign)], left, right)
            case ast.Call(function, [argument]):
                if known := _FUNCTIONS.get(self._label(function).removeprefix("np.")):
                    return self._apply(node, known, argument)
        raise InputError(
            f"a formula cannot compute '{self._label(node)}'; "
            f"its functions are C, {', '.join(_FUNCTIONS)}"
        )

    def _apply(self, node: ast.expr, function: Callable[..., Any], *operands: ast.expr) -> Any:
        """An undefined result is an error: as a missing value it would drop its row unseen."""
        inputs = [self._compute(operand) for operand in operands]
        result = function(*inputs)
        undefined = np.flatnonzero(~np.isfinite(result) & ~np.isnan(sum(inputs)))
        if len(undefined):
            row = row_numbers(self.frame)[undefined[0]] if np.ndim(result) else "any"
            raise InputError(f"row {row}: {self._label(node)} has no finite value")
        return result

    def _column(self, node: ast.Name) -> "pd.Series[Any]":
        name = find_column(self.frame, self._label(node))
        self._used.add(name)
        # From here on, labels have the frame's own spelling.
        self._names[int(node.id[1:])] = name
        return self.frame[name]

    def _label(self, node: ast.expr) -> str:
        text = ast.unparse(node).replace(" ** ", "^").replace("...", ".")
        return _SLOT.sub(lambda slot: self._names[int(slot[1])], text)


def _cross(first: list[Term], second: list[Term]) -> list[Term]:
    if len(first) * len(second) > MAX_TERMS:
        raise LimitError(f"the formula has more than {MAX_TERMS:,} interactions; name fewer")
    products = (tuple(dict.fromkeys(a + b)) for a in first for b in second)
    unique: dict[frozenset[str], Term] = {}
    for term in products:
        unique.setdefault(frozenset(term), term)
    return list(unique.values())


def _no_intercept() -> InputError:
    return InputError("every model has an intercept; take the 0 or -1 out of the formula")

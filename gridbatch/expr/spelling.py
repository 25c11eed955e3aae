"""Expressions as users write them, for messages and plans."""

import reprlib
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa

_MAX_CHARACTERS = 100_000


class Text(NamedTuple):
    plain: str
    needs_parentheses: bool = False

    @property
    def enclosed(self) -> str:
        return f"({self.plain})" if self.needs_parentheses else self.plain


Spelling = Callable[[Sequence[Text], str], Text]
"""Writes a function from the texts of its operands and of its detail."""


def spell(spelling: Spelling, operands: Sequence[Text], detail: str) -> Text:
    text = spelling(operands, detail)
    # A tree that shares its operands can double in length at each level.
    return text if len(text.plain) <= _MAX_CHARACTERS else Text(f"{text.plain[:1000]} ...", True)


def leaf(operands: Sequence[Text], detail: str) -> Text:
    return Text(detail)


def infix(symbol: str) -> Spelling:
    return lambda operands, _: Text(f" {symbol} ".join(text.enclosed for text in operands), True)


def prefix(symbol: str) -> Spelling:
    return lambda operands, _: Text(symbol + operands[0].enclosed, True)


def called(name: str) -> Spelling:
    return lambda operands, detail: Text(f"{name}({_arguments(operands, detail)})")


def method(name: str, *leading: str) -> Spelling:
    def spelling(operands: Sequence[Text], detail: str) -> Text:
        arguments = _arguments([*map(Text, leading), *operands[1:]], detail)
        return Text(f"{operands[0].enclosed}.{name}({arguments})")

    return spelling


def _arguments(operands: Sequence[Text], detail: str) -> str:
    return ", ".join(filter(None, [*(text.plain for text in operands), detail]))


def show_settings(settings: Any) -> str:
    return ", ".join(map(_show_setting, settings or ()))


def _show_setting(setting: object) -> str:
    return repr(setting) if isinstance(setting, str) else reprlib.repr(setting)


def show_constant(constant: pa.Scalar) -> str:
    if pa.types.is_temporal(constant.type):
        return str(constant)
    value = constant.as_py()
    return str(value) if isinstance(value, Decimal) else repr(value)

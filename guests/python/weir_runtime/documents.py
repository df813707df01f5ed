"""Strict JSON, to and from text."""

import enum
import functools
import json
from datetime import date
from decimal import Decimal
from typing import Any, NoReturn

from .hints import is_record, members
from .problems import Unfit


class Written(float):
    """A JSON number that keeps its digits, for a `Decimal` to be made of."""

    def __init__(self, digits: str) -> None:
        self.digits = digits


def parse(text: str, keep_digits: bool = False) -> Any:
    try:
        return (_decode_written if keep_digits else _decode)(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise Unfit(f"not valid JSON ({error})") from None


def write(value: Any) -> bytes:
    try:
        return _encode(value).encode()
    except UnicodeEncodeError:
        raise Unfit("it holds a lone surrogate, which UTF-8 cannot express") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise Unfit(f"it cannot be written as JSON ({error})") from None


def _reject(word: str) -> NoReturn:
    raise ValueError(f"{word} is no JSON value")


def _simplify(value: Any) -> Any:
    kind: type = type(value)
    if is_record(kind):
        return {it.name: getattr(value, it.attribute) for it in _members(kind)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return str(value)
    raise TypeError(f"it holds a value of the type {kind.__name__}")


_members = functools.cache(members)
_decode = json.JSONDecoder(parse_constant=_reject).decode
_decode_written = json.JSONDecoder(parse_constant=_reject, parse_float=Written).decode
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_simplify
).encode

"""Converts one value between its Python type and what a column stores."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import repeat
from operator import countOf, floordiv, sub, truediv
from typing import Any

from .problems import Unfit

_LEAST_INTEGER = -(2**63)
_GREATEST_INTEGER = 2**63 - 1

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

# Until 2106, a double holds a time in seconds to a quarter of a microsecond, which rounds exactly.
_EXACT_AS_SECONDS = 2**32 * 1_000_000

# Plain notation spells out every zero that an exponent stands for.
_GREATEST_EXPONENT = 1_000_000


def read_text(stored: bytes) -> str:
    try:
        return stored.decode()
    except UnicodeDecodeError as error:
        raise Unfit(f"it is not UTF-8 from byte {error.start} on") from None


def read_number(stored: int) -> float:
    if float(stored) != stored:
        raise Unfit("it does not fit in a double")
    return float(stored)


def read_timestamp(stored: int) -> datetime:
    try:
        return _EPOCH + _MICROSECOND * stored
    except OverflowError:
        raise Unfit("it does not fit in `datetime`") from None


def read_timestamps(column: Sequence[int]) -> list[datetime] | None:
    """Converts a whole column, with no Python code for each value, unless one is unusual."""
    distinct = set(column)
    if not distinct or min(distinct) < 0 or max(distinct) >= _EXACT_AS_SECONDS:
        return None
    if len(distinct) * 2 > len(column):
        return list(_from_seconds(column))
    # In a busy stream, many rows have the same millisecond.
    converted = dict(zip(distinct, _from_seconds(distinct), strict=True))
    return list(map(converted.__getitem__, column))


def _from_seconds(micros: Iterable[int]) -> Iterator[datetime]:
    """This takes half as long as arithmetic with `timedelta`."""
    return map(datetime.fromtimestamp, map(truediv, micros, repeat(1e6)), repeat(UTC))


def store_boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise _wrong_type("bool", value)
    return value


def store_integer(value: Any) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise _wrong_type("int", value)
    if not _LEAST_INTEGER <= value <= _GREATEST_INTEGER:
        raise Unfit("it does not fit in 64 bits")
    return int(value)


def store_number(value: Any) -> float:
    if not isinstance(value, float | int) or isinstance(value, bool):
        raise _wrong_type("float", value)
    try:
        return float(value)
    except OverflowError:
        raise Unfit("it does not fit in `float`") from None


def store_timestamp(value: Any) -> int:
    if not isinstance(value, datetime):
        raise _wrong_type("datetime", value)
    if value.utcoffset() is None:
        raise Unfit("it has no time zone; give it one, as in `datetime.now(UTC)`")
    return (value - _EPOCH) // _MICROSECOND


def store_timestamps(column: Sequence[Any]) -> list[int] | None:
    """Converts a whole column, with no Python code for each value, unless one is unusual."""
    if countOf(map(type, column), datetime) != len(column):
        return None
    # The records of one window share the objects of its bounds. Hashing a `datetime` is slow.
    distinct = dict(zip(map(id, column), column, strict=True))
    since = map(sub, distinct.values(), repeat(_EPOCH))
    try:
        micros = list(map(floordiv, since, repeat(_MICROSECOND)))
    except TypeError:
        return None
    if len(micros) == len(column):
        return micros
    return list(map(dict(zip(distinct, micros, strict=True)).__getitem__, map(id, column)))


def store_decimal(value: Any) -> bytes:
    if type(value) is int:
        value = Decimal(value)
    if not isinstance(value, Decimal):
        raise _wrong_type("Decimal", value)
    if not value.is_finite() or abs(value.adjusted()) > _GREATEST_EXPONENT:
        raise Unfit("it is not a plain decimal number")
    return format(value, "f").encode()


def store_text(value: Any) -> str:
    """The result is a plain `str`, even for a subclass."""
    return _encode(value).decode()


def _encode(value: Any) -> bytes:
    if not isinstance(value, str):
        raise _wrong_type("str", value)
    try:
        return str.encode(value)
    except UnicodeEncodeError:
        raise Unfit("it holds a lone surrogate, which UTF-8 cannot express") from None


def store_binary(value: Any) -> bytes:
    if not isinstance(value, bytes):
        raise _wrong_type("bytes", value)
    return value


def store_pairs(value: Any) -> list[tuple[bytes, bytes | None]]:
    if not isinstance(value, list | tuple) or not all(map(_is_pair, value)):
        raise Unfit("expected a list of (str, bytes or None)")
    return [(_encode(name), None if it is None else store_binary(it)) for name, it in value]


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _wrong_type(expected: str, value: Any) -> Unfit:
    return Unfit(f"expected {expected}, and got {type(value).__name__}")

"""The contract's columns, to and from lists of values."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

from wit_world.imports import records

from .fields import Field, Row
from .input import Stored

_TO_FLAGS = bytes.maketrans(b"01", b"\0\1")
_TO_DIGITS = bytes.maketrans(b"\0\1", b"01")

# What a null's slot holds, if not empty bytes.
_FILLERS = {
    "boolean": False,
    "integer": 0,
    "timestamp": 0,
    "number": 0.0,
    "string": "",
    "pairs": (),
}

_TYPE_NAMES = {it: it.name.lower() for it in records.FieldType}


def fields_of(row: Row) -> list[records.Field]:
    return [records.Field(it.name, records.FieldType[it.kind.type.upper()]) for it in row.fields]


def names_and_types(fields: Sequence[records.Field]) -> list[tuple[str, str]]:
    return [(it.name, _TYPE_NAMES[it.type]) for it in fields]


def read(column: records.Column, field_type: str, rows: int) -> Stored:
    stored = column.values.value
    values: list[Any]
    match field_type:
        case "boolean":
            values = list(map(bool, _read_bits(stored, rows)))
        case "integer" | "number" | "timestamp":
            values = stored
        case "binary":
            values = _read_bytes(stored)
        case "pairs":
            entry_values = _with_nulls(_read_bytes(stored.values), stored.present)
            entries = list(zip(_read_texts(stored.names), entry_values, strict=True))
            values = [entries[start:end] for start, end in pairwise(stored.offsets)]
        case _:
            values = _read_texts(stored)
    return Stored(_with_nulls(values, column.present), has_nulls=column.present is not None)


def write(field: Field, values: list[Any]) -> records.Column:
    field_type, present = field.kind.type, None
    if field.optional:
        values, present = _without_nulls(values, _FILLERS.get(field_type, b""))
    match field_type:
        case "boolean":
            stored = records.Values_Bits(_write_bits(values))
        case "integer" | "timestamp":
            stored = records.Values_Integers(values)
        case "number":
            stored = records.Values_Numbers(values)
        case "string":
            stored = records.Values_Packed(_write_texts(values))
        case "pairs":
            stored = records.Values_Pairs(_write_pairs(values))
        case _:
            stored = records.Values_Packed(_write_bytes(values))
    return records.Column(stored, present)


def _read_bits(bits: bytes, count: int) -> bytes:
    digits = format(int.from_bytes(bits, "little"), f"0{count}b")
    return digits[::-1][:count].encode().translate(_TO_FLAGS)


def _read_bytes(packed: records.Packed) -> list[bytes]:
    data = packed.data
    return [data[start:end] for start, end in pairwise(packed.offsets)]


def _read_texts(packed: records.Packed) -> list[str]:
    if not packed.data.isascii():
        return list(map(bytes.decode, _read_bytes(packed)))
    text = packed.data.decode()
    return [text[start:end] for start, end in pairwise(packed.offsets)]


def _with_nulls(values: list[Any], present: bytes | None) -> list[Any]:
    if present is None:
        return values
    flags = _read_bits(present, len(values))
    return [value if flag else None for value, flag in zip(values, flags, strict=True)]


def _without_nulls(values: list[Any], filler: Any) -> tuple[list[Any], bytes | None]:
    if None not in values:
        return values, None
    present = _write_bits([it is not None for it in values])
    return [filler if it is None else it for it in values], present


def _write_bits(flags: Sequence[bool]) -> bytes:
    digits = bytes(flags).translate(_TO_DIGITS)[::-1]
    return int(digits or b"0", 2).to_bytes((len(flags) + 7) // 8, "little")


def _write_bytes(values: Sequence[bytes]) -> records.Packed:
    return records.Packed(_offsets(values), b"".join(values))


def _write_texts(values: Sequence[str]) -> records.Packed:
    text = "".join(values)
    if not text.isascii():
        return _write_bytes(list(map(str.encode, values)))
    return records.Packed(_offsets(values), text.encode())


def _write_pairs(rows: Sequence[Sequence[tuple[bytes, bytes | None]]]) -> records.Pairs:
    entries = list(chain.from_iterable(rows))
    names = _write_bytes([name for name, _ in entries])
    values, present = _without_nulls([value for _, value in entries], b"")
    return records.Pairs(_offsets(rows), names, _write_bytes(values), present)


def _offsets(items: Sequence[Sequence[Any]]) -> list[int]:
    return list(accumulate(map(len, items), initial=0))

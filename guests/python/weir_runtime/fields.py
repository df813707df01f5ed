"""Which field type an annotation stands for, and how its values are converted."""

import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, get_origin

from weir import Refuse
from weir._types import Pairs

from . import documents, values
from .hints import examine, is_record, members, spelling
from .problems import Mistake, Unfit
from .shapes import shaper, unchanged

Convert = Callable[[Any], Any]

_TEXTS = ("string", "json", "decimal", "binary")


@dataclass(frozen=True)
class Kind:
    """`reads` has a converter for each field type that it accepts. The first is its own."""

    reads: Mapping[str, Convert]
    store: Convert

    @property
    def type(self) -> str:
        return next(iter(self.reads))

    @property
    def is_mutable(self) -> bool:
        """Such a value is stored as soon as it is emitted, before the child can change it."""
        return self.type in ("json", "pairs")


_KINDS: dict[Any, Kind] = {
    bool: Kind({"boolean": unchanged}, values.store_boolean),
    int: Kind({"integer": unchanged}, values.store_integer),
    float: Kind({"number": unchanged, "integer": values.read_number}, values.store_number),
    datetime: Kind({"timestamp": values.read_timestamp}, values.store_timestamp),
    Decimal: Kind({"decimal": Decimal}, values.store_decimal),
    str: Kind(dict.fromkeys(_TEXTS, unchanged) | {"binary": values.read_text}, values.store_text),
    bytes: Kind(
        {"binary": unchanged, "string": str.encode, "json": str.encode, "decimal": str.encode},
        values.store_binary,
    ),
    Pairs: Kind({"pairs": Pairs}, values.store_pairs),
}


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    optional: bool
    attribute: str = ""

    def store(self, value: Any) -> Any:
        if value is None and self.optional:
            return None
        try:
            return self.kind.store(value)
        except Unfit as unfit:
            raise Refuse(f"field `{self.name}`: {unfit}") from None


@dataclass(frozen=True)
class Row:
    """A dataclass, or without a `record` the lone value `message`."""

    fields: list[Field] = field(default_factory=list)
    record: type | None = None


def row_of(annotation: Any, *, for_input: bool) -> Row:
    found = examine(annotation)
    if not found.json and len(found.choices) == 1 and is_record(found.choices[0]):
        row = record_row(found.choices[0], for_input=for_input)
        if not row.fields:
            name = found.choices[0].__name__
            raise Mistake(f"`{name}` has no fields; annotate one, as in `sensor: str`")
        return row
    if found.json or found.choices in ([str], [bytes]) or _is_document(found.choices):
        return Row([Field("message", _kind_of(annotation, for_input), found.optional)])
    raise Mistake(
        f"`{spelling(annotation)}` cannot be a row; use a class with `@dataclass`, "
        "or str, bytes or weir.Json for the lone field `message`"
    )


def record_row(record: type, *, for_input: bool) -> Row:
    fields: list[Field] = []
    for member in members(record):
        if for_input and not member.settable:
            continue
        try:
            kind = _kind_of(member.annotation, for_input)
        except Mistake as mistake:
            raise Mistake(f"field `{member.attribute}` of `{record.__name__}`: {mistake}") from None
        if any(it.name == member.name for it in fields):
            raise Mistake(f"`{record.__name__}` has two fields named `{member.name}`")
        optional = examine(member.annotation).optional
        fields.append(Field(member.name, kind, optional, member.attribute))
    return Row(fields, record)


def kind_for(field_type: str) -> Kind:
    """For a field that no annotation describes."""
    return next((it for it in _KINDS.values() if it.type == field_type), None) or _json_kind(Any)


def _kind_of(annotation: Any, for_input: bool) -> Kind:
    found = examine(annotation)
    if found.json or _is_document(found.choices):
        return _json_kind(annotation if for_input else Any)
    if len(found.choices) == 1 and found.choices[0] in _KINDS:
        return _KINDS[found.choices[0]]
    raise Mistake(
        f"`{spelling(annotation)}` is no field type; use bool, int, float, str, bytes, datetime, "
        "Decimal, weir.Json or weir.Pairs, each perhaps with `| None`"
    )


def _is_document(choices: list[Any]) -> bool:
    return bool(choices) and all(
        (get_origin(it) or it) in (dict, list) or is_record(it) or typing.is_typeddict(it)
        for it in choices
    )


def _json_kind(annotation: Any) -> Kind:
    shape = shaper(annotation)

    def read(text: str) -> Any:
        return shape(documents.parse(text))

    def read_binary(stored: bytes) -> Any:
        return read(values.read_text(stored))

    return Kind({"json": read, "string": read, "binary": read_binary}, documents.write)

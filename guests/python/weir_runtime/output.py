"""Gathers the records of one output, and converts them column by column."""

import dataclasses
import struct
from collections.abc import Callable, Container
from operator import countOf
from typing import Any

from weir import Refuse

from .fields import Field, Row
from .plan import Put
from .values import store_timestamps

# Gets a record's origin, and why the record is unusable.
Reject = Callable[[int | None, Refuse], None]

_STORED_AS_IS = {"boolean": bool, "integer": int, "number": float, "string": str, "binary": bytes}


@dataclasses.dataclass(frozen=True)
class Emitted:
    """Each column is a field and its values: a `string` as str, other texts as bytes."""

    rows: int
    columns: list[tuple[Field, list[Any]]]
    origins: list[Any] | None


class Output:
    def __init__(self, row: Row, copier: Callable[..., Put]) -> None:
        self.row = row
        self._origins: list[int | None] = []
        self._columns: list[list[Any]] = [[] for _ in row.fields]
        self.put = copier(self._origins, *self._columns)

    def convert(self, reject: Reject) -> None:
        for field, column in zip(self.row.fields, self._columns, strict=True):
            if not field.kind.is_mutable:
                store_column(field, column, lambda at, refusal: reject(self._origins[at], refusal))

    def finish(self, refused: Container[int | None]) -> Emitted:
        """Omits the records of refused rows. Every output must already be converted."""
        columns, origins = self._columns, self._origins
        if refused:
            standing = [at for at, origin in enumerate(origins) if origin not in refused]
            columns = [[column[at] for at in standing] for column in columns]
            origins = [origins[at] for at in standing]
        typed = list(zip(self.row.fields, columns, strict=True))
        return Emitted(len(origins), typed, None if None in origins else origins)


def store_column(field: Field, column: list[Any], reject: Callable[[int, Refuse], None]) -> None:
    """Converts the values in place. `reject` gets the index of each one that does not fit."""
    if _is_stored_as_is(field, column):
        return
    if field.kind.type == "timestamp" and (micros := store_timestamps(column)) is not None:
        column[:] = micros
        return
    for at, value in enumerate(column):
        try:
            column[at] = field.store(value)
        except Refuse as refusal:
            reject(at, refusal)


def _is_stored_as_is(field: Field, column: list[Any]) -> bool:
    """Checks a whole column, with no Python code for each value."""
    expected = _STORED_AS_IS.get(field.kind.type)
    values = [it for it in column if it is not None] if field.optional else column
    if countOf(map(type, values), expected) != len(values):
        return False
    try:
        if expected is int:
            # Quicker than `min` and `max` at finding one that needs more than 64 bits.
            struct.pack(f"{len(values)}q", *values)
        elif expected is str:
            "".join(values).encode()
    except (struct.error, UnicodeEncodeError):
        return False
    return True

"""Matches the step's fields to a child's row type, and converts a batch column by column."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from .fields import Convert, Field, Row
from .problems import Mistake, Unfit
from .shapes import unchanged
from .values import read_timestamp, read_timestamps

_NULL = "it is missing or null, and the child needs a value"

# Gets the row, the field and what went wrong.
Reject = Callable[[int, Field, Exception], None]


@dataclasses.dataclass(frozen=True)
class Stored:
    """A column as the host stores it: texts as str, timestamps as int, and nulls as `None`."""

    values: Sequence[Any]
    has_nulls: bool


class Input:
    def __init__(self, row: Row, given: Sequence[tuple[str, str]]) -> None:
        """`given` has the name and type of each of the step's fields."""
        self.fields = row.fields
        self.columns = [_find(field, given) for field in row.fields]
        self.types = [given[column][1] for column in self.columns]

    def convert(self, columns: Sequence[Stored], reject: Reject) -> list[Sequence[Any]]:
        """Takes the columns that `self.columns` lists. A rejected value becomes `None`."""
        return [
            _convert(field, field.kind.reads[stored_as], column, reject)
            for field, stored_as, column in zip(self.fields, self.types, columns, strict=True)
        ]


def _find(field: Field, given: Sequence[tuple[str, str]]) -> int:
    name, names = field.name, [name for name, _ in given]
    fix = f'`{name} = "{field.kind.type}"`'
    # Ignore case: a file's header may say `Sensor`. Bytes fold case in ASCII only.
    similar = (at for at, it in enumerate(names) if it.encode().lower() == name.encode().lower())
    column = names.index(name) if name in names else next(similar, None)
    if column is None:
        raise Mistake(
            f"it needs the field `{name}`, and gets only `{'`, `'.join(names)}`; "
            f"add it to `[fields]`, as in {fix}"
        )
    if given[column][1] not in field.kind.reads:
        raise Mistake(
            f"the field `{name}` has the type {given[column][1]}; "
            f"give it its type in `[fields]`, as in {fix}"
        )
    return column


def _convert(field: Field, read: Convert, column: Stored, reject: Reject) -> Sequence[Any]:
    if read is unchanged and (field.optional or not column.has_nulls):
        return column.values
    if (
        read is read_timestamp
        and not column.has_nulls
        and (times := read_timestamps(column.values))
    ):
        return times
    converted = []
    for row, stored in enumerate(column.values):
        value = None
        try:
            if stored is not None:
                value = read(stored)
            elif not field.optional:
                raise Unfit(_NULL)
        except Exception as error:
            reject(row, field, error)
        converted.append(value)
    return converted

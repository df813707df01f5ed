"""Makes the rows of a call's events."""

from collections.abc import Sequence
from typing import Any

from weir import Refuse

from ..fields import Convert, Field
from ..input import Stored
from ..problems import Unfit
from .call import ROW, Events
from .child import Child


class Rows:
    def __init__(self, child: Child, columns: Sequence[Stored]) -> None:
        self._unreadable: dict[int, Exception] = {}
        given = child.plain.input
        converted: list[Any] = given.convert(columns, self._reject)
        for at, field in enumerate(given.fields):
            if field.kind.is_mutable and child.repeats_rows:
                read = field.kind.reads[given.types[at]]
                converted[at] = _Unshared(converted[at], columns[at].values, read)
        self.make = child.plain.plan.row_maker(*converted)

    def first_unreadable(self, events: Events) -> tuple[int, Exception] | None:
        """The first event whose row could not be read, and why. Other rows do not matter."""
        if self._unreadable:
            for event, (kind, row) in enumerate(zip(events.kinds, events.operands, strict=True)):
                if kind == ROW and row in self._unreadable:
                    return event, self._unreadable[row]
        return None

    def _reject(self, row: int, field: Field, error: Exception) -> None:
        is_own = isinstance(error, Unfit)
        self._unreadable.setdefault(
            row, Refuse(f"field `{field.name}`: {error}") if is_own else error
        )


class _Unshared:
    """Gives each of a row's hopping windows its own list or dict, which a state may keep."""

    def __init__(self, converted: Sequence[Any], stored: Sequence[Any], read: Convert) -> None:
        self._unused = dict(enumerate(converted))
        self._stored = stored
        self._read = read

    def __getitem__(self, row: int) -> Any:
        if row in self._unused:
            return self._unused.pop(row)
        stored = self._stored[row]
        return None if stored is None else self._read(stored)

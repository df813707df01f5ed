"""Converts the keys of a call's slots, one at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from ..fields import Convert, kind_for
from ..input import Input, Stored
from ..shapes import unchanged


class Keys:
    """`key` and `given` have the name and type of each field of the key and of the step."""

    def __init__(
        self, key: Sequence[tuple[str, str]], given: Sequence[tuple[str, str]], row: Input
    ) -> None:
        self.names = [name for name, _ in key]
        # A field that the row has too gets the row's type, so that `ctx.key == row.user`.
        kinds = {given[at]: it.kind for at, it in zip(row.columns, row.fields, strict=True)}
        self._reads: list[Convert] = [
            (kinds.get((name, stored_as)) or kind_for(stored_as)).reads[stored_as]
            for name, stored_as in key
        ]

    def reader(self, columns: Sequence[Stored]) -> Callable[[int], Any]:
        """The result takes a slot."""
        parts = [(read, it.values) for read, it in zip(self._reads, columns, strict=True)]
        if len(parts) != 1:
            return lambda slot: tuple(read(values[slot]) for read, values in parts) or None
        read, values = parts[0]
        return values.__getitem__ if read is unchanged else lambda slot: read(values[slot])

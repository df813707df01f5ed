"""Where a whole-batch child puts its results."""

import copy
from typing import Generic, TypeVar

from ._signals import Refuse, Retry
from ._types import To

Record = TypeVar("Record")


class Emitter(Generic[Record]):
    """Takes what a `@weir.child(batch=True)` gives. A `row` is an index into its list of rows.

    A test passes a new one, and then reads `records`, `refused` and `stopped`.
    """

    def __init__(self) -> None:
        self._emitted: list[tuple[int | None, Record | To]] = []
        self.refused: dict[int, Exception] = {}
        self.stopped: str | None = None

    def emit(self, row: int, *records: Record | To) -> None:
        """Emits what came of one row."""
        self._emitted += [(row, copy.deepcopy(it)) for it in records]

    def aggregate(self, *records: Record | To) -> None:
        """Emits what came of the batch as a whole."""
        self._emitted += [(None, copy.deepcopy(it)) for it in records]

    def refuse(self, row: int, reason: str | Exception) -> None:
        """Fails one row, and takes back what it emitted. An exception counts as if raised."""
        self.refused.setdefault(row, reason if isinstance(reason, Exception) else Refuse(reason))

    def retry(self, row: int, reason: str) -> None:
        """Has one row tried again later, and takes back what it emitted."""
        self.refuse(row, Retry(reason))

    def stop(self, reason: str) -> None:
        """Ends the step cleanly, once this batch is delivered and acknowledged."""
        if self.stopped is None:
            self.stopped = reason

    @property
    def records(self) -> list[Record | To]:
        """For tests: what was emitted and not taken back."""
        return [record for row, record in self._emitted if row not in self.refused]

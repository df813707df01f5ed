"""A call and its outcome, as in the contract, whose own types exist only in the sandbox."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from weir import Refuse, Retry

from ..input import Stored
from ..output import Emitted
from .state import Columns

ROW, TIMER, MERGE, CLOSE = range(4)


class Events(Protocol):
    kinds: bytes
    slots: list[int]
    operands: list[int]
    times: list[int]
    starts: list[int]
    ends: list[int]


@dataclass(frozen=True)
class Call:
    events: Events
    # The columns that `Input.columns` lists.
    rows: Sequence[Stored]
    slot_count: int
    # Most events never look at their key, so its columns are unpacked on demand.
    keys: Callable[[], Sequence[Stored]]
    # The slots that hold a state, and a column for each of the state's fields.
    slots: Sequence[int]
    states: Sequence[Stored]
    # Each slot's timer, if it has one.
    timers: dict[int, int]


@dataclass(frozen=True)
class Outcome:
    outputs: list[Emitted]
    slots: list[int]
    states: Columns
    timers: dict[int, int]
    stop: str | None


@dataclass(frozen=True)
class Refusal:
    event: int
    signal: Refuse | Retry

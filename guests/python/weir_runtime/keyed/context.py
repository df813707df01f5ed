"""The context of a call's events. It converts a value only when the child reads it."""

import functools
from collections.abc import Callable
from datetime import datetime
from typing import Any

from weir import Context, Refuse

from ..problems import Unfit
from ..values import read_timestamp, store_timestamp
from .call import Call
from .keys import Keys

# Most keys of a call share their windows.
_read_bound = functools.lru_cache(maxsize=256)(read_timestamp)


class Cursor(Context):
    """One object serves every event, and changes the call's states and timers in place."""

    def __init__(
        self,
        call: Call,
        keys: Keys,
        states: list[Any],
        create: Callable[[], Any],
        has_timers: bool,
    ) -> None:
        self.event = 0
        # The time of the timer that is firing.
        self.fired: int | None = None
        self.timers = dict(call.timers)
        self._cleared_in: tuple[int, int | None] | None = None
        self._call = call
        self._events = call.events
        self._keys = keys
        self._key_of: Callable[[int], Any] | None = None
        self._states = states
        self._create = create
        self._has_timers = has_timers
        self._has_windows = bool(call.events.starts)

    @property
    def key(self) -> Any:
        if self._key_of is None:
            self._key_of = self._keys.reader(self._call.keys())
        return self._key_of(self._events.slots[self.event])

    @property
    def time(self) -> datetime:
        return read_timestamp(self._events.times[self.event] if self.fired is None else self.fired)

    @property
    def start(self) -> datetime:
        return _read_bound(self._events.starts[self.event]) if self._has_windows else self.time

    @property
    def end(self) -> datetime:
        return _read_bound(self._events.ends[self.event]) if self._has_windows else self.time

    @property
    def timer(self) -> datetime | None:
        micros = self.timers.get(self._events.slots[self.event])
        return None if micros is None else read_timestamp(micros)

    @property
    def cleared(self) -> bool:
        return self._cleared_in == (self.event, self.fired)

    def set_timer(self, at: datetime) -> None:
        self._forbid_windows("set_timer")
        if not self._has_timers:
            raise Refuse("`set_timer` needs the method `on_timer`; add it to the child")
        try:
            micros = store_timestamp(at)
        except Unfit as unfit:
            raise Refuse(f"the time for `set_timer`: {unfit}") from None
        if self.fired is not None and micros <= self.fired:
            raise Refuse("a timer that `on_timer` sets must be later than the one that fired")
        slot = self._events.slots[self.event]
        if self._states[slot] is None:
            self._states[slot] = self._create()
        self.timers[slot] = micros

    def cancel_timer(self) -> None:
        self._forbid_windows("cancel_timer")
        self.timers.pop(self._events.slots[self.event], None)

    def clear(self) -> None:
        self._forbid_windows("clear")
        slot = self._events.slots[self.event]
        self._cleared_in = self.event, self.fired
        self._states[slot] = None
        self.timers.pop(slot, None)

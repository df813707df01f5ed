"""What a keyed child's methods get beside their state."""

from datetime import UTC, datetime
from typing import Any

from ._signals import Refuse

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Context:
    """The key, time and window of an event, and the key's timer.

    A test makes its own, with `start` and `end` for a window, and then reads `timer` and `cleared`.
    """

    def __init__(
        self,
        key: Any = None,
        time: datetime = _EPOCH,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
    ) -> None:
        if (start is None) != (end is None):
            raise TypeError("a window needs both `start` and `end`")
        self._key, self._time, self._start, self._end = key, time, start, end
        self._has_windows = start is not None
        self._timer: datetime | None = None
        self._is_cleared = False

    @property
    def key(self) -> Any:
        """The key's value, a tuple if it has several fields, or `None` for the one global key."""
        return self._key

    @property
    def time(self) -> datetime:
        """The row's event time, the time of the timer that fired, or the closed window's end."""
        return self._time

    @property
    def start(self) -> datetime:
        """The first moment in the window. Without windows, this is `time`."""
        return self._start or self._time

    @property
    def end(self) -> datetime:
        """The first moment after the window. Without windows, this is `time`."""
        return self._end or self._time

    @property
    def timer(self) -> datetime | None:
        """The key's pending timer."""
        return self._timer

    @property
    def cleared(self) -> bool:
        """Whether `clear` was called."""
        return self._is_cleared

    def set_timer(self, at: datetime) -> None:
        """Has `on_timer` called at this event time. It replaces the key's earlier timer."""
        self._forbid_windows("set_timer")
        self._timer = at

    def cancel_timer(self) -> None:
        """Unsets the key's timer, if it has one."""
        self._forbid_windows("cancel_timer")
        self._timer = None

    def clear(self) -> None:
        """Deletes the key's state and timer. A timer that is set next gets the default state."""
        self._forbid_windows("clear")
        self._timer, self._is_cleared = None, True

    def _forbid_windows(self, method: str) -> None:
        if self._has_windows:
            raise Refuse(
                f"`{method}` cannot be used with windows; use `on_close`, "
                "or remove `window` from the child's `state`"
            )

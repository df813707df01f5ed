"""The decorator that marks the author's state."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from ._child import Declaration

State = TypeVar("State", bound=type)

KEYED_MARK = "__weir_keyed__"


@overload
def keyed(state: State, /) -> State: ...
@overload
def keyed(*, outputs: Mapping[str, Any] | None = None) -> Callable[[State], State]: ...
def keyed(
    state: State | None = None, /, *, outputs: Mapping[str, Any] | None = None
) -> State | Callable[[State], State]:
    """Marks the dataclass that is one key's state. It stays an ordinary one, which a test can use.

    Every field needs a default. It has the method `on_row(row, ctx)`, and may have
    `on_close(ctx)`, `on_timer(ctx)` and `merge(other)`. The first three may also take the
    parameters, and may return records. `outputs` gives each output's name and record type; without
    it the one output is named after the class, in snake case.
    """

    def mark(state: State) -> State:
        setattr(state, KEYED_MARK, Declaration(False, outputs))
        return state

    return mark if state is None else mark(state)

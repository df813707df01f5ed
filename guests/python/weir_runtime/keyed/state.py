"""Turns columns into states and back, and checks a state after it has changed.

A state stays an object between the events of one call, and is stored between calls. Results must
not depend on where a call ends, so a value is accepted only as it would be loaded again.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, NoReturn

from weir import Abort, Pairs, Refuse

from ..fields import Field, Row
from ..input import Input, Stored
from ..output import store_column
from ..plan import closure_maker, row_maker
from ..problems import Mistake, Unfit

Columns = list[tuple[Field, list[Any]]]

# The condition under which `value` would be loaded exactly as it is.
_FITS = {
    "boolean": "type(value) is bool",
    "integer": "type(value) is int and value.bit_length() < 64",
    "number": "type(value) is float",
    "timestamp": "type(value) is datetime and value.tzinfo is UTC",
    "decimal": "False",
    "string": "type(value) is str and value.isascii()",
    "binary": "type(value) is bytes",
}


class UnfitState(Refuse):
    """A value of a state cannot be stored."""


class Layout:
    """The code for one state's fields, which is generated during the build."""

    def __init__(self, row: Row) -> None:
        assert row.record
        self.fields = row.fields
        self.create: Callable[[], Any] = row.record
        self.check_scalars = _scalar_checker(row)
        self.mutable = [it for it in row.fields if it.kind.is_mutable]
        self._input = Input(row, [(it.name, it.kind.type) for it in row.fields])
        self._row_maker = row_maker(row)
        try:
            self.defaults = self.save([self.create()])
        except UnfitState as unfit:
            raise Mistake(f"the default does not fit {unfit}") from None

    def load(self, columns: Sequence[Stored], count: int) -> list[Any]:
        make = self._row_maker(*self._input.convert(columns, _reject_stored))
        return [make(at) for at in range(count)]

    def check_mutable(self, state: Any) -> None:
        """This takes as long as the documents are large, unlike `check_scalars`."""
        for field in self.mutable:
            _store_mutable(field, getattr(state, field.attribute))

    def check(self, state: Any) -> None:
        self.check_scalars(state)
        self.check_mutable(state)

    def save(self, states: Sequence[Any]) -> Columns:
        return [(it, _save(it, list(map(attrgetter(it.attribute), states)))) for it in self.fields]


def _scalar_checker(row: Row) -> Callable[[Any], None]:
    body = []
    for at, field in enumerate(row.fields):
        if not field.kind.is_mutable:
            fits = ("value is None or " if field.optional else "") + _FITS[field.kind.type]
            body += [
                f"value = state.{field.attribute}",
                f"if not ({fits}): state.{field.attribute} = reload(fields[{at}], value)",
            ]
    names = {"fields": row.fields, "reload": _reload, "datetime": datetime, "UTC": UTC}
    checker: Callable[[Any], None] = closure_maker([], "state", body or ["pass"], **names)()
    return checker


def _reload(field: Field, value: Any) -> Any:
    """What a later call would get for the value, such as a `float` for an `int`."""
    try:
        return _read(field, field.kind.store(value))
    except Unfit as unfit:
        raise _unfit_state(field, unfit) from None


def _read(field: Field, stored: Any) -> Any:
    is_encoded = field.kind.type in ("decimal", "json")
    return field.kind.reads[field.kind.type](stored.decode() if is_encoded else stored)


def _store_mutable(field: Field, value: Any) -> Any:
    if value is None and field.optional:
        return None
    try:
        stored = field.kind.store(value)
        loaded = Pairs(value) if field.kind.type == "pairs" else _read(field, stored)
        if isinstance(value, dict | list | tuple) and type(value) is not type(loaded):
            raise Unfit(f"expected {type(loaded).__name__}, and got {type(value).__name__}")
        if loaded != value:
            raise Unfit(
                "it would change when stored as JSON, as a tuple or a key that is no `str` does"
            )
    except Unfit as unfit:
        raise _unfit_state(field, unfit) from None
    return stored


def _save(field: Field, column: list[Any]) -> list[Any]:
    if field.kind.is_mutable:
        return [_store_mutable(field, it) for it in column]
    store_column(field, column, _reject_changed)
    return column


def _unfit_state(field: Field, unfit: Unfit) -> UnfitState:
    return UnfitState(f"the state's field `{field.name}`: {unfit}")


def _reject_changed(_: int, refusal: Refuse) -> NoReturn:
    raise UnfitState(f"the state's {refusal}")


def _reject_stored(_: int, field: Field, error: Exception) -> NoReturn:
    """No event is at fault, and failing one could lose a window's result."""
    cause = error if isinstance(error, Unfit) else f"reading it raised {type(error).__name__}"
    raise Abort(
        f"the stored state does not fit the field `{field.name}`: {cause}; "
        "change the field back, or use `weir state import` or `weir state reset`"
    )

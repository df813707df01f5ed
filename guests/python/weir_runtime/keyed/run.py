"""Implements the contract's `transform`: runs a call's events, up to the first that fails."""

import contextlib
from collections.abc import Iterator
from typing import Any

from weir import Stop

from ..reasons import signal_of, text_of
from ..results import MANY, Results
from .call import CLOSE, MERGE, ROW, Call, Outcome, Refusal
from .child import Child
from .context import Cursor
from .rows import Rows
from .signature import Method
from .state import UnfitState


def transform(child: Child, call: Call) -> Outcome | Refusal:
    """Raises `Abort`."""
    # Checking a document after each event would take quadratic time as it grows. So it is checked
    # when it is stored or its window closes, and a failure repeats the call to find the event.
    with contextlib.suppress(UnfitState):
        return _Run(child, call, is_strict=False).finish()
    try:
        return _Run(child, call, is_strict=True).finish()
    except UnfitState as unfit:
        # An event changed another key's state, through an object that they share.
        return Refusal(len(call.events.kinds) - 1, unfit)


class _Run:
    def __init__(self, child: Child, call: Call, is_strict: bool) -> None:
        layout = child.layout
        self._child = child
        self._call = call
        self._check = layout.check if is_strict else layout.check_scalars
        self._results = Results(child.plain.plan)
        self._rows = Rows(child, call.rows)
        self._states: list[Any] = [None] * call.slot_count
        for slot, state in zip(call.slots, layout.load(call.states, len(call.slots)), strict=True):
            self._states[slot] = state
        self._cursor = Cursor(call, child.keys, self._states, layout.create, child.has_timers)
        self._is_strict = is_strict

    def finish(self) -> Outcome | Refusal:
        """Raises `UnfitState` if it cannot tell which event made a state unfit."""
        events = self._call.events
        unreadable = self._rows.first_unreadable(events)
        try:
            self._run(unreadable[0] if unreadable else len(events.kinds))
        except _UnfitAtClose as unfit:
            raise UnfitState(unfit) from None
        except BaseException as error:
            self._fail(self._cursor.event, error)
        else:
            if unreadable:
                self._fail(*unreadable)

        done = self._results.finish()
        if done.refused and self._is_strict:
            return Refusal(*next(iter(done.refused.items())))
        slots = [slot for slot, state in enumerate(self._states) if state is not None]
        # Also before a refusal, which an earlier event's unfit value may have caused.
        states = self._child.layout.save([self._states[slot] for slot in slots])
        if done.refused:
            return Refusal(*next(iter(done.refused.items())))
        return Outcome(done.outputs, slots, states, self._cursor.timers, done.stop)

    def _run(self, count: int) -> None:
        events, cursor, states, check = self._call.events, self._cursor, self._states, self._check
        method, create = self._child.signature.on_row, self._child.layout.create
        on_row, make_row, has_parameters = method.function, self._rows.make, method.takes_parameters
        parameters = self._child.plain.parameters[0] if has_parameters else None
        kinds, slots, operands = events.kinds, events.slots, events.operands
        for event in range(count):
            cursor.event = event
            slot = slots[event]
            if (kind := kinds[event]) != ROW:
                if kind == CLOSE:
                    self._close(slot)
                elif kind == MERGE:
                    self._merge(slot, operands[event])
                else:
                    self._fire(slot, events.times[event])
                continue
            state = states[slot]
            if state is None:
                state = states[slot] = create()
            try:
                if has_parameters:
                    result = on_row(state, make_row(operands[event]), cursor, parameters)
                else:
                    result = on_row(state, make_row(operands[event]), cursor)
                if result is not None:
                    self._emit(method, result)
            except Stop as stop:
                self._stop(stop)
            check(state)

    def _close(self, slot: int) -> None:
        state, method = self._states[slot], self._child.signature.on_close
        if state is not None and method:
            try:
                if self._child.layout.mutable:
                    self._child.layout.check_mutable(state)
            except UnfitState as unfit:
                raise _UnfitAtClose(unfit) from None
            self._invoke(method, state)
        self._states[slot] = None

    def _merge(self, slot: int, later: int) -> None:
        states, merge = self._states, self._child.signature.merge
        if states[slot] is None:
            states[slot] = states[later]
        elif states[later] is not None and merge:
            try:
                merge(states[slot], states[later])
            except Stop as stop:
                self._stop(stop)
            self._check(states[slot])
        states[later] = None

    def _fire(self, slot: int, time: int) -> None:
        cursor, method = self._cursor, self._child.signature.on_timer
        while method and slot in cursor.timers and cursor.timers[slot] <= time:
            cursor.fired = cursor.timers.pop(slot)
            state = self._states[slot]
            self._invoke(method, state)
            self._check(state)
        cursor.fired = None

    def _invoke(self, method: Method, state: Any) -> None:
        try:
            if method.takes_parameters:
                result = method.function(state, self._cursor, self._child.plain.parameters[0])
            else:
                result = method.function(state, self._cursor)
            if result is not None:
                self._emit(method, result)
        except Stop as stop:
            self._stop(stop)

    def _emit(self, method: Method, result: Any) -> None:
        results, event = self._results, self._cursor.event
        if route := results.routes.get(type(result)):
            route(event, result)
        elif method.fans_out and isinstance(result, MANY):
            for record in result:
                results.put(event, record)
        else:
            results.put(event, result)

    def _stop(self, stop: Stop) -> None:
        if self._results.stop is None:
            self._results.stop = text_of(stop)

    def _fail(self, event: int, error: BaseException) -> None:
        self._results.fail(event, signal_of(error, self._child.plain.root, self._payload(event)))

    def _payload(self, event: int) -> Iterator[tuple[str, Any]]:
        """The values of the event's row, key and states, which a reason must not quote."""
        call, child = self._call, self._child
        kind, slot = call.events.kinds[event], call.events.slots[event]
        operand = call.events.operands[event]
        if kind == ROW:
            for field, column in zip(child.plain.input.fields, call.rows, strict=True):
                yield field.name, column.values[operand]
        for name, column in zip(child.keys.names, call.keys(), strict=True):
            yield name, column.values[slot]
        for at in (slot, operand) if kind == MERGE else (slot,):
            for field in child.layout.fields:
                # The event may have cleared the state, or left a value that does not fit.
                with contextlib.suppress(Exception):
                    yield field.name, field.store(getattr(self._states[at], field.attribute))


class _UnfitAtClose(Exception):
    """An earlier event left the value, so the window's end is not what fails."""

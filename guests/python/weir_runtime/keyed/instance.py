"""Runs a keyed child on the contract's types, which exist only in the sandbox."""

import functools

from componentize_py_types import Err
from wit_world.exports import keyed_transformation as contract
from wit_world.imports import records

from weir import Abort, Retry

from .. import columns
from ..fields import Field, kind_for
from ..input import Stored
from ..problems import Mistake
from ..reasons import text_of
from .call import Call, Outcome, Refusal
from .child import Child, KeyedPlan
from .run import transform
from .state import Columns

_TIMER = Field("timer", kind_for("timestamp"), optional=True)


def declare(plan: KeyedPlan) -> contract.Declaration:
    """Without timers, which depend on the setup."""
    outputs = plan.signature.plain.outputs
    return contract.Declaration(
        [contract.Output(name, columns.fields_of(row)) for name, row in outputs.items()],
        columns.fields_of(plan.signature.state),
        _write(1, plan.layout.defaults),
        has_timers=False,
    )


class Instance:
    def __init__(self, plan: KeyedPlan, root: str, setup: contract.Setup) -> None:
        fields, key = columns.names_and_types(setup.input), columns.names_and_types(setup.key)
        try:
            self.child = Child(
                plan, root, setup.parameters, fields, key, setup.windows.name.lower()
            )
        except Mistake as mistake:
            raise Err(text_of(mistake)) from None
        self._key_types = [kind for _, kind in key]
        self._state_types = [it.kind.type for it in plan.layout.fields]
        self._is_fresh = True
        self._first_call: list[object] = []

    def transform(self, given: contract.Call) -> contract.Outcome:
        self._first_call.clear()
        call = self._read(given)
        try:
            done = transform(self.child, call)
        except Abort as abort:
            raise Err(contract.Failure_Abort(text_of(abort))) from None
        if isinstance(done, Refusal):
            retry, reason = isinstance(done.signal, Retry), text_of(done.signal)
            raise Err(contract.Failure_Refused(contract.Refusal(done.event, retry, reason)))

        outputs = [contract.Emitted(_write(it.rows, it.columns), it.origins) for it in done.outputs]
        states = contract.States(done.slots, _write(len(done.slots), done.states), _timers(done))
        if self._is_fresh:
            # Most instances get one call, so freeing its values would be wasted work.
            self._first_call += (given, call, done, outputs, states)
            self._is_fresh = False
        return contract.Outcome(outputs, states, done.stop)

    def _read(self, call: contract.Call) -> Call:
        given, states = self.child.plain.input, call.states
        wanted = zip(given.columns, given.types, strict=True)
        timers = {}
        # An earlier build may have left timers, which a child without `on_timer` drops.
        if self.child.has_timers:
            times = columns.read(states.timers, "timestamp", len(states.slots)).values
            timers = {at: it for at, it in zip(states.slots, times, strict=True) if it is not None}
        return Call(
            call.events,
            [columns.read(call.rows.columns[at], kind, call.rows.rows) for at, kind in wanted],
            call.keys.rows,
            functools.partial(_read, call.keys, self._key_types),
            states.slots,
            _read(states.values, self._state_types),
            timers,
        )


def _read(batch: records.Batch, types: list[str]) -> list[Stored]:
    typed = zip(batch.columns, types, strict=True)
    return [columns.read(column, kind, batch.rows) for column, kind in typed]


def _write(rows: int, typed: Columns) -> records.Batch:
    return records.Batch(rows, [columns.write(*column) for column in typed])


def _timers(done: Outcome) -> records.Column:
    if done.timers:
        return columns.write(_TIMER, list(map(done.timers.get, done.slots)))
    count = len(done.slots)
    return records.Column(records.Values_Integers([0] * count), bytes((count + 7) // 8))

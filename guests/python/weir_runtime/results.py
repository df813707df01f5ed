"""Gathers one batch's records and refusals."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from weir import Abort, Refuse, Retry
from weir._types import To

from .fields import Row
from .output import Emitted, Output
from .plan import Plan, Put

# The results that hold several records.
MANY = (list, tuple, Iterator)


@dataclass(frozen=True)
class Outcome:
    outputs: list[Emitted]
    refused: dict[int, Refuse | Retry]
    stop: str | None


class Results:
    def __init__(self, plan: Plan) -> None:
        self._outputs = {
            name: Output(row, plan.copiers[name]) for name, row in plan.signature.outputs.items()
        }
        self.refused: dict[int, Refuse | Retry] = {}
        self.stop: str | None = None
        self.failure: Refuse | Retry | Abort | None = None
        # The output of each type of record that was seen so far.
        self.routes: dict[type, Put] = {}

    def put(self, origin: int | None, record: Any) -> None:
        route = self.routes.get(type(record))
        if route is None:
            if type(record) is To:
                return self._named(record).put(origin, record.record)
            if record is None:
                return None
            output = self._only_taker(record)
            route = output.put
            # A list's type does not tell whether it is one JSON document or many records.
            if not isinstance(record, list | tuple):
                self.routes[type(record)] = route
        return route(origin, record)

    def fail(self, origin: int | None, signal: Refuse | Retry | Abort) -> None:
        if origin is not None and not isinstance(signal, Abort):
            self.refused.setdefault(origin, signal)
        elif self.failure is None:
            self.failure = signal

    def finish(self) -> Outcome:
        """Raises any error that fails the whole batch."""
        for output in self._outputs.values():
            output.convert(self.fail)
        if self.failure is not None:
            raise self.failure
        outputs = [output.finish(self.refused) for output in self._outputs.values()]
        return Outcome(outputs, dict(sorted(self.refused.items())), self.stop)

    def _named(self, to: To) -> Output:
        output = self._outputs.get(to.output)
        if output is None:
            raise Refuse(f"`weir.To` names none of the outputs, which are {self._names()}")
        if output.row.record and not isinstance(to.record, output.row.record):
            raise Refuse(
                f"the output `{to.output}` takes {output.row.record.__name__}, "
                f"and got {type(to.record).__name__}"
            )
        return output

    def _only_taker(self, record: Any) -> Output:
        outputs, name = list(self._outputs.values()), type(record).__name__
        takers = (
            [it for it in outputs if type(record) is _record_type(it.row)]
            or [it for it in outputs if isinstance(record, _record_type(it.row))]
            or [it for it in outputs if len(outputs) == 1 and not it.row.record]
        )
        if not takers:
            raise Refuse(f"it emitted a value of the type {name}, which no output takes")
        if len(takers) > 1:
            raise Refuse(f"several outputs take {name}; choose one with `weir.To(NAME, record)`")
        return takers[0]

    def _names(self) -> str:
        return ", ".join(f"`{name}`" for name in self._outputs)


def _record_type(row: Row) -> type:
    lone: dict[str, type] = {"string": str, "binary": bytes, "json": object}
    return row.record or lone[row.fields[0].kind.type]

"""Implements the contract's `init` and `transform` on top of the author's function."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from weir import Abort, Emitter, Refuse, Retry, Stop

from .fields import Field
from .input import Input, Stored
from .plan import Plan
from .problems import Mistake, Unfit
from .reasons import describe, signal_of, text_of
from .results import MANY, Outcome, Results


class Runner:
    """A child with its setup. `root` starts the paths of the author's files."""

    def __init__(
        self, plan: Plan, root: str, parameters: str, fields: Sequence[tuple[str, str]]
    ) -> None:
        self.plan = plan
        self.signature = plan.signature
        self.root = root
        self.parameters = self._read_parameters(parameters)
        self.input = Input(plan.signature.input, fields)

    def transform(self, columns: Sequence[Stored]) -> Outcome:
        """Takes the columns that `input.columns` lists, and raises what fails the whole batch."""
        batch = _Batch(self, columns)
        if self.signature.batch:
            batch.run_whole()
        else:
            batch.run_rows()
        return batch.results.finish()

    def _read_parameters(self, text: str) -> tuple[Any, ...]:
        if self.signature.parameters is None:
            return ()
        try:
            return (self.signature.parameters(json.loads(text)),)
        except Unfit as unfit:
            if unfit.path:
                raise Mistake(f"its parameter `{unfit.path}` does not fit: {unfit.cause}") from None
            cause = unfit.cause
        except (Refuse, Retry, Abort) as signal:
            cause = text_of(signal)
        except Exception as error:
            cause = describe(error, self.root, [("parameters", text)])
        raise Mistake(f"its `parameters` do not fit: {cause}")


class _Batch:
    def __init__(self, runner: Runner, columns: Sequence[Stored]) -> None:
        self._runner = runner
        self._stored = columns
        self.results = Results(runner.plan)
        converted = runner.input.convert(columns, self._reject)
        self._make_row = runner.plan.row_maker(*converted)
        # The indexes of the rows that could be read.
        self._places: Sequence[int] = range(len(converted[0]))
        if self.results.refused:
            self._places = [it for it in self._places if it not in self.results.refused]

    def run_rows(self) -> None:
        runner, put, routes = self._runner, self.results.put, self.results.routes
        function, make_row = runner.signature.function, self._make_row
        fans_out, has_parameters = runner.signature.fans_out, bool(runner.parameters)
        parameters = runner.parameters[0] if has_parameters else None
        for place in self._places:
            try:
                row = make_row(place)
                result = function(row, parameters) if has_parameters else function(row)
                if result is None:
                    continue
                if route := routes.get(type(result)):
                    route(place, result)
                elif fans_out and isinstance(result, MANY):
                    for record in result:
                        put(place, record)
                else:
                    put(place, result)
            except BaseException as error:
                self.fail(place, error)
                if self.results.failure is not None:
                    return

    def run_whole(self) -> None:
        runner, rows, places = self._runner, [], []
        for place in self._places:
            try:
                rows.append(self._make_row(place))
                places.append(place)
            except Exception as error:
                self.fail(place, error)
        if not rows:
            return
        try:
            out = _BatchEmitter(self, places)
            if runner.signature.function(rows, out, *runner.parameters) is not None:
                raise Abort("a whole-batch child returns nothing; give its records to `out.emit`")
        except BaseException as error:
            self.fail(None, error)

    def fail(self, place: int | None, error: BaseException) -> None:
        """Without a `place` it fails the whole batch."""
        if isinstance(error, Stop):
            self.stop(error)
        else:
            self.results.fail(place, signal_of(error, self._runner.root, self._payload(place)))

    def stop(self, reason: object) -> None:
        if self.results.stop is None:
            self.results.stop = text_of(reason)

    def _reject(self, place: int, field: Field, error: Exception) -> None:
        is_own = isinstance(error, Unfit)
        self.fail(place, Refuse(f"field `{field.name}`: {error}") if is_own else error)

    def _payload(self, place: int | None) -> Iterator[tuple[str, Any]]:
        for field, column in zip(self._runner.input.fields, self._stored, strict=True):
            for value in column.values if place is None else [column.values[place]]:
                yield field.name, value


class _BatchEmitter(Emitter[Any]):
    def __init__(self, batch: _Batch, places: list[int]) -> None:
        super().__init__()
        self._batch = batch
        # Each row's index in the batch. The two differ after an unreadable row.
        self._places = places

    def emit(self, row: int, *records: Any) -> None:
        self._put(self._place(row), records)

    def aggregate(self, *records: Any) -> None:
        self._put(None, records)

    def refuse(self, row: int, reason: str | Exception) -> None:
        place = self._place(row)
        self._batch.fail(place, reason if isinstance(reason, Exception) else Refuse(reason))

    def stop(self, reason: str) -> None:
        self._batch.stop(reason)

    def _put(self, place: int | None, records: tuple[Any, ...]) -> None:
        try:
            for record in records:
                self._batch.results.put(place, record)
        except Refuse as refusal:
            self._batch.fail(place, refusal)

    def _place(self, row: int) -> int:
        if type(row) is not int or not 0 <= row < len(self._places):
            raise IndexError("`row` must be an index into the list of rows")
        return self._places[row]

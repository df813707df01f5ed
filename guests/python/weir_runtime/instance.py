"""Runs a child on the contract's types, which exist only in the sandbox."""

from componentize_py_types import Err
from wit_world.exports import child_transformation as contract
from wit_world.imports import records

from weir import Abort, Refuse, Retry

from . import columns
from .plan import Plan
from .problems import Mistake
from .reasons import text_of
from .runner import Runner


class Instance:
    def __init__(self, plan: Plan, root: str, setup: contract.Setup) -> None:
        fields = columns.names_and_types(setup.input)
        try:
            self._runner = Runner(plan, root, setup.parameters, fields)
        except Mistake as mistake:
            raise Err(text_of(mistake)) from None
        self._is_fresh = True
        self._first_batch: list[object] = []

    def transform(self, batch: records.Batch) -> contract.Outcome:
        self._first_batch.clear()
        wanted = zip(self._runner.input.columns, self._runner.input.types, strict=True)
        stored = [columns.read(batch.columns[at], kind, batch.rows) for at, kind in wanted]
        try:
            outcome = self._runner.transform(stored)
        except Refuse as refusal:
            raise Err(contract.Failure_Invalid(text_of(refusal))) from None
        except Retry as retry:
            raise Err(contract.Failure_Retry(text_of(retry))) from None
        except Abort as abort:
            raise Err(contract.Failure_Abort(text_of(abort))) from None

        outputs = [
            contract.Emitted(
                records.Batch(it.rows, [columns.write(*column) for column in it.columns]),
                it.origins,
            )
            for it in outcome.outputs
        ]
        refused = [
            contract.Refusal(row, isinstance(signal, Retry), text_of(signal))
            for row, signal in outcome.refused.items()
        ]
        if self._is_fresh:
            # Most instances get one batch, so freeing its values would be wasted work.
            self._first_batch += (batch, stored, outcome.outputs, outputs)
            self._is_fresh = False
        return contract.Outcome(outputs, refused, outcome.stop)

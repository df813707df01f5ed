"""The component's exports. The top level runs once, in the build; each instance starts after it."""

import gc
from typing import ClassVar

from componentize_py_types import Err
from wit_world.exports import child_transformation as contract
from wit_world.imports import records

from weir import Abort, Refuse, Retry

from . import columns, loading, modules, snapshot
from .fields import Row
from .problems import Mistake
from .reasons import text_of
from .runner import Runner

_SIGNATURE = loading.load_child()
_TYPE_NAMES = {it: it.name.lower() for it in records.FieldType}


def _declared(row: Row) -> list[records.Field]:
    return [records.Field(it.name, records.FieldType[it.kind.type.upper()]) for it in row.fields]


_OUTPUTS = [contract.Output(name, _declared(row)) for name, row in _SIGNATURE.outputs.items()]


class InputDeclaration:
    def input_fields(self) -> list[records.Field]:
        return _declared(_SIGNATURE.input)


class ChildTransformation:
    # On the class, as componentize-py makes an object for each export.
    _runner: ClassVar[Runner]

    def init(self, setup: contract.Setup) -> list[contract.Output]:
        modules.seal()
        snapshot.reseed()
        fields = [(it.name, _TYPE_NAMES[it.type]) for it in setup.input]
        try:
            type(self)._runner = Runner(_SIGNATURE, loading.PROJECT, setup.parameters, fields)
        except Mistake as mistake:
            raise Err(text_of(mistake)) from None
        return _OUTPUTS

    def transform(self, batch: records.Batch) -> contract.Outcome:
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
        return contract.Outcome(outputs, refused, outcome.stop)


# A collection that visited the snapshot's objects would make each instance copy their pages.
gc.collect()
gc.freeze()

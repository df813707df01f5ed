"""The component's exports. The top level runs once, in the build; each instance starts after it."""

from typing import ClassVar

from wit_world.exports import child_transformation as contract
from wit_world.imports import records

from . import heap, loading, modules, snapshot, warmup
from .columns import fields_of
from .instance import Instance
from .plan import Plan
from .signature import signature_of

_SIGNATURE = loading.load_child(signature_of, is_keyed=False)
_PLAN = Plan(_SIGNATURE)
_OUTPUTS = [contract.Output(name, fields_of(row)) for name, row in _SIGNATURE.outputs.items()]


class InputDeclaration:
    def input_fields(self) -> list[records.Field]:
        return fields_of(_SIGNATURE.input)


class ChildTransformation:
    # On the class, as componentize-py makes an object for each export.
    _instance: ClassVar[Instance]

    def init(self, setup: contract.Setup) -> list[contract.Output]:
        modules.seal()
        snapshot.reseed()
        type(self)._instance = Instance(_PLAN, loading.PROJECT, setup)
        return _OUTPUTS

    def transform(self, batch: records.Batch) -> contract.Outcome:
        return self._instance.transform(batch)


warmup.run()
heap.settle()

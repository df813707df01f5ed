"""A keyed component's exports. The top level runs once, in the build."""

import dataclasses
from typing import ClassVar

from wit_world.exports import keyed_transformation as contract
from wit_world.imports import records

from .. import heap, loading, modules, snapshot
from ..columns import fields_of
from . import warmup
from .child import KeyedPlan
from .instance import Instance, declare
from .signature import keyed_signature_of

_PLAN = loading.load_child(lambda it: KeyedPlan(keyed_signature_of(it)), is_keyed=True)
_DECLARATION = declare(_PLAN)


class InputDeclaration:
    def input_fields(self) -> list[records.Field]:
        return fields_of(_PLAN.signature.plain.input)


class KeyedTransformation:
    # On the class, as componentize-py makes an object for each export.
    _instance: ClassVar[Instance]

    def init(self, setup: contract.Setup) -> contract.Declaration:
        modules.seal()
        snapshot.reseed()
        instance = type(self)._instance = Instance(_PLAN, loading.PROJECT, setup)
        return dataclasses.replace(_DECLARATION, has_timers=instance.child.has_timers)

    def transform(self, call: contract.Call) -> contract.Outcome:
        return self._instance.transform(call)


warmup.run()
heap.settle()

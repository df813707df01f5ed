"""Runs the SDK during the build, so that the snapshot holds its specialized bytecode.

Otherwise each instance would specialize it again. The child here is a stand-in, because running the
author's could have effects.
"""

from dataclasses import dataclass

from wit_world.exports import child_transformation as contract
from wit_world.imports import records

import weir

from . import columns
from .instance import Instance
from .plan import Plan
from .signature import signature_of

_ROUNDS = 8


@dataclass
class _Sample:
    count: int
    ratio: float
    name: str
    note: str | None


@weir.child
def _copy(sample: _Sample, _: dict[str, int]) -> _Sample:
    return sample


def run() -> None:
    plan = Plan(signature_of(_copy))
    row = plan.signature.input
    setup = contract.Setup("warmup", "{}", columns.fields_of(row))
    values: list[list[object]] = [[1, 2], [1.0, 2.0], ["a", "b"], ["a", None]]
    for _ in range(_ROUNDS):
        batch = records.Batch(2, list(map(columns.write, row.fields, values)))
        Instance(plan, "", setup).transform(batch)

"""Runs a stand-in for a keyed child during the build, as `weir_runtime.warmup` does."""

from dataclasses import dataclass
from datetime import datetime

from wit_world.exports import keyed_transformation as contract
from wit_world.imports import records

import weir

from .. import columns
from .call import CLOSE, ROW
from .child import KeyedPlan
from .instance import Instance, declare
from .signature import keyed_signature_of

_ROUNDS = 8


@dataclass
class _Sample:
    name: str
    at: datetime


@weir.keyed
@dataclass
class _Count:
    count: int = 0

    def on_row(self, _: _Sample, __: weir.Context) -> None:
        self.count += 1

    def on_close(self, ctx: weir.Context) -> _Sample:
        return _Sample(ctx.key, min(ctx.start, ctx.end))


def run() -> None:
    plan = KeyedPlan(keyed_signature_of(_Count))
    row = plan.signature.plain.input
    fields = columns.fields_of(row)
    setup = contract.Setup("warmup", "{}", fields, fields[:1], contract.WindowKind.FIXED)
    values: list[list[object]] = [["a", "b"], [1, 2]]
    rows = records.Batch(2, list(map(columns.write, row.fields, values)))
    no_timer = records.Column(records.Values_Integers([0]), bytes(1))
    call = contract.Call(
        rows,
        records.Batch(2, rows.columns[:1]),
        contract.States([0], declare(plan).defaults, no_timer),
        contract.Events(
            bytes([ROW, ROW, CLOSE]), [0, 1, 0], [0, 1, 0], [1, 2, 3], [0] * 3, [3] * 3
        ),
    )
    for _ in range(_ROUNDS):
        Instance(plan, "", setup).transform(call)

"""Generates, during the build, the code that runs for each row and each record.

The interpreter specializes a call or an attribute that is spelled out, but not `Row(*values)` or
`attrgetter`, which take about twice as long.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from .fields import Row
from .signature import Signature

# Makes the row at an index of the batch.
MakeRow = Callable[[int], Any]
# Takes a record's origin, and the record.
Put = Callable[[int | None, Any], None]


class Plan:
    """Each generated function takes one batch's lists, and returns a closure over them."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.row_maker = row_maker(signature.input)
        self.copiers = {name: _copier(row) for name, row in signature.outputs.items()}


def row_maker(row: Row) -> Callable[..., MakeRow]:
    """The result takes the input's columns."""
    columns = [f"column_{at}" for at in range(len(row.fields))]
    values = [f"{column}[place]" for column in columns]
    if row.record and any(it.kw_only is True for it in dataclasses.fields(row.record)):
        values = [f"{it.attribute}={value}" for it, value in zip(row.fields, values, strict=True)]
    made = f"record({', '.join(values)})" if row.record else values[0]
    return closure_maker(columns, "place", [f"return {made}"], record=row.record)


def _copier(row: Row) -> Callable[..., Put]:
    """The result takes an output's origins and columns, to which a record is appended.

    A record is copied at once, since the child may change it afterwards. Whatever may fail comes
    before the first append, so that the columns keep the same length.
    """
    reads, stores, appends = [], [], ["origins.append(origin)"]
    for at, field in enumerate(row.fields):
        reads.append(f"value_{at} = record" + (f".{field.attribute}" if row.record else ""))
        if field.kind.is_mutable:
            stores.append(f"value_{at} = fields[{at}].store(value_{at})")
        appends.append(f"column_{at}.append(value_{at})")
    lists = ["origins", *(f"column_{at}" for at in range(len(row.fields)))]
    return closure_maker(lists, "origin, record", reads + stores + appends, fields=row.fields)


def closure_maker(
    captured: list[str], arguments: str, body: list[str], **names: Any
) -> Callable[..., Any]:
    """`names` become the code's globals."""
    lines = [
        f"def outer({', '.join(captured)}):",
        f"    def inner({arguments}):",
        *(f"        {line}" for line in body),
        "    return inner",
    ]
    exec("\n".join(lines), names)
    outer: Callable[..., Any] = names["outer"]
    return outer

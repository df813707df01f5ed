"""Keeps every type of field, and answers each row as tests/sdks/keyed/README.md says."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated

import weir


@dataclass
class Parameters:
    step: int


@dataclass
class Values:
    flag: bool | None = None
    count: int | None = None
    ratio: float | None = None
    when: datetime | None = None
    price: Decimal | None = None
    name: Annotated[str | None, weir.Name("full name")] = None
    data: Annotated[bytes | None, weir.Name("bytes")] = None
    extra: weir.Json | None = None
    tags: weir.Pairs | None = None

    def copy_values(self, other: "Values") -> None:
        for field in fields(Values):
            setattr(self, field.name, getattr(other, field.name))


@dataclass
class Orders:
    user: str | None = None
    site: int | None = None
    at: datetime | None = None
    order: str | None = None
    mark: str | None = None


# A dataclass starts with the fields of its last base.
@dataclass
class Row(Values, Orders):
    pass


@dataclass
class Counts:
    clicks: int = 0
    trail: str = ">"
    every: int | None = None


@dataclass
class Note:
    event: str
    key: str
    time: datetime
    start: datetime | None
    end: datetime | None
    clicks: int
    trail: str


@weir.keyed(outputs={"notes": Note, "values": Values})
@dataclass
class Keyed(Values, Counts):
    def on_row(
        self, row: Row, ctx: weir.Context, parameters: Parameters
    ) -> Iterator[Note | Values]:
        self.clicks += parameters.step
        self.trail += row.mark or ""
        match row.order:
            case "note":
                yield self.note("row", ctx)
            case "window":
                yield self.note("row", ctx, has_window=True)
            case "keep":
                self.copy_values(row)
            case "show":
                yield self.note("row", ctx)
                yield self
            case "timer" if row.when:
                self.every = row.count
                ctx.set_timer(row.when)
            case "cancel":
                ctx.cancel_timer()
            case "clear":
                ctx.clear()
                yield self.note("row", ctx)
            case "restart" if row.when:
                ctx.clear()
                ctx.set_timer(row.when)
            case "refuse":
                raise weir.Refuse("it was told to")
            case "retry":
                raise weir.Retry("not yet")
            case "abort":
                raise weir.Abort("it was told to")
            case "stop":
                yield self.note("row", ctx)
                raise weir.Stop("enough")

    def on_timer(self, ctx: weir.Context) -> Note:
        if self.every is not None and self.every < 0:
            ctx.clear()
        elif self.every is not None:
            ctx.set_timer(ctx.time + timedelta(seconds=self.every))
        return self.note("timer", ctx)

    def on_close(self, ctx: weir.Context) -> Note:
        return self.note("close", ctx, has_window=True)

    def merge(self, other: "Keyed") -> None:
        self.clicks += other.clicks
        self.trail += other.trail

    def note(self, event: str, ctx: weir.Context, *, has_window: bool = False) -> Note:
        parts = ctx.key if isinstance(ctx.key, tuple) else [] if ctx.key is None else [ctx.key]
        start, end = (ctx.start, ctx.end) if has_window else (None, None)
        return Note(event, "/".join(map(str, parts)), ctx.time, start, end, self.clicks, self.trail)

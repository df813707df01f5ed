"""Counts each user's clicks in each window."""

from dataclasses import dataclass
from datetime import datetime

import weir


@dataclass
class Click:
    user: str
    at: datetime


@dataclass
class Total:
    user: str
    start: datetime
    end: datetime
    clicks: int


# The state. The host keeps one for each window of each key, and the output is named after it.
@weir.keyed
@dataclass
class Visits:
    clicks: int = 0

    def on_row(self, click: Click, ctx: weir.Context) -> None:
        self.clicks += 1

    def on_close(self, ctx: weir.Context) -> Total:
        return Total(ctx.key, ctx.start, ctx.end, self.clicks)

    # Only sessions need this, when a row joins two of them.
    def merge(self, other: "Visits") -> None:
        self.clicks += other.clicks

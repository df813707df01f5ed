"""The benchmark's count of each user's clicks, in windows or in sessions."""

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


@weir.keyed
@dataclass
class Visits:
    clicks: int = 0

    def on_row(self, click: Click, ctx: weir.Context) -> None:
        self.clicks += 1

    def on_close(self, ctx: weir.Context) -> Total:
        return Total(ctx.key, ctx.start, ctx.end, self.clicks)

    def merge(self, other: "Visits") -> None:
        self.clicks += other.clicks

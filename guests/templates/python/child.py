from dataclasses import dataclass

import weir


@dataclass
class Reading:
    sensor: str
    celsius: float


@dataclass
class Limits:
    max_celsius: float


@dataclass
class Alert:
    sensor: str
    over: float


@weir.child
def alerts(reading: Reading, limits: Limits) -> Alert | None:
    over = reading.celsius - limits.max_celsius
    return Alert(reading.sensor, over) if over > 0 else None

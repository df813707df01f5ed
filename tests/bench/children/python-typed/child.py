"""The benchmark's work on typed rows. The host parses and writes the JSON."""

from dataclasses import dataclass

import weir


@dataclass
class Reading:
    id: int
    sensor: str
    celsius: float
    site: str
    ts: int


@dataclass
class Converted:
    id: int
    sensor: str
    fahrenheit: float
    site: str
    ts: int


@weir.child
def readings(reading: Reading) -> Converted | None:
    if reading.celsius < 10:
        return None
    fahrenheit = reading.celsius * 1.8 + 32.0
    return Converted(reading.id, reading.sensor, fahrenheit, reading.site.upper(), reading.ts)

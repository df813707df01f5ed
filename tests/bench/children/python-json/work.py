"""The benchmark's work on parsed JSON, for this child and the peers alike."""

from typing import Any


def convert(reading: dict[str, Any]) -> dict[str, Any] | None:
    celsius = reading["celsius"]
    if celsius < 10:
        return None
    return {
        "id": reading["id"],
        "sensor": reading["sensor"],
        "fahrenheit": celsius * 1.8 + 32.0,
        "site": reading["site"].upper(),
        "ts": reading["ts"],
    }

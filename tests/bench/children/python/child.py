"""The benchmark's work, as the peers' handlers have it."""

import weir


@weir.child
def readings(reading: weir.Json) -> weir.Json | None:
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

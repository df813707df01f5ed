"""Time zones, which `ZoneInfo` would read from files that only the build has."""

import importlib.util
import io
import sys
from pathlib import Path

from .problems import LeftOut

ADVICE = "time zones come from the package `tzdata`; add it to `dependencies` in pyproject.toml"


def keep() -> None:
    """Has `zoneinfo`, if the child uses it, read from memory from now on."""
    zoneinfo = sys.modules.get("zoneinfo")
    if zoneinfo is None:
        return
    zones = _read_all()

    def load(key: str) -> io.BytesIO:
        if not zones:
            raise LeftOut(ADVICE)
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    zoneinfo.reset_tzpath([])
    # The name is private, but the interpreter is pinned.
    zoneinfo._common.load_tzdata = load


def _read_all() -> dict[str, bytes]:
    package = importlib.util.find_spec("tzdata")
    if package is None or package.origin is None:
        return {}
    folder = Path(package.origin).parent
    keys = (folder / "zones").read_text().split()
    return {key: (folder / "zoneinfo" / key).read_bytes() for key in keys}

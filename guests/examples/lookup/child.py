"""Finds the devices whose firmware is older than a table allows."""

import csv
import functools
from dataclasses import dataclass
from pathlib import Path

from semver import Version

import weir


@dataclass
class Report:
    device: str
    model: str
    firmware: str


@dataclass
class Outdated:
    device: str
    firmware: str
    needs: str


@functools.cache
def least_versions() -> dict[str, Version]:
    with Path("tables/firmware.csv").open(newline="") as table:
        return {it["model"]: Version.parse(it["least"]) for it in csv.DictReader(table)}


@weir.child
def outdated(report: Report) -> Outdated | None:
    least = least_versions().get(report.model)
    if least is None:
        raise weir.Refuse("its model is not in tables/firmware.csv")
    if Version.parse(report.firmware) >= least:
        return None
    return Outdated(report.device, report.firmware, needs=str(least))

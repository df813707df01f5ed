"""Writes and reads Avro with Apache's own library: `apache.py COMMAND ARGUMENTS`."""

import json
import sys
import warnings
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import avro.schema
from avro.datafile import DataFileReader, DataFileWriter
from avro.io import BinaryEncoder, DatumReader, DatumWriter

# The library does not know `timestamp-nanos`, and so treats it as a plain long.
warnings.simplefilter("ignore")

USUAL = {
    "flag": True,
    "small": 7,
    "large": 9007199254740993,
    "ratio": 0.5,
    "celsius": 91.1,
    "raw": b"\x00\xff",
    "sensor": 'blå "🌊"\n',
    "state": "ON",
    "digest": b"\xfe\x01",
    "price": Decimal("12345678901234567890.1230"),
    "cents": Decimal("-0.05"),
    "id": "123e4567-e89b-42d3-a456-426614174000",
    "day": date(2024, 2, 29),
    "opens": time(8, 5, 0, 123000),
    "closes": time(23, 59, 59, 999999),
    "sent": datetime(2024, 1, 31, 13, 5, 0, 123000, UTC),
    "taken": datetime(2024, 1, 31, 13, 5, 0, 123456, UTC),
    "ticked": 1706706300123456789,
    "note": None,
    "either": "12",
    "counts": {"base64": 1},
    "parts": [{"code": b"\x80", "inner": {"code": b"", "inner": None}}],
}
EXTREME = USUAL | {
    "small": -(2**31),
    "large": -(2**63),
    "celsius": float("-inf"),
    "price": Decimal("-0.0001"),
    "day": date(1, 1, 1),
    "sent": datetime(1969, 12, 31, 23, 59, 59, 999000, UTC),
    "taken": datetime(9999, 12, 31, 23, 59, 59, 999999, UTC),
    "ticked": -1,
    "note": "",
    "either": 12,
    "counts": {},
    "parts": [],
}


def parse(path: str) -> avro.schema.Schema:
    return avro.schema.parse(Path(path).read_text())


def write_container(path: str, schema: str, records: list[object], codec: str = "null") -> None:
    with DataFileWriter(Path(path).open("wb"), DatumWriter(), parse(schema), codec) as writer:
        for record in records:
            writer.append(record)
            writer.sync()


def read(path: str, schema: str | None = None) -> list[object]:
    reader = DatumReader(readers_schema=parse(schema) if schema else None)
    with DataFileReader(Path(path).open("rb"), reader) as records:
        return list(records)


def samples() -> None:
    """Writes the two records as `CODEC.avro`, and the first alone as `datum`."""
    for codec in ["null", "deflate", "snappy", "zstandard", "bzip2"]:
        write_container(f"{codec}.avro", "everything.avsc", [USUAL, EXTREME], codec)
    with Path("datum").open("wb") as file:
        DatumWriter(parse("everything.avsc")).write(USUAL, BinaryEncoder(file))


def has_samples(*paths: str) -> None:
    """Fails unless the files have only the two records, and prints how often."""
    records = [record for path in paths for record in read(path)]
    assert records == [USUAL, EXTREME] * (len(records) // 2), records
    print(len(records) // 2)


def write(path: str, schema: str, records: str) -> None:
    write_container(path, schema, json.loads(records))


def show(path: str, schema: str | None = None) -> None:
    print(json.dumps(read(path, schema), default=str))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

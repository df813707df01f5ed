"""Writes the Parquet files that the tests read, with pyarrow and DuckDB: `write_parquet.py SET`."""

import random
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq


def types():
    values = {
        "flag": (True, pa.bool_()),
        "small": (-7, pa.int8()),
        "huge": (2**64 - 1, pa.uint64()),
        "single": (0.1, pa.float32()),
        "price": (Decimal("-0.05"), pa.decimal128(9, 3)),
        "wide": (Decimal("1" * 40), pa.decimal256(50, 0)),
        "name": ("Åse", pa.dictionary(pa.int8(), pa.string())),
        "raw": (b"\xff", pa.large_binary()),
        "at": (datetime(2024, 1, 31, 13, 5, tzinfo=UTC), pa.timestamp("ms", "Europe/Oslo")),
        "nanos": (-1, pa.timestamp("ns")),
        "day": (date(1969, 12, 31), pa.date32()),
        "clock": (time(8, 30, 0, 500000), pa.time64("us")),
        "list": ([1, None], pa.list_(pa.int32())),
        "map": ([(1, ["a"])], pa.map_(pa.int32(), pa.list_(pa.string()))),
        "struct": ({"b": b"\xff"}, pa.struct({"b": pa.binary(), "n": pa.int64()})),
        "nothing": (None, pa.null()),
    }
    table = pa.table({name: pa.array([it, None], kind) for name, (it, kind) in values.items()})
    for codec in ["none", "snappy", "gzip", "zstd", "lz4", "brotli"]:
        pq.write_table(table, f"{codec}.parquet", compression=codec)
    never = pa.table({"until": pa.array([datetime(9999, 12, 31, tzinfo=UTC)], pa.timestamp("us"))})
    pq.write_table(never, "int96.parquet", use_deprecated_int96_timestamps=True)
    duckdb.sql(
        """COPY (SELECT '00112233-4455-6677-8899-aabbccddeeff'::UUID AS id,
        '{"a": [1]}'::JSON AS doc, 'x'::ENUM('x') AS kind, '24:00'::TIME AS last)
        TO 'duckdb.parquet'"""
    )
    duckdb.sql("COPY (SELECT 1 AS id, INTERVAL 3 MONTH AS term) TO 'interval.parquet'")


def versions():
    pq.write_table(pa.table({"ID": ["1", "x"], "old": ["a", "b"]}), "old.parquet")
    pq.write_table(pa.table({"id": [3], "key": ["k"]}), "new.parquet")
    pq.write_table(pa.table({"id": [4], "later": [True]}), "later.parquet")
    pq.write_table(pa.table({"id": [5], "ratio": [1.5], "count": [7]}), "fraction.parquet")
    pq.write_table(pa.table({"id": [6], "ratio": [2], "count": [None]}), "whole.parquet")


def large():
    rows, noise = range(1, 3001), random.Random(1)
    table = pa.table({"id": rows, "noise": [noise.randbytes(4000) for _ in rows]})
    pq.write_table(table, "large.parquet", row_group_size=1000)


{"types": types, "versions": versions, "large": large}[sys.argv[1]]()

"""Prints a folder of partitioned Parquet as JSON, if pyarrow and DuckDB read the same rows in it.

`partitions.py FOLDER COLUMN...` prints those columns of each row, sorted by the first.
"""

import json
import sys

import duckdb
import pyarrow.dataset
import pyarrow.parquet

folder, *columns = sys.argv[1:]

# `read_table` is the stricter about types, but cannot take a partition that is null.
table = pyarrow.dataset.dataset(folder, partitioning="hive").to_table()
if all(column.null_count == 0 for column in table.columns):
    table = pyarrow.parquet.read_table(folder)
by_duckdb = duckdb.read_parquet(f"{folder}/**/*.parquet", hive_partitioning=True)


def as_json(found: pyarrow.Table) -> str:
    rows = [[row[name] for name in columns] for row in found.select(columns).to_pylist()]
    return json.dumps(sorted(rows, key=lambda row: row[0]), default=str)


results = as_json(table), as_json(pyarrow.table(by_duckdb))
if results[0] != results[1]:
    sys.exit(f"pyarrow read {results[0]}\nDuckDB read {results[1]}")
print(results[0])

"""Prints each value of a MessagePack file as Python's `msgpack` reads it: `unpack.py FILE`."""

import sys
from pathlib import Path

import msgpack

with Path(sys.argv[1]).open("rb") as file:
    for value in msgpack.Unpacker(file):
        print(value)

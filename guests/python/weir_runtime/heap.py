"""Arranges the snapshot's heap, so that an instance writes to few of its pages.

The host restores every page that an instance wrote to. Imports leave thousands of small holes, over
which `malloc` would scatter a batch's objects.
"""

import gc
from collections.abc import Iterator

# Enough for a usual batch, so that an instance need not grow its memory.
_SPARE_BYTES = 1 << 20
# A hole of this size wastes few pages, so it stays free for the child.
_LARGE_HOLE_BYTES = 64 << 10
# With the allocator's header, an `object` takes 16 bytes, and a `bytes` this many plus its length.
_OVERHEAD_BYTES = 24

_fillers: list[object] = []


def settle() -> None:
    """Must be the last thing that the build does."""
    gc.collect()
    last_object = max(map(id, gc.get_objects()))
    # A collection that visited the snapshot's objects would write to all their pages.
    gc.freeze()

    # These keep the large holes from being filled. Returning frees them for the child.
    large = list(_fill(_SPARE_BYTES, last_object))
    spare = bytes(_SPARE_BYTES)
    large += _fill(_LARGE_HOLE_BYTES, id(spare))

    size = _LARGE_HOLE_BYTES
    while (size := size // 2) >= 16:
        _fillers.extend(_fill(size, id(spare)))


def _fill(size: int, end: int) -> Iterator[object]:
    """Allocates objects of `size` bytes until one lands above the address `end`."""
    while id(filler := bytes(size - _OVERHEAD_BYTES) if size > _OVERHEAD_BYTES else object()) < end:
        yield filler

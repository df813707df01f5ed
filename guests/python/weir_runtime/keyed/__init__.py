"""Runs a `@weir.keyed` child. A plain child's component holds none of it."""

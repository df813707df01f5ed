"""The variables that a step grants."""

import os

from ._signals import Abort


def env(name: str) -> str:
    """The value of a granted variable. A missing one aborts the step: no row is at fault."""
    try:
        return os.environ[name]
    except KeyError:
        raise Abort(f"the variable `{name}` is not granted; add it to `child.allow.env`") from None

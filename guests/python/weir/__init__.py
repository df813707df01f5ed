"""Write a Weir child as one Python function, or as one class if it keeps state."""

from . import http
from ._child import child
from ._context import Context
from ._emitter import Emitter
from ._environment import env
from ._keyed import keyed
from ._signals import Abort, Refuse, Retry, Stop
from ._types import Json, Name, Pairs, To

__all__ = [
    "Abort",
    "Context",
    "Emitter",
    "Json",
    "Name",
    "Pairs",
    "Refuse",
    "Retry",
    "Stop",
    "To",
    "child",
    "env",
    "http",
    "keyed",
]

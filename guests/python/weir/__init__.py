"""Write a Weir child as one Python function."""

from . import http
from ._child import child
from ._emitter import Emitter
from ._environment import env
from ._signals import Abort, Refuse, Retry, Stop
from ._types import Json, Name, Pairs, To

__all__ = [
    "Abort",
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
]

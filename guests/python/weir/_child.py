"""The decorator that marks the author's function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., Any])

MARK = "__weir_child__"


@dataclass(frozen=True)
class Declaration:
    batch: bool
    outputs: Mapping[str, Any] | None


@overload
def child(function: Function, /) -> Function: ...
@overload
def child(
    *, batch: bool = False, outputs: Mapping[str, Any] | None = None
) -> Callable[[Function], Function]: ...
def child(
    function: Function | None = None,
    /,
    *,
    batch: bool = False,
    outputs: Mapping[str, Any] | None = None,
) -> Function | Callable[[Function], Function]:
    """Marks the function that transforms rows. It stays an ordinary one, which a test can call.

    It takes a row, or with `batch` a list of rows and an `Emitter`, and then its parameters if it
    wants them. `outputs` gives each output's name and record type; without it the one output is
    named after the function.
    """

    def mark(function: Function) -> Function:
        setattr(function, MARK, Declaration(batch, outputs))
        return function

    return mark if function is None else mark(function)

"""What an author writes in annotations, beside Python's own types."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

if TYPE_CHECKING:
    # The default lets `Json` stand alone. Type checkers bring this module themselves.
    from typing_extensions import TypeVar

    Shape = TypeVar("Shape", default=Any)
else:
    from typing import TypeVar

    Shape = TypeVar("Shape")


class AsJson:
    """The mark that `Json` leaves on an annotation."""


Json: TypeAlias = Annotated[Shape, AsJson]
"""A JSON document: `Json` is any value, and `Json[Order]` is read into an `Order`."""


@dataclass(frozen=True)
class Name:
    """Names a field that is no identifier, as in `Annotated[str, weir.Name("full name")]`."""

    text: str


class Pairs(list[tuple[str, bytes | None]]):
    """Ordered names and values, such as headers. Names may repeat."""

    def get(self, name: str) -> bytes | None:
        """The first value of that name."""
        return next((value for key, value in self if key == name), None)


@dataclass(frozen=True, slots=True)
class To:
    """Sends a record to a named output, for when its type does not tell which."""

    output: str
    record: Any

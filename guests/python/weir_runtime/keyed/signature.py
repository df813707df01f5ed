"""Reads a keyed child's state, input and outputs from its class."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from weir._child import Declaration
from weir._keyed import KEYED_MARK

from ..fields import Row, record_row, row_of
from ..hints import hints, is_record, members, unalias
from ..problems import Mistake
from ..shapes import shaper
from ..signature import Signature, fans_out, outputs_of

# Each method's arguments. All but `merge` may take the parameters after them.
_ARGUMENTS = {
    "on_row": ("self", "row", "ctx"),
    "on_close": ("self", "ctx"),
    "on_timer": ("self", "ctx"),
    "merge": ("self", "other"),
}
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


@dataclass(frozen=True)
class Method:
    function: Callable[..., Any]
    takes_parameters: bool
    # False when a list that it returns is one JSON document.
    fans_out: bool


@dataclass(frozen=True)
class KeyedSignature:
    # The input, parameters and outputs, which work as for a plain child.
    plain: Signature
    state: Row
    on_row: Method
    on_close: Method | None
    on_timer: Method | None
    merge: Callable[[Any, Any], object] | None


def keyed_signature_of(record: type) -> KeyedSignature:
    declared: Declaration = getattr(record, KEYED_MARK)
    state = _state(record)
    functions = {name: it for name in _ARGUMENTS if (it := _function(record, name))}
    if "on_row" not in functions:
        raise Mistake("it needs the method `on_row(self, row: Row, ctx: weir.Context)`")
    merge = functions.pop("merge", None)

    row = _annotation(functions["on_row"], 1)
    parameters = {
        name: _annotation(function, len(_ARGUMENTS[name]))
        for name, function in functions.items()
        if len(inspect.signature(function).parameters) > len(_ARGUMENTS[name])
    }
    types = list(parameters.values())
    if any(it != types[0] for it in types):
        raise Mistake("its methods must take the parameters as one type")

    given = {name: _returned(function, declared) for name, function in functions.items()}
    name = _WORD_START.sub("_", record.__name__).lower()
    outputs = outputs_of(name, declared, list(given.values()), "keyed")
    methods = {
        name: Method(function, name in parameters, fans_out(function, given[name], outputs))
        for name, function in functions.items()
    }
    on_row = methods["on_row"]
    plain = Signature(
        on_row.function,
        False,
        row_of(row, for_input=True),
        shaper(types[0]) if types else None,
        outputs,
        on_row.fans_out,
    )
    return KeyedSignature(
        plain, state, on_row, methods.get("on_close"), methods.get("on_timer"), merge
    )


def _state(record: Any) -> Row:
    if not is_record(record) or "__dataclass_fields__" not in vars(record):
        raise Mistake("it must be a dataclass; put `@dataclass` below `@weir.keyed`")
    if record.__dataclass_params__.frozen:
        raise Mistake("a state changes, so remove `frozen=True`")
    if hasattr(record, "__post_init__"):
        raise Mistake(
            "`__post_init__` would run again whenever a state is loaded; "
            "use `field(default_factory=...)`"
        )
    for member in members(record):
        if not member.has_default:
            raise Mistake(
                f"the state's field `{member.attribute}` needs a default, which a new key starts "
                "with, as in `clicks: int = 0`"
            )
        if not member.settable:
            raise Mistake(f"the state's field `{member.attribute}` cannot have `init=False`")
    return record_row(record, for_input=True)


def _function(record: type, name: str) -> Callable[..., Any] | None:
    function = inspect.getattr_static(record, name, None)
    if function is None:
        return None
    wanted = _ARGUMENTS[name]
    form = f"`{name}` must be a method that takes ({', '.join(wanted)})"
    counts = [len(wanted)]
    if name != "merge":
        form += ", and then perhaps the parameters"
        counts.append(len(wanted) + 1)
    if not inspect.isfunction(function):
        raise Mistake(form)
    arguments = inspect.signature(function).parameters.values()
    if len(arguments) not in counts or any(it.kind > it.POSITIONAL_OR_KEYWORD for it in arguments):
        raise Mistake(form)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise Mistake(f"`{name}` cannot be `async`")
    if name == "merge" and inspect.isgeneratorfunction(function):
        raise Mistake("`merge` cannot `yield`; emit records from `on_close`")
    return function


def _annotation(function: Callable[..., Any], at: int) -> Any:
    name = list(inspect.signature(function).parameters)[at]
    annotations = hints(function)
    if name not in annotations:
        raise Mistake(
            f"the argument `{name}` of `{function.__name__}` needs a type, "
            f"as in `{name}: SomeDataclass`"
        )
    return unalias(annotations[name])


def _returned(function: Callable[..., Any], declared: Declaration) -> Any:
    annotations = hints(function)
    if "return" not in annotations and declared.outputs is None:
        raise Mistake(
            f"say what `{function.__name__}` emits, as in `-> None` or `-> Total`, "
            "or give `outputs`"
        )
    return annotations.get("return")

"""Reads a child's input and output types from its annotations."""

import inspect
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from weir import Emitter
from weir._child import MARK, Declaration

from .fields import Row, row_of
from .hints import alternatives, hints, spelling, unalias
from .problems import Mistake
from .shapes import Shaper, shaper

_COLLECTIONS = (list, tuple, Sequence, Iterable, Iterator, Generator)

_ROW_FORM = "(row: Row) or (row: Row, parameters: Parameters)"
_BATCH_FORM = "(rows: list[Row], out: weir.Emitter[Record]), and then perhaps its parameters"


@dataclass(frozen=True)
class Signature:
    function: Callable[..., Any]
    batch: bool
    input: Row
    parameters: Shaper | None
    outputs: dict[str, Row]
    # False when a list that it returns is one JSON document.
    fans_out: bool


def signature_of(function: Callable[..., Any]) -> Signature:
    declared: Declaration = getattr(function, MARK)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise Mistake("a child cannot be `async`")
    if declared.batch and inspect.isgeneratorfunction(function):
        raise Mistake("a whole-batch child cannot `yield`; call `out.emit` or `out.aggregate`")

    annotations = hints(function)
    taken = _arguments(function, declared.batch, annotations)
    if declared.batch:
        rows, emitter, *parameters = taken
        if get_origin(rows) not in _COLLECTIONS or (get_origin(emitter) or emitter) is not Emitter:
            raise Mistake(f"a whole-batch child takes {_BATCH_FORM}")
        row, given = get_args(rows)[0], next(iter(get_args(emitter)), inspect.Signature.empty)
    else:
        row, *parameters = taken
        given = annotations.get("return", inspect.Signature.empty)

    if given is inspect.Signature.empty and declared.outputs is None:
        example = "out: weir.Emitter[Total]" if declared.batch else "-> Alert | None"
        raise Mistake(f"say what it emits, as in `{example}`, or give `outputs`")
    outputs = outputs_of(function.__name__, declared, [given], "child")
    return Signature(
        function,
        declared.batch,
        row_of(row, for_input=True),
        shaper(parameters[0]) if parameters else None,
        outputs,
        fans_out(function, given, outputs),
    )


def fans_out(function: Callable[..., Any], given: Any, outputs: dict[str, Row]) -> bool:
    """`given` is the annotation of what the function emits."""
    is_lone_json = all(
        not it.record and it.fields[0].kind.type == "json" for it in outputs.values()
    )
    return (
        not is_lone_json
        or inspect.isgeneratorfunction(function)
        or any((get_origin(it) or it) in _COLLECTIONS for it in alternatives(given))
    )


def _arguments(function: Callable[..., Any], batch: bool, annotations: dict[str, Any]) -> list[Any]:
    arguments = inspect.signature(function).parameters.values()
    least = 2 if batch else 1
    is_positional = all(it.kind <= it.POSITIONAL_OR_KEYWORD for it in arguments)
    if len(arguments) not in (least, least + 1) or not is_positional:
        raise Mistake(f"it must take {_BATCH_FORM if batch else _ROW_FORM}")
    for name in (it.name for it in arguments):
        if name not in annotations:
            raise Mistake(f"its argument `{name}` needs a type, as in `{name}: SomeDataclass`")
    taken = [unalias(annotations[it.name]) for it in arguments]
    if not batch and any((get_origin(it) or it) is Emitter for it in taken):
        raise Mistake("to take an Emitter, write `@weir.child(batch=True)`")
    return taken


def outputs_of(
    default_name: str, declared: Declaration, given: list[Any], decorator: str
) -> dict[str, Row]:
    """`given` has the annotations of what the child's functions emit."""
    if declared.outputs is not None:
        if not isinstance(declared.outputs, dict) or {*map(type, declared.outputs)} - {str}:
            raise Mistake('`outputs` must map names to types, as in `outputs={"alerts": Alert}`')
        return {name: row_of(it, for_input=False) for name, it in declared.outputs.items()}
    records = list(dict.fromkeys(each for it in given for each in _records(it)))
    if len(records) > 1:
        names = " and ".join(f"`{spelling(it)}`" for it in records)
        example = f'@weir.{decorator}(outputs={{"a": A}})'
        raise Mistake(f"it emits {names}; name an output for each, as in `{example}`")
    return {default_name: row_of(records[0], for_input=False)} if records else {}


def _records(given: Any) -> list[Any]:
    """The record types in an annotation such as `Alert | list[Alert] | None`."""
    found = []
    for choice in alternatives(given):
        if (get_origin(choice) or choice) not in _COLLECTIONS:
            found.append(choice)
        elif not get_args(choice):
            raise Mistake(f"say what its `{spelling(choice)}` holds, as in `list[Alert]`")
        else:
            count = None if get_origin(choice) is tuple else 1
            items = [it for it in get_args(choice)[:count] if it is not ...]
            found += [each for item in items for each in alternatives(item)]
    return found

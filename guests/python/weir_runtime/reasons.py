"""Formats an exception as a failure reason, with the author's line and without the payload."""

import json
import re
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from weir import Abort, Refuse, Retry

from .problems import LeftOut, Unfit

_SHORTEST_HIDDEN = 4
# `int` quotes only this much of a text.
_QUOTED_START = 199
# The host truncates long reasons, and the source location at the end must survive.
_LONGEST_TEXT = 400
_PUBLIC_NAMES: dict[type, str] = {LeftOut: "ModuleNotFoundError", Unfit: "ValueError"}


def signal_of(
    error: BaseException, root: str, payload: Iterable[tuple[str, Any]]
) -> Refuse | Retry | Abort:
    """What an exception of the child's means. The arguments are those of `describe`."""
    if isinstance(error, Refuse | Retry | Abort):
        return error
    return (Abort if isinstance(error, LeftOut) else Refuse)(describe(error, root, payload))


def describe(error: BaseException, root: str, payload: Iterable[tuple[str, Any]] = ()) -> str:
    """`root` starts the paths of the author's files. `payload` has field names and values."""
    text = _hide(text_of(error), payload)
    if len(text) > _LONGEST_TEXT:
        text = text[:_LONGEST_TEXT] + "..."
    name = _PUBLIC_NAMES.get(type(error), type(error).__name__)
    return (f"{name}: {text}" if text else name) + _place(error, root)


def text_of(value: object) -> str:
    """The error's text, always encodable as UTF-8."""
    try:
        return str(value).encode(errors="backslashreplace").decode()
    except Exception:
        return ""


def _place(error: BaseException, root: str) -> str:
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_code.co_filename.startswith(root):
            return f" ({frame.f_code.co_filename.removeprefix(root)}:{line})"
    return ""


def _hide(text: str, payload: Iterable[tuple[str, Any]]) -> str:
    quoted: dict[str, str] = {}
    for name, value in payload:
        for spelling in _spellings(value):
            if spelling in text:
                quoted.setdefault(spelling, f"<{name}>")
    if not quoted:
        return text
    longest_first = sorted(quoted, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda it: quoted[it[0]], text)


def _spellings(stored: Any) -> Iterator[str]:
    if isinstance(stored, list):
        for _, value in stored:
            yield from _spellings(value)
    elif isinstance(stored, bytes):
        yield from _spellings(stored.decode(errors="replace"))
        if len(stored) >= _SHORTEST_HIDDEN:
            yield repr(stored)[2:-1]
    elif isinstance(stored, str):
        for text in (stored, *_leaves(stored)):
            if len(text) >= _SHORTEST_HIDDEN:
                yield from (text, repr(text)[1:-1], repr(text)[1:-1][:_QUOTED_START])
                yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
                yield repr(text.encode(errors="replace"))[2:-1]


def _leaves(text: str) -> Iterator[str]:
    """The strings in a JSON text, whatever its field's type: the child may parse it itself."""
    try:
        pending = [json.loads(text.removeprefix("\ufeff"))]
    except (ValueError, RecursionError):
        return
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list | dict):
            pending += value.values() if isinstance(value, dict) else value

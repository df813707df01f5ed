"""Imports the author's code during the build, and reports its errors."""

import importlib
import importlib.util
import inspect
import json
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import weir.http
from weir._child import MARK
from weir._keyed import KEYED_MARK

from . import data, libc, modules, snapshot, zones
from .problems import Mistake

Prepared = TypeVar("Prepared")

# componentize-py numbers the folders that the builder gives it. This package is in the first.
PROJECT, _PACKAGES, _SCRATCH = "/1/", "/2/", "/3/"
_STANDARD = "/python/"

_TOP_LEVEL = (
    "code at the top level runs once, in the build, where no folder, variable or origin is "
    "granted; move this into a function, perhaps one with `@functools.cache`"
)


def load_child(prepare: Callable[[Any], Prepared], *, is_keyed: bool) -> Prepared:
    """`prepare` gets the author's function, or the class of a keyed child."""
    # componentize-py adds the packages of whichever Python runs it.
    sys.path[:] = ["/python", "/world", "/bundled", PROJECT.rstrip("/"), _PACKAGES.rstrip("/")]
    sys.dont_write_bytecode = True
    libc.install()
    try:
        with snapshot.guarded(PROJECT):
            module = importlib.import_module("child")
        child = _marked(module)
        if _is_keyed(child) != is_keyed:
            # This tells the builder to start again with the other world.
            Path(_SCRATCH, "other-world").touch()
            raise Mistake("child.py must define the same child each time that it is imported")
        modules.import_ahead(PROJECT)
        modules.import_ahead_in_libraries((_STANDARD, _PACKAGES))
        zones.keep()
        prepared = _prepare(prepare, child)
    except BaseException as error:
        problem = str(error) if isinstance(error, Mistake) else _explain(error)
        Path(_SCRATCH, "problem.txt").write_text(problem, errors="backslashreplace")
        raise
    # Not sooner: a request during the build would trap, and say nothing of the author's line.
    if importlib.util.find_spec("wit_world.imports.outgoing_handler"):
        from .transport import exchange

        weir.http._exchange = exchange
    modules.forget_sources()
    data.keep(PROJECT, _PACKAGES)
    return prepared


def _marked(module: ModuleType) -> Any:
    marked = {
        id(it): it
        for it in vars(module).values()
        if inspect.getattr_static(it, MARK, None) or _is_keyed(it)
    }
    if not marked:
        raise Mistake(
            "child.py has no child; put `@weir.child` above one function, "
            "or `@weir.keyed` above one dataclass"
        )
    if len(marked) > 1:
        names = " and ".join(f"`{it.__name__}`" for it in marked.values())
        raise Mistake(f"child.py has the children {names}; keep the decorator on one of them")
    return marked.popitem()[1]


def _is_keyed(value: object) -> bool:
    """A subclass or an instance of a keyed child is no second child."""
    return isinstance(value, type) and KEYED_MARK in vars(value)


def _prepare(prepare: Callable[[Any], Prepared], child: Any) -> Prepared:
    try:
        return prepare(child)
    except Mistake as mistake:
        if isinstance(child, type):
            file, line = inspect.getfile(child), vars(child).get("__firstlineno__", 1)
        else:
            code = inspect.unwrap(child).__code__
            file, line = code.co_filename, code.co_firstlineno
        place = f"{file.removeprefix(PROJECT)}:{line}"
        raise Mistake(f"{place}: the child `{child.__name__}`: {mistake}") from None


def _explain(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    places = [(it.filename, it.lineno, it.line) for it in frames]
    text = str(error).strip()
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno, (error.text or "").strip()))
        text = error.msg

    own = [
        (f"{file.removeprefix(PROJECT)}:{line}", source)
        for file, line, source in reversed(places)
        if file.startswith(PROJECT)
    ]
    (place, source), *callers = own or [("child.py", "")]
    if isinstance(error, ImportError) and (package := _native_package(error, frames)):
        cause = (
            f"the package `{package}` needs native code, which a child cannot run; "
            "use a pure-Python package in its place"
        )
        hint = None
    else:
        cause, hint = f"{type(error).__name__}: {text}", _hint(error, frames)
    lines = [f"{place}: {cause}", f"    {source}"]
    lines += [f"  from {place}: {source}" for place, source in callers]
    return "\n".join([*lines, f"hint: {hint}"] if hint else lines)


def _native_package(error: ImportError, frames: traceback.StackSummary) -> str | None:
    """The package whose native code the builder left out, if that caused the error."""
    natives: dict[str, str] = json.loads(Path(_SCRATCH, "natives.json").read_text())
    suspects = [it.filename.removeprefix(_PACKAGES).split("/")[0] for it in frames]
    if error.name:
        suspects.append(error.name.split(".")[0])
    return next((natives[it] for it in reversed(suspects) if it in natives), None)


def _hint(error: BaseException, frames: traceback.StackSummary) -> str | None:
    if isinstance(error, ModuleNotFoundError) and error.name:
        if error.name.split(".")[0] in sys.stdlib_module_names:
            return "Python for WebAssembly lacks this part of the standard library"
        return "add its package to `dependencies` in pyproject.toml"
    if type(error).__name__ == "ZoneInfoNotFoundError":
        return zones.ADVICE
    is_variable = isinstance(error, KeyError) and frames[-1].filename == "<frozen os>"
    return _TOP_LEVEL if is_variable or isinstance(error, FileNotFoundError | weir.Abort) else None

"""A component holds only the modules that were imported while it was built."""

import ast
import contextlib
import encodings
import importlib
import linecache
import pkgutil
import sys
from collections.abc import Iterator
from importlib.machinery import BuiltinImporter, FrozenImporter
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from .problems import LeftOut

# What everyday calls, such as `strptime` and `Counter.most_common`, import on first use.
_IMPORTED_LATE = ("_strptime", "_pylong", "hashlib", "heapq", "string", "warnings")


def import_ahead(root: str) -> None:
    """Imports now what the files under `root`, or the standard library, would import later."""
    for name in _IMPORTED_LATE:
        importlib.import_module(name)
    for codec in pkgutil.iter_modules(encodings.__path__):
        with contextlib.suppress(ImportError):
            importlib.import_module(f"encodings.{codec.name}")

    done: set[str] = set()
    while pending := {file: it for file, it in _modules_under(root) if file not in done}:
        done.update(pending)
        for file, module in pending.items():
            for statement, is_conditional in _late_imports(ast.parse(Path(file).read_bytes())):
                # Run as it stands in its file, so that a failure shows that line.
                code = compile(ast.Module([statement], []), file, "exec")
                try:
                    exec(code, {"__name__": module.__name__, "__package__": module.__package__})
                except ImportError:
                    if not is_conditional:
                        raise


def forget_sources() -> None:
    """A printed traceback would look for them, and the host would log a denied folder."""
    linecache.clearcache()
    linecache.updatecache = lambda *_, **__: []


def seal() -> None:
    """Keeps `import` from searching folders that only the build had."""
    sys.meta_path[:] = [BuiltinImporter, FrozenImporter, _NoFinder]


class _NoFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None, /) -> NoReturn:
        advice = f"the build did not see it; add `import {name}` at the top of child.py"
        # With a `name`, `from package import module` would swallow it for a plain ImportError.
        raise LeftOut(f"the module `{name}` is not in the component, as {advice}")


def _modules_under(root: str) -> Iterator[tuple[str, ModuleType]]:
    for module in list(sys.modules.values()):
        file = getattr(module, "__file__", None)
        if isinstance(file, str) and file.startswith(root):
            yield file, module


def _late_imports(
    node: ast.AST, in_function: bool = False, is_conditional: bool = False
) -> Iterator[tuple[ast.stmt, bool]]:
    if in_function and isinstance(node, ast.Import | ast.ImportFrom):
        yield node, is_conditional
    in_function |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    is_conditional |= isinstance(node, ast.Try | ast.If | ast.With)
    for inner in ast.iter_child_nodes(node):
        yield from _late_imports(inner, in_function, is_conditional)

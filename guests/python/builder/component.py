"""Runs componentize-py, which imports the child and snapshots the interpreter."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import BuildError, gil
from .install import install_packages, install_tool, native_packages, run

_SDK = Path(__file__).resolve().parent.parent
_WIT = _SDK.parent.parent / "wit"

_USES_HTTP = re.compile(
    rb"^[^#\n]*(\bweir\.http\b|\bfrom\s+weir\s+import\s+(\([^)]*|[^#\n]*)\bhttp\b)", re.MULTILINE
)
_KEYED = re.compile(rb"^@(\w+\.)?keyed\b", re.MULTILINE)


class _OtherWorld(BuildError):
    """The child is keyed and was built as a plain one, or the reverse."""


def build(project: Path, out: Path) -> None:
    if not (project / "child.py").is_file():
        raise BuildError("this folder has no child.py, which is where a Python child starts")
    python = install_tool(project)
    packages = install_packages(project, python)

    has_http = uses_http(project) or uses_http(packages)

    # The tool must know the world before it runs any of the code, which may prove this guess wrong.
    is_keyed = looks_keyed(project)
    try:
        component = _componentize(python, project, packages, is_keyed, has_http)
    except _OtherWorld:
        component = _componentize(python, project, packages, not is_keyed, has_http)

    gil.never_release(component)
    # A running step never sees half a component.
    part = Path(f"{out}.part")
    part.write_bytes(component)
    part.replace(out)


def _componentize(
    python: Path, project: Path, packages: Path, is_keyed: bool, has_http: bool
) -> bytearray:
    command: list[str | Path] = [python, "-I", "-c", "from componentize_py import script; script()"]
    command += ["--quiet", "-d", _WIT / "child.wit", "-d", _WIT / "keyed" / "keyed.wit"]
    if has_http:
        world = "weir:python/http-keyed-child" if is_keyed else "weir:python/http-child"
        command += ["-d", _SDK / "wit" / "http.wit"]
    elif is_keyed:
        world = "weir:keyed/declaring-keyed-child@1.0.0"
    else:
        world = "weir:child/declaring-child@1.0.0"
    entry = "weir_runtime.keyed.entry" if is_keyed else "weir_runtime.entry"

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        built, problem = scratch / "child.wasm", scratch / "problem.txt"
        (scratch / "natives.json").write_text(json.dumps(native_packages(packages)))
        command += ["-w", world, "componentize", entry, "-o", built]
        # `weir_runtime.loading` relies on this order of the folders.
        for folder in (_SDK, project, packages, scratch):
            command += ["-p", folder]

        # Without VIRTUAL_ENV the tool looks for other environments, and searches them.
        settings = {"VIRTUAL_ENV": str(python.parent.parent), "RUST_BACKTRACE": "0"}
        done = run(command, os.environ | settings)
        if problem.exists():
            error = _OtherWorld if (scratch / "other-world").exists() else BuildError
            raise error(problem.read_text(encoding="utf-8"))
        if done.returncode != 0:
            raise BuildError(f"componentize-py failed:\n{done.stdout.strip()}")
        return bytearray(built.read_bytes())


def looks_keyed(project: Path) -> bool:
    return any(_KEYED.search(file.read_bytes()) for file in _sources(project))


def uses_http(folder: Path) -> bool:
    """The tool must know the component's imports before it runs any of the code."""
    sources = (file.read_bytes() for file in _sources(folder))
    return any(b"weir" in it and _USES_HTTP.search(it) for it in sources)


def _sources(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if not path.stem.isidentifier():
            continue
        if path.is_dir() and not (path / "pyvenv.cfg").exists():
            yield from _sources(path)
        elif path.is_file() and path.suffix == ".py":
            yield path

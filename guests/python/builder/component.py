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
_CONTRACT = _SDK.parent.parent / "wit" / "child.wit"

_USES_HTTP = re.compile(
    rb"^[^#\n]*(\bweir\.http\b|\bfrom\s+weir\s+import\s+(\([^)]*|[^#\n]*)\bhttp\b)", re.MULTILINE
)


def build(project: Path, out: Path) -> None:
    if not (project / "child.py").is_file():
        raise BuildError("this folder has no child.py, which is where a Python child starts")
    python = install_tool(project)
    packages = install_packages(project, python)

    command: list[str | Path] = [python, "-I", "-c", "from componentize_py import script; script()"]
    command += ["--quiet", "-d", _CONTRACT]
    if uses_http(project) or uses_http(packages):
        command += ["-d", _SDK / "wit" / "http.wit", "-w", "weir:python/http-child"]
    else:
        command += ["-w", "declaring-child"]

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        built, problem = scratch / "child.wasm", scratch / "problem.txt"
        (scratch / "natives.json").write_text(json.dumps(native_packages(packages)))
        command += ["componentize", "weir_runtime.entry", "-o", built]
        # `weir_runtime.loading` relies on this order of the folders.
        for folder in (_SDK, project, packages, scratch):
            command += ["-p", folder]

        # Without VIRTUAL_ENV the tool looks for other environments, and searches them.
        settings = {"VIRTUAL_ENV": str(python.parent.parent), "RUST_BACKTRACE": "0"}
        done = run(command, os.environ | settings)
        if problem.exists():
            raise BuildError(problem.read_text(encoding="utf-8"))
        if done.returncode != 0:
            raise BuildError(f"componentize-py failed:\n{done.stdout.strip()}")
        component = bytearray(built.read_bytes())

    gil.never_release(component)
    # A running step never sees half a component.
    part = Path(f"{out}.part")
    part.write_bytes(component)
    part.replace(out)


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
